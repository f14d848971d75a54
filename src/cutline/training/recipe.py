"""A recipe: a TOML file that says which model to start from and how to train it."""

import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from cutline.errors import CutlineError, UsageError
from cutline.folder.config import (
    Architecture,
    Beam,
    Count,
    Detector,
    DetectorConfig,
    Fit,
    Settings,
    Share,
    Side,
    read_config,
)
from cutline.folder.model_folder import CONFIG, find_model

RECIPES = Path(__file__).with_name("recipes")
NEW = "new"

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
Whole = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class BackboneChoice(Settings, frozen=True):
    name: str = "vit_base_patch16_clip_quickgelu_224.openai"
    pretrained: bool = True
    file: str | None = None  # A checkpoint to take the weights from, in place of the hub.
    fit: Fit = "stretch"
    size: tuple[Side, Side] | None = None  # Width and height; by default what the weights were trained at.
    multi_scale: bool = False  # Implied by a region stream, and by detection.
    tokens_kept: tuple[Count, ...] = ()  # After each block of a SigLIP, which then merges similar tokens.


class Labels(Settings, frozen=True):
    """A detector's. Each list is a file, or "start" for the starting model's; otherwise the data's frequent ones."""

    classes: str | None = None
    attributes: str | None = None
    min_count: Count = 1
    max_classes: Whole = 0  # 0: no limit.
    max_attributes: Whole = 400


class Text(Settings, frozen=True):
    vocabulary: Literal["bpe", "words"] = "bpe"  # For a new model.
    min_count: Count = 5  # Of a word, for a new vocabulary of words.
    vocabulary_size: Annotated[int, msgspec.Meta(ge=258, le=500_000)] = 8000  # For a new model, at most.
    lowercase: bool = False  # For a new model.
    new_tokens: Whole = 4000  # For a starting model, at most.
    embedder: str | None = None  # For a new model: the CLIP that embeds captions without images, if not the backbone.
    sentences: bool = False  # Give every caption a capital and a full stop.


class Validation(Settings, frozen=True):
    """For data with no val part of its own."""

    share: Share = 0.1
    max_images: Count = 500


class Stage(Settings, frozen=True):
    objective: Literal["cross_entropy", "self_critical", "detection"] = "cross_entropy"
    data: Literal["images", "captions"] = "images"  # "captions": those that come without an image.
    epochs: Amount = 1  # 0 skips the stage.
    min_steps: Whole = 0  # Small data is repeated until the stage has this many steps.
    max_steps: Whole = 0  # 0: no limit.
    batch_size: Count = 160  # Captions in a step; a beam's samples count as captions.
    pass_size: Count = 80  # Captions in the network at once. A step adds up the gradients of its passes.
    optimizer: Literal["adam", "lamb", "muon"] = "adam"
    learning_rate: Amount = 1e-4
    new_token_factor: Amount = 1  # Tokens added to a starting model learn this many times faster.
    backbone_learning_rate: Amount = 0  # 0: the backbone is frozen and its features are cached.
    frozen_stem: bool = False  # Of Swin: all before its second stage.
    gradient_checkpointing: bool = False
    beta2: Share = 0.98
    schedule: Literal["linear", "constant", "step", "transformer"] = "linear"
    warmup_steps: Whole = 0
    weight_decay: Amount = 0
    clip_norm: Amount = 1  # 0: no clipping.
    dropout: Share = 0
    detector_dropout: Share = 0
    drop_path: Share = 0  # Of Swin's last block.
    attribute_weight: Amount = 0  # Of the attributes' loss, in detection.
    label_smoothing: Share = 0
    mirror: bool = False
    rand_augment: bool = False
    vary_scale: bool = False  # Random crops and sizes, in detection.
    caption_share: Share = 0  # The part of each batch that is taken from the captions without images.
    noise: Amount = 1  # Of the embeddings that stand in for images; 1 is what real images show.
    beam: Beam = 5  # Self-critical samples for each image.
    reward_end: bool = True
    reward_repeats: bool = True  # False: a caption that repeats a phrase earns nothing.
    reward_frequencies: Literal["image", "caption"] = "image"
    validations: Count = 5
    keep: Literal["cider", "loss", "last"] = "cider"

    def __post_init__(self) -> None:
        if self.objective == "self_critical" and self.beam < 2:
            raise ValueError("self-critical training compares an image's samples, so beam must be 2 or more")
        if self.caption_share and self.data == "captions":
            raise ValueError('caption_share mixes captions in with images, so it needs data = "images"')


class Recipe(Settings, frozen=True):
    stages: Annotated[dict[Annotated[str, msgspec.Meta(pattern=r"^[\w-]+$")], Stage], msgspec.Meta(min_length=1)]
    start: str = NEW  # "new", "builtin" or a model folder.
    seed: Whole = 0
    beam: Beam | None = None  # The width that the model captions with; by default the starting model's, or 3.
    search_tokens: Count | None = None  # Where a new model's search stops; by default at architecture.max_tokens.
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    storage: Literal["float32", "float16"] = "float32"
    graphs: bool = True
    tensorboard: bool = False
    backbone: BackboneChoice = BackboneChoice()
    architecture: Architecture = Architecture()
    detector: Detector = Detector()
    labels: Labels = Labels()
    text: Text = Text()
    validation: Validation = Validation()

    @property
    def trains_backbone(self) -> bool:
        return any(stage.backbone_learning_rate and stage.epochs for stage in self.stages.values())


_SUITED_TO_MERGING = ("backbone.name", "backbone.size", "architecture.streams")  # A schedule is for one of each.

# What a starting model fixes. A detector leaves the images' size, and the captioner that is built on it, open.
_FIXED_BY_DETECTORS = ("backbone.name", "backbone.pretrained", "backbone.file", "detector.")
_FIXED_BY_CAPTIONERS = (
    "backbone.",
    "detector.",
    "architecture.",
    "text.vocabulary",
    "text.lowercase",
    "text.min_count",
    "text.embedder",
)


def read_recipe(name: str | os.PathLike[str], settings: Mapping[str, Any]) -> Recipe:
    """`name` is a shipped recipe or a file. `settings` overrides it by dotted key, as in `stages.images.epochs`."""
    shipped = {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}
    path = shipped.get(str(name), Path(name))
    if not path.is_file():
        raise UsageError(f"there is no recipe {str(name)!r}: give a TOML file or one of {', '.join(shipped)}")
    try:
        recipe = msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), Recipe)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is not a valid recipe: {error}") from error

    table = msgspec.to_builtins(recipe)
    known = dict(flatten(table))
    if any(settings.get(key, known[key]) != known[key] for key in _SUITED_TO_MERGING):
        table["backbone"]["tokens_kept"] = ()
    for key, value in settings.items():
        for *tables, last in (name.split(".") for name in _full_keys(key, known)):
            reduce(getitem, tables, table)[last] = os.fspath(value) if isinstance(value, os.PathLike) else value
    try:
        recipe = msgspec.convert(table, Recipe)
    except msgspec.ValidationError as error:
        given = ", ".join(f"{key}={value!r}" for key, value in settings.items())
        raise UsageError(f"cannot set {given}: {error}") from error
    fixed = [key for key in settings if key.startswith(_FIXED_BY_CAPTIONERS)] if recipe.start != NEW else []
    if fixed and not _is_captioner(recipe.start):
        fixed = [key for key in fixed if key.startswith(_FIXED_BY_DETECTORS)]
    if fixed:
        raise UsageError(f"{fixed[0]} is fixed by the starting model; to change it, also set start={NEW}")
    return recipe


def _is_captioner(model: str) -> bool:
    try:
        return not isinstance(read_config(find_model(model) / CONFIG), DetectorConfig)
    except (CutlineError, OSError):  # The run says what is wrong with it.
        return False


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _full_keys(key: str, known: Mapping[str, Any]) -> list[str]:
    """A stage's key with no stage named, such as `epochs`, stands for that key in every stage."""
    if key in known:
        return [key]
    if keys := [name for name in known if name.startswith("stages.") and name.rpartition(".")[2] == key]:
        return keys
    near = difflib.get_close_matches(key, [*known, *Stage.__struct_fields__], n=1)
    raise UsageError(f"the recipe has no key {key!r}" + (f"; did you mean {near[0]}?" if near else ""))
