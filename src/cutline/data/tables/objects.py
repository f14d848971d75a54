"""Tables written as JSON: an object on each line, a list of objects, or a map from images to captions."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from cutline.data.image_files import is_image_name
from cutline.data.tables.columns import Row, columns_named
from cutline.data.tables.sources import MAX_DOCUMENT_BYTES, numbered_lines, open_text, text_exceeds
from cutline.errors import CutlineError


def read_json(path: Path, *, distinct_keys: bool = False) -> Any:
    """Of two equal keys only the last is kept, unless `distinct_keys`, which is slower, refuses them."""
    with open_text(path) as file:
        if text_exceeds(path, MAX_DOCUMENT_BYTES):
            raise CutlineError(f"{path} is over the limit of 2 GB for JSON: save it as JSONL, an object on each line")
        text = file.read()
    return _parsed(text, path, 1, partial(once_each, path) if distinct_keys else None)


def once_each(path: Path, pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise CutlineError(f"{path} repeats {key!r}: give each key once, with all that belongs to it")
    return mapping


def jsonl_rows(path: Path) -> Iterator[Row]:
    lines = ((number, line.strip()) for number, line in numbered_lines(path))
    return object_rows(((n, _parsed(line.rstrip(","), path, n)) for n, line in lines if line), f"{path}, line")


def document_rows(document: Any, path: Path) -> Iterator[Row]:
    source = f"{path}, entry"
    if isinstance(document, list):
        return object_rows(enumerate(document, 1), source)
    columns = columns_named(tuple(document))
    if columns.names_images and (columns.captions or "error" in columns.roles):  # JSONL of one line.
        return object_rows([(1, document)], f"{path}, line")
    if isinstance(wrapped := document.get("data"), list):  # As in TextCaps.
        return object_rows(enumerate(wrapped, 1), source)
    # Any JSON object could pass for a map from ids to text, so the keys must look like images or ids.
    if stray := next((key for key in document if not (is_image_name(key) or any(map(str.isdigit, key)))), None):
        raise CutlineError(
            f"{path}: the key {stray[:40]!r} is neither an image nor an image id: "
            "write a list of objects with the keys 'image' and 'caption'"
        )
    entries = (
        {"image_id": key, **(value if isinstance(value, dict) else {"caption": value})}
        for key, value in read_json(path, distinct_keys=True).items()
    )
    return object_rows(enumerate(entries, 1), source)


def object_rows(objects: Iterable[tuple[int, Any]], source: str) -> Iterator[Row]:
    """Rows from numbered objects, whose keys are the column names."""
    for number, entry in objects:
        if not isinstance(entry, dict):
            raise CutlineError(f"{source} {number} is not an object with the keys 'image' and 'caption'")
        cells = list(entry.values())
        columns = columns_named(tuple(entry)).settled_by(cells)
        if columns.rivals or not (columns.captions or "error" in columns.roles):
            columns.require_captions(f"{source} {number}")
        yield columns.row(cells, source, number)


def _parsed(text: str, path: Path, first_line: int, to_object: Callable[[Any], Any] | None = None) -> Any:
    try:
        return json.loads(text, strict=False, object_pairs_hook=to_object)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise CutlineError(f"{path}, {place} is not valid JSON: {error.msg}") from error
    except (ValueError, RecursionError) as error:
        raise CutlineError(f"{path}, line {first_line}: the JSON nests too deeply or has a huge number") from error
