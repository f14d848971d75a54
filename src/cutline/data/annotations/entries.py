"""An image and its captions while a file is being read: named as the file names it, not yet found on disk."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from cutline.data.records import Record
from cutline.data.splits import split_in
from cutline.data.tables import Row
from cutline.data.tables.columns import is_url
from cutline.errors import CutlineError


@dataclass(slots=True)
class Entry:
    id: str
    origin: str
    name: str | None = None  # A path or a URL.
    captions: list[str] = field(default_factory=list)
    caption_lines: list[int] = field(default_factory=list)
    split: str | None = None
    group: str | None = None
    domain: str | None = None
    features_name: str | None = None
    image: Path | None = None
    features: Path | None = None
    features_offset: int | None = None

    def record(self) -> Record:
        return Record(
            id=self.id,
            captions=tuple(self.captions),
            image=self.image,
            split=self.split,
            group=self.group,
            domain=self.domain,
            features=self.features,
            origin=self.origin,
            caption_lines=tuple(self.caption_lines),
            features_offset=self.features_offset,
        )

    def require_name(self, name: str | None, origin: str) -> None:
        """Another mention of this id must mean the same image, or its captions would go to the wrong one."""
        if name != self.name:
            raise CutlineError(f"{origin}: the id {self.id} belongs to both {self.name} and {name}")

    def note(self, detail: str, value: str | None, origin: str) -> None:
        """Set the split, group or domain, on which all mentions of an image must agree."""
        if value is None:
            return
        if detail == "split" and (value := _split(spelled := value)) is None:
            raise CutlineError(
                f"{origin}: the split {spelled[:40]!r} is not train, val or test: correct it, or rename the column"
            )
        if getattr(self, detail) not in (None, value):
            raise CutlineError(
                f"{origin}: {self.id} has the {detail} {value!r}, but already has {getattr(self, detail)!r} "
                f"({self.origin}): give each image one {detail}"
            )
        setattr(self, detail, value)


def entries_from_rows(rows: Iterable[Row]) -> list[Entry]:
    """Gather the rows of each image, in the order of first mention."""
    entries: dict[str, Entry] = {}
    for row in rows:
        if row.failed:
            continue
        name = row.image or row.features
        key = portable(name) if name else row.id or row.origin
        if (entry := entries.get(key)) is None:
            entry = entries[key] = Entry(row.id or name or row.origin, row.origin, row.image)
            entry.features_name = row.features
        entry.captions += row.captions
        entry.caption_lines += [row.number] * len(row.captions)
        if row.split or row.group or row.domain:
            for detail in ("split", "group", "domain"):
                entry.note(detail, getattr(row, detail), row.origin)

    by_id: dict[str, Entry] = {}
    for entry in entries.values():
        if (first := by_id.setdefault(entry.id, entry)) is not entry:
            raise CutlineError(f"{entry.origin}: the id {entry.id} belongs to another image ({first.origin})")
    return list(entries.values())


def portable(name: str) -> str:
    """One spelling for `./cats/a.jpg` and `cats\\a.jpg`."""
    return name if is_url(name) else posixpath.normpath(name.replace("\\", "/"))


_split = lru_cache(maxsize=64)(split_in)
