"""config.json: everything but the weights and the vocabulary that is needed to rebuild a model."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from cutline.errors import CutlineError

FORMAT_VERSION = 3  # Every key that an earlier version lacks has a default that gives its behaviour.

MAX_BEAM = 64

Count = Annotated[int, msgspec.Meta(ge=1)]
Share = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Beam = Annotated[int, msgspec.Meta(ge=1, le=MAX_BEAM)]
Side = Annotated[int, msgspec.Meta(ge=32, le=4096)]  # Pixels.
Spread = Annotated[float, msgspec.Meta(gt=0)]
Stream = Literal["grid", "region", "summary"]
# "stretch" keeps the whole frame, "crop" the proportions and the centre. The other two keep both, so sizes vary:
# "within" bounds the width and the height, and "sides" bounds the longer and the shorter side.
Fit = Literal["stretch", "crop", "within", "sides"]
Label = str | int  # A number where the name is not known.


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A typed table of settings in which an unknown key is an error."""


class HubFile(Settings, frozen=True):
    repository: str
    filename: str
    sha256: str


class Preprocessing(Settings, frozen=True):
    width: Side
    height: Side
    fit: Fit
    interpolation: Literal["bicubic", "bilinear"]
    mean: tuple[float, float, float]
    std: tuple[Spread, Spread, Spread]
    reduced_decoding: bool  # Large JPEGs are decoded at a half, a quarter or an eighth of their size.

    @property
    def sizes_vary(self) -> bool:
        return self.fit in ("within", "sides")


class Detector(Settings, frozen=True):
    """The deformable decoder that makes the region stream. The defaults are GRIT's."""

    queries: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 150
    layers: Count = 6
    width: Count = 512
    heads: Count = 8
    hidden_width: Count = 1024
    points: Count = 4  # Sampled by each head on each feature map.

    def __post_init__(self) -> None:
        if self.width % self.heads or self.width % 32:
            raise ValueError(f"the detector's width {self.width} must be a multiple of 32 and of {self.heads} heads")


class BackboneConfig(Settings, frozen=True, repr_omit_defaults=True):  # The repr is part of the feature cache's keys.
    name: str  # A timm model.
    weights: HubFile | None  # Where it starts from. A random or further trained backbone is in model.safetensors.
    preprocessing: Preprocessing
    multi_scale: bool = False  # It gives four feature maps, and the grid is the coarsest.
    detector: Detector | None = None
    classes: tuple[Label, ...] = ()  # Empty if the detector never learnt to detect.
    attributes: tuple[Label, ...] = ()
    tokens_kept: tuple[Count, ...] = ()  # After each block of a ViT that merges its tokens.


class Embedder(Settings, frozen=True):
    """A CLIP whose text tower embeds the captions that stand in for images."""

    weights: HubFile
    width: Count


class Architecture(Settings, frozen=True):
    """The defaults are the CLIP-Captioner's."""

    streams: Annotated[tuple[Stream, ...], msgspec.Meta(min_length=1)] = ("grid",)
    fusion: Literal["concatenated", "sequential", "parallel"] = "concatenated"
    gates: Literal["sigmoid", "identity"] = "sigmoid"  # Of the parallel fusion.
    variant: Literal["paper", "released"] = "paper"  # GRIT's published weights need other equations than its paper's.
    grid_input: Literal["normed", "linear", "rectified"] = "normed"  # A linear map, then: a norm; nothing; ReLU, norm.
    memory_slots: Annotated[int, msgspec.Meta(ge=0)] = 0  # Learnt keys and values in each layer of the grid stream.
    width: Count = 384
    heads: Count = 6
    hidden_width: Count = 1536
    encoder_layers: Annotated[int, msgspec.Meta(ge=0)] = 3
    decoder_layers: Count = 3
    summary_tokens: Count = 4
    norm: Literal["before", "after"] = "after"
    activation: Literal["relu", "gelu"] = "relu"
    positions: Literal["sinusoid", "learned", "frozen"] = "sinusoid"
    tied_embeddings: bool = False
    max_tokens: Annotated[int, msgspec.Meta(ge=2, le=1024)] = 80  # The end token is one of them.

    def __post_init__(self) -> None:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width {self.width} must be even and a multiple of the {self.heads} heads")
        if len(set(self.streams)) < len(self.streams):
            raise ValueError(f"streams {list(self.streams)} names a stream twice")


class _Stored(Settings, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION

    def to_table(self) -> dict[str, Any]:
        return {**msgspec.to_builtins(self), "format_version": FORMAT_VERSION}

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self.to_table())) + b"\n"


class ModelConfig(_Stored, frozen=True, kw_only=True):
    backbone: BackboneConfig | None  # None: the model reads precomputed features and cannot caption a photo.
    architecture: Architecture
    feature_widths: dict[Stream, int]  # Channels that the backbone gives each stream.
    vocabulary_size: Count
    beam: Beam  # The beam width used unless the caller asks for another.
    embedder: Embedder | None = None  # None: the backbone's own text tower.
    search_tokens: Count | None = None  # Where the search stops, if that is before the architecture's limit.
    unrestricted_search: bool = False  # As GRIT's authors search: any token may come anywhere, even <unk> and <pad>.


class DetectorConfig(_Stored, frozen=True, kw_only=True):
    """A detector alone."""

    backbone: BackboneConfig


def config_from(table: dict[str, Any]) -> ModelConfig | DetectorConfig:
    if table.keys() <= set(DetectorConfig.__struct_fields__):
        return msgspec.convert(table, DetectorConfig)
    return msgspec.convert(table, ModelConfig)


class _Versioned(msgspec.Struct):
    format_version: int


def read_config(path: Path) -> ModelConfig | DetectorConfig:
    content = path.read_bytes()
    try:
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise CutlineError(f"{path} has format version {version}, from a newer cutline; upgrade cutline to open it")
        return config_from(msgspec.json.decode(content))
    except (msgspec.DecodeError, RecursionError) as error:
        raise CutlineError(f"{path} is not the config of a cutline model: {error}") from error
