"""A study: a TOML file that says what to train, on which data, and where to test it."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from cutline.errors import UsageError
from cutline.files import from_home
from cutline.folder.config import Count, Settings
from cutline.metrics.options import Options
from cutline.metrics.presentation import TITLES
from cutline.training.recipe import flatten

STUDIES = Path(__file__).with_name("studies")
IN_DOMAIN = "test"

Figures = dict[str, dict[str, float]]  # By data set, or "data set/domain", and then by score.


class TrainingData(Settings, frozen=True):
    data: str | Annotated[list[str], msgspec.Meta(min_length=1)]
    images: str | None = None
    val: str | None = None
    max_images: Count | None = None  # The first so many of the training part.


class HeldOutData(Settings, frozen=True):
    data: str
    images: str | None = None
    split: str | None = None


class ZeroShotData(HeldOutData, frozen=True):
    skip: bool = False


class Timing(Settings, frozen=True):
    images: Count = 32
    precision: Literal["float32", "bfloat16", "int8"] = "float32"


class Entry(Settings, frozen=True):
    settings: dict[str, Any] = msgspec.field(default_factory=dict)
    recipe: str | None = None
    start: str | None = None
    images: str | None = None  # In place of those of the training and the test data.
    zero_shot_images: dict[str, str] = msgspec.field(default_factory=dict)
    zero_shot_accuracy: Annotated[float, msgspec.Meta(ge=0, le=100)] | None = None
    published: dict[Literal["cross_entropy", "self_critical"], Figures] = msgspec.field(default_factory=dict)


class Study(Settings, frozen=True):
    recipe: str
    train: TrainingData
    test: HeldOutData
    entries: Annotated[dict[Annotated[str, msgspec.Meta(pattern=r"\S")], Entry], msgspec.Meta(min_length=1)]
    title: str = "Comparison"
    description: str = ""
    published_in: str = ""
    paths: dict[str, str] = msgspec.field(default_factory=dict)
    settings: dict[str, Any] = msgspec.field(default_factory=dict)
    zero_shot: dict[Annotated[str, msgspec.Meta(pattern=r"^[\w-]+$")], ZeroShotData] = msgspec.field(
        default_factory=dict
    )
    metrics: list[str] | None = None
    language: str | None = None
    bert_model: str = Options.bert_model
    bert_layer: int | None = None
    speed: Timing = Timing()

    def __post_init__(self) -> None:
        if IN_DOMAIN in self.zero_shot:
            raise ValueError(f"a zero-shot data set cannot be called {IN_DOMAIN!r}")
        for name, entry in self.entries.items():
            tables = [item for figures in entry.published.values() for item in figures.items()]
            data_sets = {place.partition("/")[0] for place, _ in tables} - {IN_DOMAIN} | entry.zero_shot_images.keys()
            if unknown := data_sets - self.zero_shot.keys():
                raise ValueError(f"entry {name} names {min(unknown)!r}, which is not a zero-shot data set")
            if unknown := {score for _, scores in tables for score in scores} - TITLES.keys():
                raise ValueError(f"entry {name} has the unknown score {min(unknown)!r}; use {', '.join(TITLES)}")

    @property
    def tests(self) -> dict[str, HeldOutData]:
        return {IN_DOMAIN: self.test} | {name: data for name, data in self.zero_shot.items() if not data.skip}


class StudyFile:
    """`name` is a shipped study or a file. `overrides` are dotted keys of the study, or else of its recipe."""

    def __init__(self, name: str | Path, overrides: Mapping[str, Any]) -> None:
        shipped = {path.stem: path for path in sorted(STUDIES.glob("*.toml"))}
        path = shipped.get(str(name), Path(name))
        if not path.is_file():
            raise UsageError(f"there is no study {str(name)!r}: give a TOML file or one of {', '.join(shipped)}")
        self._folder = Path.cwd() if str(name) in shipped else path.absolute().parent
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            msgspec.convert(table, Study)  # So that the overrides meet tables where they expect them.
            table["settings"] = dict(flatten(table.get("settings", {})))
            for key, value in overrides.items():
                _override(table, key, value)
            self.study = msgspec.convert(table, Study)
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise UsageError(
                f"{name} is not a valid study{' with these settings' * bool(overrides)}: {error}"
            ) from error

    def path(self, text: str) -> Path:
        """`{name}` stands for an item of the study's `paths`."""

        def named(match: re.Match[str]) -> str:
            if match[1] not in self.study.paths:
                raise UsageError(f"the study uses {match[0]}, but its [paths] table has no {match[1]!r}")
            return self.study.paths[match[1]]

        return self._folder / from_home(re.sub(r"\{([\w-]+)\}", named, text))

    def optional_path(self, text: str | None) -> Path | None:
        return self.path(text) if text else None

    def name_or_path(self, text: str, *names: str) -> str:
        """Text that names nothing beside the study file is left alone: it may be a shipped recipe or on the hub."""
        path = self.path(text)
        return str(path) if text not in names and ("{" in text or path.exists()) else text


def _override(table: dict[str, Any], key: str, value: Any) -> None:
    first, _, rest = key.partition(".")
    if first == "settings" or first not in Study.__struct_fields__:
        key = rest if first == "settings" else key
        table["settings"].pop(key, None)  # Later settings win, so it must move to the end.
        table["settings"][key] = value
        return
    if first == "paths":
        if rest not in table.get("paths", {}):
            raise ValueError(f"it has no path {rest!r}, only {', '.join(table.get('paths', {})) or 'none'}")
        value = str(from_home(str(value)).absolute())
    *parents, last = key.split(".")
    if first == "entries" and parents[1:] and parents[1] not in table["entries"]:
        raise ValueError(f"it has no entry {parents[1]!r}")
    for parent in parents:
        if not isinstance(table := table.setdefault(parent, {}), dict):
            raise ValueError(f"{parent} is not a table, so {key} cannot be set")
    table[last] = value
