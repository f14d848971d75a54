"""config.json: everything but the weights and the vocabulary that is needed to rebuild a model."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from cutline.errors import CutlineError

FORMAT_VERSION = 1

Count = Annotated[int, msgspec.Meta(ge=1)]
Share = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Stream = Literal["grid", "summary"]
Fit = Literal["stretch", "crop"]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A typed table of settings in which an unknown key is an error."""


class HubFile(Settings, frozen=True):
    repository: str
    filename: str
    sha256: str


class Preprocessing(Settings, frozen=True):
    width: Count
    height: Count
    fit: Fit  # "stretch" keeps the whole frame; "crop" keeps the proportions and the centre.
    interpolation: Literal["bicubic", "bilinear"]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    reduced_decoding: bool  # Large JPEGs are decoded at a half, a quarter or an eighth of their size.


class BackboneConfig(Settings, frozen=True):
    name: str  # A timm model.
    weights: HubFile | None  # Where it starts from. A random or further trained backbone is in model.safetensors.
    preprocessing: Preprocessing


class Architecture(Settings, frozen=True):
    """The defaults are the CLIP-Captioner's."""

    streams: Annotated[tuple[Stream, ...], msgspec.Meta(min_length=1)] = ("grid",)
    fusion: Literal["concatenated", "sequential", "parallel"] = "concatenated"
    width: Count = 384
    heads: Count = 6
    hidden_width: Count = 1536
    encoder_layers: Annotated[int, msgspec.Meta(ge=0)] = 3
    decoder_layers: Count = 3
    summary_tokens: Count = 4
    norm: Literal["before", "after"] = "after"
    activation: Literal["relu", "gelu"] = "relu"
    positions: Literal["sinusoid", "learned"] = "sinusoid"
    tied_embeddings: bool = False
    max_tokens: Annotated[int, msgspec.Meta(ge=2, le=1024)] = 80  # The end token is one of them.

    def __post_init__(self) -> None:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width {self.width} must be even and a multiple of the {self.heads} heads")
        if len(set(self.streams)) < len(self.streams):
            raise ValueError(f"streams {list(self.streams)} names a stream twice")


class ModelConfig(Settings, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    backbone: BackboneConfig | None  # None: the model reads precomputed features and cannot caption a photo.
    architecture: Architecture
    feature_widths: dict[Stream, int]  # Channels that the backbone gives each stream.
    vocabulary_size: Count
    beam: Count  # The beam width used unless the caller asks for another.

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


class _Versioned(msgspec.Struct):
    format_version: int


def read_config(path: Path) -> ModelConfig:
    content = path.read_bytes()
    try:
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise CutlineError(f"{path} has format version {version}, from a newer cutline; upgrade cutline to open it")
        return msgspec.json.decode(content, type=ModelConfig)
    except msgspec.DecodeError as error:
        raise CutlineError(f"{path} is not the config of a cutline model: {error}") from error
