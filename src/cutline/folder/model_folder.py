"""A model folder, opened for reading."""

import copy
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open

from cutline.checksums import CHECKSUMS, damaged_file
from cutline.errors import CutlineError
from cutline.files import from_home, key_of, sha256_of, stamp_of
from cutline.folder.config import BackboneConfig, ModelConfig, read_config
from cutline.folder.download import fetch_repository, names_repository
from cutline.folder.vocabulary import Vocabulary

ModelName = str | os.PathLike[str] | None

BUILTIN = Path(__file__).parents[1] / "builtin"
CONFIG, WEIGHTS, TOKENIZER, CARD, GRAPHS = "config.json", "model.safetensors", "tokenizer.json", "README.md", "graphs"
GRAPH_NAMES = ("backbone", "encoder", "decoder")
BACKBONE_PREFIX = "backbone."


def find_model(model: ModelName) -> Path:
    """None and "builtin" name the built-in model. A repository on the Hugging Face hub is downloaded once."""
    if model is None or model == "builtin":
        return BUILTIN
    if isinstance(model, str) and names_repository(model):
        graphs = [f"{name}.onnx*" for name in GRAPH_NAMES]
        sealed = [f"{folder}{name}" for name in (*graphs, CHECKSUMS) for folder in ("", f"{GRAPHS}/")]
        return fetch_repository(model, [CONFIG, WEIGHTS, TOKENIZER, *sealed], check=(CONFIG, read_config))
    path = from_home(model).absolute()
    if not path.is_dir():
        raise CutlineError(f"there is no model folder at {path}")
    return path


class Folder:
    """A captioner or a detector. An export has no weights file: its graphs lie at its top, and hold the weights.

    Opening one reads only its config. The other files are checked, and hashed, when they are first needed.
    """

    def __init__(self, model: ModelName) -> None:
        self.path = find_model(model)
        self.exported = not (self.path / WEIGHTS).exists() and any(self.path.glob("*.onnx"))
        self.graphs = self.path if self.exported else self.path / GRAPHS
        graphs = [f"{name}.onnx{part}" for name in GRAPH_NAMES for part in ("", ".data")]
        self._weight_files = graphs if self.exported else [WEIGHTS]
        self._require(CONFIG, *self._weight_files)
        self.config = read_config(self.path / CONFIG)
        self._stamp = self._weights_stamp()
        self._unverified = {self.path, self.graphs}
        self._downloaded = isinstance(model, str) and names_repository(model)

    def verify(self) -> None:
        """Name a damaged file. Folders from before there were checksums pass."""
        for place in self._unverified:
            if file := damaged_file(place, if_sealed=True):
                self.require_unchanged()
                if self._downloaded:  # The hub's cache holds links, and would make a deleted one again.
                    raise CutlineError(
                        f"{file} is damaged, or was uploaded without its {CHECKSUMS}; "
                        f"delete {file.resolve()} to download it again"
                    )
                raise CutlineError(
                    f"{file} is damaged or missing; restore it from a copy, "
                    f"or if it was changed on purpose, delete {place / CHECKSUMS}"
                )
        self._unverified = set()

    @cached_property
    def weights_sha256(self) -> str:
        self.verify()
        checksums = [sha256_of(self.path / name) for name in self._weight_files]
        self.require_unchanged()
        return key_of(*checksums) if self.exported else checksums[0]

    def require_unchanged(self) -> None:
        """A run in training replaces its weights, and people replace whole folders."""
        if not all((self.path / name).exists() for name in self._weight_files) or self._weights_stamp() != self._stamp:
            raise CutlineError(f"{self.path / WEIGHTS} changed after the model was opened; run again")

    def require_backbone(self) -> BackboneConfig:
        if self.config.backbone is None:
            raise CutlineError(f"{self.path} was trained on precomputed features, so it cannot caption a photo")
        return self.config.backbone

    def with_graphs(self, graphs: Path) -> Self:
        """The same model, with graphs that lie elsewhere."""
        other = copy.copy(self)
        other.graphs = graphs
        return other

    @property
    def has_graphs(self) -> bool:
        return self.graphs.is_dir()

    def graph(self, name: str) -> Path:
        return self.graphs / f"{name}.onnx"

    @property
    def holds_backbone(self) -> bool:
        if self.exported:
            return True
        with self._weights() as file:
            return any(name.startswith(BACKBONE_PREFIX) for name in file.keys())  # noqa: SIM118

    def read_weights(self, prefix: str | tuple[str, ...] = "") -> dict[str, np.ndarray]:
        if self.exported:
            raise CutlineError(f"{self.path} is an export, which only captions on a CPU; use the model it came from")
        self.verify()
        with self._weights() as file:
            weights = {name: file.get_tensor(name) for name in file.keys() if name.startswith(prefix)}  # noqa: SIM118
        self.require_unchanged()
        return weights

    def _require(self, *names: str) -> None:
        if missing := [name for name in names if not (self.path / name).is_file()]:
            raise CutlineError(f"{self.path} is not a model folder: it has no {' or '.join(missing)}")

    def _weights_stamp(self) -> list[tuple[int, ...]]:
        return [stamp_of(self.path / name) for name in self._weight_files]

    @contextmanager
    def _weights(self) -> Iterator[safe_open]:
        try:
            with safe_open(self.path / WEIGHTS, "numpy") as file:
                yield file
        except SafetensorError as error:
            raise CutlineError(f"{self.path / WEIGHTS} is damaged: {error}") from error


class ModelFolder(Folder):
    """A captioner."""

    config: ModelConfig

    def __init__(self, model: ModelName) -> None:
        super().__init__(model)
        if not isinstance(self.config, ModelConfig):
            raise CutlineError(
                f"{self.path} is a detector alone, so it cannot caption a photo; "
                "run cutline detect with it, or train a captioner --from it"
            )
        self._require(TOKENIZER)
        self.verify()
        self.vocabulary = Vocabulary.read(self.path / TOKENIZER)
        if len(self.vocabulary) != self.config.vocabulary_size:
            raise CutlineError(f"{self.path / TOKENIZER} does not belong to {CONFIG}: their vocabularies differ")
        self._texts = [sha256_of(self.path / name) for name in (CONFIG, TOKENIZER)]

    @cached_property
    def fingerprint(self) -> str:
        return key_of(self.weights_sha256, *self._texts)


def open_models(model: ModelName | Sequence[ModelName]) -> list[ModelFolder]:
    """One model, or the members of an ensemble."""
    names = [model] if model is None or isinstance(model, str | os.PathLike) else list(model) or [None]
    return [ModelFolder(name) for name in names]
