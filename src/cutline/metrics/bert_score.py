"""BERTScore (Zhang et al. 2020), without idf weights or baseline rescaling."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor
from torch.nn.functional import linear, normalize
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.utils import logging

from cutline.console import progress, say
from cutline.errors import CutlineError, UsageError
from cutline.metrics.inputs import Captions
from cutline.metrics.options import Options
from cutline.metrics.statistics import Statistics, averaged
from cutline.model.devices import choose_device

# The layers that BERTScore's authors found to agree best with people.
_LAYERS = {
    "roberta-large": 17,
    "roberta-base": 10,
    "distilroberta-base": 5,
    "bert-base-uncased": 9,
    "distilbert-base-uncased": 5,
    "deberta-xlarge-mnli": 40,
}
_IMAGES_PER_BLOCK = 64
_TEXTS_PER_BATCH = 32
_MAX_TOKENS = 512


def bert_score(captions: Captions, options: Options, notes: list[str]) -> Statistics:
    assert captions.references
    name = options.bert_model.rstrip("/").rpartition("/")[2]
    layer = _LAYERS.get(name) if options.bert_layer is None else options.bert_layer
    if layer is None:
        raise UsageError(f"BERTScore has no usual layer for {options.bert_model}: choose one with --bert-layer")
    encoder = _Encoder(options.bert_model, layer, choose_device(options.device))
    rows = []
    with progress("BERTScore", len(captions.ids)) as advance:
        for start in range(0, len(captions.ids), _IMAGES_PER_BLOCK):
            block = slice(start, start + _IMAGES_PER_BLOCK)
            vectors = encoder.embed(list(chain(*captions.candidates[block], *captions.references[block])))
            for candidates, references in zip(captions.candidates[block], captions.references[block], strict=True):
                for candidate in candidates:
                    rows.append(np.max([_compare(vectors[candidate], vectors[text]) for text in references], axis=0))
                advance(1)
    if encoder.cut:
        notes.append(f"BERTScore read only the first {encoder.limit} tokens of {encoder.cut:,} captions")
    scores = dict(zip(("bert_score", "bert_precision", "bert_recall"), np.transpose(rows), strict=True))
    return averaged(scores, f"bert:{name},layer={layer},idf=no,rescale=no")


def _compare(candidate: Tensor, reference: Tensor) -> tuple[float, float, float]:
    """F, precision and recall. The start and end tokens can be a token's best match, but are not averaged over."""
    if min(len(candidate), len(reference)) <= 2:
        return 0, 0, 0
    cosines = candidate @ reference.T
    precision, recall = cosines[1:-1].amax(dim=1).mean().item(), cosines[:, 1:-1].amax(dim=0).mean().item()
    return 2 * precision * recall / (precision + recall or 1), precision, recall


def _onednn_linear(layer: torch.nn.Linear, inputs: Tensor) -> Tensor:
    """Nine tenths of the time goes here, and torch's own float32 product runs at half speed on AMD's CPUs."""
    return linear(inputs.to_mkldnn(), layer.weight, layer.bias).to_dense()


@contextmanager
def _quiet(bars: bool = False) -> Iterator[None]:
    """transformers would warn of the layers that are left out on purpose."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


class _Encoder:
    def __init__(self, model: str, layer: int, device: torch.device) -> None:
        try:
            try:
                with _quiet():
                    self._load(model, layer, offline=True)
            except OSError:
                say(f"Downloading {model}. This happens once.")
                with _quiet(bars=True):
                    self._load(model, layer, offline=False)
        except UsageError:
            raise
        except (OSError, ValueError) as error:
            raise CutlineError(f"cannot load {model} for BERTScore: {str(error).strip().splitlines()[0]}") from error
        self._network.eval().to(device, torch.float32)
        if device.type == "cpu" and torch.backends.mkldnn.is_available():
            for module in self._network.modules():
                if type(module) is torch.nn.Linear:
                    module.forward = partial(_onednn_linear, module)  # type: ignore[method-assign]
        self._space = " " if "roberta" in self._network.config.model_type else ""  # Its BPE expects one before a word.
        self.limit = min(self._tokenizer.model_max_length, _MAX_TOKENS)
        self.cut = 0  # Texts that were too long.

    def _load(self, model: str, layer: int, offline: bool) -> None:
        cached = offline and not Path(model).is_dir() and try_to_load_from_cache(model, "config.json")
        if isinstance(cached, str):
            model = str(Path(cached).parent)  # Given a name, the hub's client goes online even for local files.
        config = AutoConfig.from_pretrained(model, local_files_only=offline)
        if not 1 <= layer <= config.num_hidden_layers:
            raise UsageError(f"--bert-layer must be from 1 to {config.num_hidden_layers} for {model}, got {layer}")
        config.num_hidden_layers = layer
        self._network = AutoModel.from_pretrained(model, config=config, local_files_only=offline)
        self._tokenizer = AutoTokenizer.from_pretrained(model, local_files_only=offline)

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> dict[str, Tensor]:
        """(tokens, channels) unit vectors for each text."""
        distinct = sorted(set(texts))
        stripped = (text.encode(errors="replace").decode().strip() for text in distinct)  # No lone surrogates.
        spaced = {text: plain and self._space + plain for text, plain in zip(distinct, stripped, strict=True)}
        limits: dict[str, Any] = {"truncation": True, "max_length": self.limit}
        ids = self._tokenizer(list(spaced.values()), **limits)["input_ids"]
        lengths = dict(zip(distinct, map(len, ids), strict=True))
        distinct.sort(key=lengths.__getitem__)  # Padding costs as much as text.
        vectors: dict[str, Tensor] = {}
        for start in range(0, len(distinct), _TEXTS_PER_BATCH):
            batch = distinct[start : start + _TEXTS_PER_BATCH]
            inputs = self._tokenizer([spaced[text] for text in batch], padding=True, return_tensors="pt", **limits)
            self.cut += sum(bool(encoding.overflowing) for encoding in inputs.encodings)
            is_token = inputs["attention_mask"].bool()
            states = normalize(self._network(**inputs.to(self._network.device)).last_hidden_state, dim=-1).cpu()
            vectors |= {text: states[row, is_token[row]] for row, text in enumerate(batch)}
        return vectors
