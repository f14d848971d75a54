"""The output folder of a study: its models, and results that are kept under the key of all that decides them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from filelock import BaseFileLock, FileLock

from cutline.checksums import crc_of
from cutline.console import say
from cutline.errors import CutlineError
from cutline.files import key_of, remove_partials, written_aside

PAGE, TABLES, SCORES, SIZES, PLOTS = "report.html", "tables.md", "scores.csv", "models.csv", "plots"
_MODELS, _SUPERSEDED, _STATE, _KEY = "models", "superseded", ".study", ".key"


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_partials(path.parent)
    with written_aside(path, durable=True) as aside:
        aside.write_bytes(text.encode(errors="replace"))


def file_name(name: str) -> str:
    """A name that is safe, and distinct, on every file system."""
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:60]
    return plain if plain == name else f"{plain or 'entry'}-{key_of(name)[:8]}"


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.state = self.path / _STATE
        taken = [name for name in (PAGE, TABLES, SCORES, SIZES, PLOTS, _MODELS) if (path / name).exists()]
        if path.is_file() or (taken and not self.state.exists()):
            raise CutlineError(f"{path.joinpath(*taken[:1])} exists and is not a study's; choose another --output")

    def lock(self, name: str) -> BaseFileLock:
        self.state.mkdir(parents=True, exist_ok=True)
        return FileLock(self.state / f"{file_name(name)}.lock")

    def recall(self, key: str) -> Any:
        """None for a result that is absent or damaged."""
        try:
            content, _, crc = (self.state / f"{key}.json").read_bytes().partition(b"\n")
            # Earlier releases wrote no checksum.
            return msgspec.json.decode(content) if crc in (b"", crc_of(content).encode()) else None
        except (FileNotFoundError, UnicodeDecodeError, msgspec.DecodeError):
            return None

    def keep(self, key: str, result: Any) -> None:
        content = msgspec.json.encode(result)
        write_text(self.state / f"{key}.json", f"{content.decode()}\n{crc_of(content)}")

    def once(self, key: str, compute: Callable[[], Any]) -> Any:
        if self.recall(key) is None:
            self.keep(key, compute())
        return self.recall(key)

    def models_of(self, entry: str) -> Path:
        return self.path / _MODELS / file_name(entry)

    def key_in(self, model: Path) -> str | None:
        return (model / _KEY).read_text("ascii", errors="ignore") if (model / _KEY).exists() else None

    def claim(self, model: Path, key: str) -> None:
        """Make `model` the folder of the run with this key. Another run's is put aside, and can come back."""
        shelf = self.path / _SUPERSEDED / model.parent.name
        if (old := self.key_in(model)) == key:
            return
        if old:
            shelf.mkdir(parents=True, exist_ok=True)
            say(f"The study has changed: moved {model} to {model.rename(shelf / f'{model.name}-{old}')}")
        elif model.exists() and any(model.glob("[!.]*")):
            raise CutlineError(f"{model} was not made by this study; move it away")
        if (earlier := shelf / f"{model.name}-{key}").exists():
            model.parent.mkdir(parents=True, exist_ok=True)
            earlier.rename(model)
        else:
            write_text(model / _KEY, key)
