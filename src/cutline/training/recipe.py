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

from cutline.errors import UsageError
from cutline.folder.config import Architecture, Count, Fit, Settings, Share

RECIPES = Path(__file__).with_name("recipes")
NEW = "new"

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
Whole = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
Beam = Annotated[int, msgspec.Meta(ge=1, le=64)]


class BackboneChoice(Settings, frozen=True):
    name: str = "vit_base_patch16_clip_quickgelu_224.openai"
    pretrained: bool = True
    fit: Fit = "stretch"


class Text(Settings, frozen=True):
    vocabulary_size: Annotated[int, msgspec.Meta(ge=258, le=500_000)] = 8000  # For a new model, at most.
    lowercase: bool = False  # For a new model.
    new_tokens: Whole = 4000  # For a starting model, at most.
    sentences: bool = False  # Give every caption a capital and a full stop.


class Validation(Settings, frozen=True):
    """For data with no val part of its own."""

    share: Share = 0.1
    max_images: Count = 500


class Stage(Settings, frozen=True):
    objective: Literal["cross_entropy", "self_critical"] = "cross_entropy"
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
    schedule: Literal["linear", "constant", "transformer"] = "linear"
    warmup_steps: Whole = 0
    weight_decay: Amount = 0
    clip_norm: Amount = 1  # 0: no clipping.
    dropout: Share = 0
    label_smoothing: Share = 0
    mirror: bool = False
    rand_augment: bool = False
    caption_share: Share = 0  # The part of each batch that is taken from the captions without images.
    noise: Amount = 1  # Of the embeddings that stand in for images; 1 is what real images show.
    beam: Beam = 5  # Self-critical samples for each image.
    reward_end: bool = True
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
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    storage: Literal["float32", "float16"] = "float32"
    graphs: bool = True
    tensorboard: bool = False
    backbone: BackboneChoice = BackboneChoice()
    architecture: Architecture = Architecture()
    text: Text = Text()
    validation: Validation = Validation()

    @property
    def trains_backbone(self) -> bool:
        return any(stage.backbone_learning_rate and stage.epochs for stage in self.stages.values())


_OF_NEW_MODELS = ("backbone.", "architecture.", "text.vocabulary_size", "text.lowercase")


def read_recipe(name: str | os.PathLike[str], settings: Mapping[str, Any]) -> Recipe:
    """`name` is a shipped recipe or a file. `settings` overrides it by dotted key, as in `stages.images.epochs`."""
    shipped = {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}
    path = shipped.get(str(name), Path(name))
    if not path.is_file():
        raise UsageError(f"there is no recipe {str(name)!r}: give a TOML file or one of {', '.join(shipped)}")
    try:
        recipe = msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), Recipe)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is not a valid recipe: {error}") from error

    table = msgspec.to_builtins(recipe)
    known = dict(flatten(table))
    for key, value in settings.items():
        for *tables, last in (name.split(".") for name in _full_keys(key, known)):
            reduce(getitem, tables, table)[last] = os.fspath(value) if isinstance(value, os.PathLike) else value
    try:
        recipe = msgspec.convert(table, Recipe)
    except msgspec.ValidationError as error:
        given = ", ".join(f"{key}={value!r}" for key, value in settings.items())
        raise UsageError(f"cannot set {given}: {error}") from error
    if recipe.start != NEW and (fixed := [key for key in settings if key.startswith(_OF_NEW_MODELS)]):
        raise UsageError(f"{fixed[0]} is fixed by the starting model; to change it, also set start={NEW}")
    return recipe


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
