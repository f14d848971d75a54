"""Which model wrote a results file, and where its relative paths start. Kept in a hidden file beside it."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Self

from cutline.batch.formats.base import Row
from cutline.batch.names import printable
from cutline.batch.run import CaptionMany
from cutline.files import written_aside
from cutline.inference.results import Caption

_SAMPLE = 8


@dataclass(frozen=True, slots=True)
class Origin:
    model: str
    format: str
    base: Path
    image_list: str = ""

    @classmethod
    def of(cls, output: Path) -> Self | None:
        try:
            fields = json.loads(_record(output).read_bytes())
            base = (output.parent / fields["base"]).resolve()
            return cls(fields["model"], fields["format"], base, fields.get("image_list", ""))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def save(self, output: Path) -> None:
        base = str(self.base)
        with suppress(ValueError):  # On Windows, no relative path leads to another drive.
            base = os.path.relpath(base, output.parent)  # So that photos and results can move together.
        with written_aside(_record(output), durable=True, alone=True) as aside:
            aside.write_text(json.dumps(asdict(self) | {"base": base}), encoding="utf-8")


def sample_of(rows: Iterable[Row], base: Path) -> list[tuple[str, str]]:
    """A few of the captioned images that exist when their paths start at `base`, each with its caption."""
    captioned = ((str(base / row.path), row.caption) for row in rows if row.path and row.caption)
    return list(islice(((path, caption) for path, caption in captioned if os.path.isfile(path)), _SAMPLE))  # noqa: PTH113


def reproduces(sample: list[tuple[str, str]], caption_many: CaptionMany) -> bool:
    """Whether this model writes the sample's captions. Half of them will do, as some may have been edited."""
    results = caption_many(path for path, _ in sample)
    same = sum(
        isinstance(result, Caption) and printable(result.text) == printable(caption)
        for result, (_, caption) in zip(results, sample, strict=True)
    )
    return same > 0 and 2 * same >= len(sample)


def _record(output: Path) -> Path:
    return output.with_name(f".{output.name}.cutline")
