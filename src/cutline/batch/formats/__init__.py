"""The formats of `cutline caption`."""

from pathlib import Path

from cutline.batch.formats.base import Format
from cutline.batch.formats.objects import CocoFormat, JsonlFormat
from cutline.batch.formats.table import CsvFormat
from cutline.batch.formats.text import TextFormat
from cutline.errors import UsageError

_FORMATS = {kind.name: kind for kind in (TextFormat, JsonlFormat, CsvFormat, CocoFormat)}
_BY_SUFFIX = {"": "text", ".txt": "text", ".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".json": "coco"}


def choose_format(name: str | None, output: Path | None, top: int) -> Format:
    """The format called `name`, or else the one that the extension of `output` stands for."""
    suffix = output.suffix.lower() if output else ""
    if name is None and suffix not in _BY_SUFFIX:
        raise UsageError(f"{suffix} names no format: end --output in .txt, .jsonl, .csv or .json, or give --format")
    return _FORMATS[name or _BY_SUFFIX[suffix]](top)
