"""CLIP's text tower, which embeds captions in the space of the summary stream."""

from collections.abc import Sequence
from pathlib import Path

import open_clip
import torch
from safetensors import safe_open
from torch import Tensor

from cutline.errors import CutlineError
from cutline.folder.config import Embedder, HubFile
from cutline.folder.download import fetch_checked

_TOKENS_PER_BATCH = 1024
_NEEDS_CLIP = "captions without images need a pretrained CLIP, as the backbone or as text.embedder"


def open_clip_name(weights: HubFile) -> str:
    """The open_clip architecture that this file holds."""
    for name, tag in open_clip.list_pretrained():
        card, config = open_clip.get_pretrained_cfg(name, tag), open_clip.get_model_config(name)
        if card.get("hf_hub", "").rstrip("/") != weights.repository:
            continue
        if not config.get("custom_text") and card.get("quick_gelu", False) == config.get("quick_gelu", False):
            return str(name)
    raise CutlineError(_NEEDS_CLIP)


def embedder_of(weights: HubFile) -> Embedder:
    return Embedder(weights, open_clip.get_model_config(open_clip_name(weights))["embed_dim"])


def load_part(part: torch.nn.Module, file: Path, prefix: str = "") -> None:
    """Read one tower's weights, and not the other's."""
    with safe_open(file, "pt") as weights:
        part.load_state_dict({key: weights.get_tensor(prefix + key) for key in part.state_dict()})


class TextEncoder:
    """The text tower of the open_clip architecture `name`, from a file that is taken as it is."""

    def __init__(self, name: str, file: Path, device: torch.device, dtype: torch.dtype) -> None:
        config = open_clip.get_model_config(name)
        activation = open_clip.transformer.QuickGELU if config.get("quick_gelu") else torch.nn.GELU
        self.tokenize = open_clip.get_tokenizer(name)
        self.network = open_clip.transformer.TextTransformer(
            **config["text_cfg"], output_dim=config["embed_dim"], act_layer=activation
        )
        load_part(self.network, file)
        self.network.eval().to(device, dtype)
        self.device, self.width = device, config["embed_dim"]

    @torch.no_grad()
    def __call__(self, captions: Sequence[str]) -> Tensor:
        """(captions, channels). The tower is causal, so captions of one length run together with no padding."""
        tokens = self.tokenize(list(captions))
        lengths = tokens.argmax(dim=1) + 1  # The end token has the highest id.
        embeddings = torch.empty(len(captions), self.width)
        for length in lengths.unique().tolist():
            for rows in (lengths == length).nonzero()[:, 0].split(_TOKENS_PER_BATCH // length):
                embeddings[rows] = self.network(tokens[rows, :length].to(self.device)).float().cpu()
        return embeddings


class TextTower(TextEncoder):
    """The one that a model's config names, checked against the checksum there."""

    def __init__(self, weights: HubFile | None, device: torch.device, dtype: torch.dtype) -> None:
        if not weights:
            raise CutlineError(_NEEDS_CLIP)
        super().__init__(open_clip_name(weights), fetch_checked(weights), device, dtype)
