"""A model folder, opened for reading."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.numpy

from cutline.errors import CutlineError
from cutline.files import key_of, sha256_of
from cutline.folder.config import read_config
from cutline.folder.vocabulary import Vocabulary

BUILTIN = Path(__file__).parents[1] / "builtin"
CONFIG, WEIGHTS, TOKENIZER, CARD, GRAPHS = "config.json", "model.safetensors", "tokenizer.json", "README.md", "graphs"
BACKBONE_PREFIX = "backbone."


class ModelFolder:
    def __init__(self, model: str | os.PathLike[str] | None) -> None:
        """None and "builtin" name the built-in model."""
        self.path = path = BUILTIN if model in (None, "builtin") else Path(model or "").expanduser().absolute()
        if not path.is_dir():
            raise CutlineError(f"there is no model folder at {path}")
        if missing := [name for name in (CONFIG, WEIGHTS, TOKENIZER) if not (path / name).is_file()]:
            raise CutlineError(f"{path} is not a model folder: it has no {' or '.join(missing)}")
        self.config = read_config(path / CONFIG)
        self.vocabulary = Vocabulary.read(path / TOKENIZER)
        if len(self.vocabulary) != self.config.vocabulary_size:
            raise CutlineError(f"{path / TOKENIZER} does not belong to {CONFIG}: their vocabularies differ in size")
        self.weights_sha256 = sha256_of(path / WEIGHTS)
        self.fingerprint = key_of(self.weights_sha256, sha256_of(path / CONFIG), sha256_of(path / TOKENIZER))

    @property
    def has_graphs(self) -> bool:
        return (self.path / GRAPHS).is_dir()

    @property
    def holds_backbone(self) -> bool:
        with self._reading_weights(), safetensors.safe_open(self.path / WEIGHTS, "numpy") as file:
            return any(name.startswith(BACKBONE_PREFIX) for name in file.keys())  # noqa: SIM118

    def read_weights(self) -> dict[str, np.ndarray]:
        content = (self.path / WEIGHTS).read_bytes()
        if sha256_of(content) != self.weights_sha256:
            raise CutlineError(f"{self.path / WEIGHTS} changed after the model was opened; run again")
        with self._reading_weights():
            return safetensors.numpy.load(content)

    @contextmanager
    def _reading_weights(self) -> Iterator[None]:
        try:
            yield
        except safetensors.SafetensorError as error:
            raise CutlineError(f"{self.path / WEIGHTS} is damaged: {error}") from error
