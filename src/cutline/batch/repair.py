"""Telling a half-written last line from one that an editor saved without a line end."""

import glob
from collections.abc import Iterable, Iterator
from pathlib import Path

from cutline.batch.formats.base import Format, Row
from cutline.batch.run import CaptionMany
from cutline.inference.results import Failure


def repaired(rows: Iterable[Row], format: Format, base: Path, caption_many: CaptionMany) -> Iterator[Row]:
    """Complete a doubtful row if it is the start of what the model would write, and otherwise keep it."""
    for row in rows:
        if not row.doubtful:
            yield row
        elif row.path is None:
            if not _starts_a_path(row.raw, base):
                yield row
        elif row.caption is None:
            yield row
        else:
            (result,) = caption_many([str(base / row.path)])
            if isinstance(result, Failure):
                yield row
                continue
            # As bytes, since the cut may lie inside a character; by line, since --top writes several.
            fresh = f"\n{format.row(row.path, result, {}) or ''}".encode()
            start = fresh.find(f"\n{row.raw}".encode(errors="surrogateescape"))
            yield row if start < 0 else Row(fresh[start + 1 :].decode(), row.path, result.text)


def _starts_a_path(text: str, base: Path) -> bool:
    start = text.removeprefix("'").encode(errors="surrogateescape").decode(errors="ignore")
    return text.startswith('"') or any(glob.iglob(f"{glob.escape(start)}*", root_dir=base))  # noqa: PTH207
