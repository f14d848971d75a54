"""Read the captions that a model wrote, and match them with a data set's records."""

import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from cutline.data.annotations.entries import portable
from cutline.data.image_files import coco_id_in, is_image_name
from cutline.data.records import Record
from cutline.data.splits import split_named
from cutline.data.tables import Row, read_table
from cutline.data.tables.sources import fitting_memory
from cutline.errors import CutlineError


def read_results(path: Path) -> tuple[list[Row], list[Row]]:
    """The rows with a caption, and those that tell of an image that could not be captioned."""
    with fitting_memory(path):
        rows = list(read_table(path))
    captioned = [row for row in rows if not row.failed]
    if not captioned:
        raise CutlineError(f"{path} holds no captions")
    for row in captioned:
        if not (row.id or row.image):
            raise CutlineError(f"{row.origin} names no image: give each caption an 'image_id' or a 'path'")
        if len(row.captions) != 1:
            raise CutlineError(f"{row.origin} has {len(row.captions)} captions: results need one for each image")
    return captioned, [row for row in rows if row.failed]


def match_results(
    rows: Sequence[Row], records: Sequence[Record], path: Path, noun: str, preferred: Sequence[Record] = ()
) -> dict[str, str]:
    """Each row's caption under its record's id. `noun` says what the records are, for messages.

    A whole file is matched by id, or else by file name; mixing the two could take one image's id for another's name.
    Where rows have both and all match, names win, since `cutline caption` only guesses ids from them.
    A name that fits several records equally well means the one among `preferred`.
    """
    # pandas writes 42 as 42.0 in a column that has a blank.
    known = {record.id.removesuffix(".0"): record.id for record in records}
    known |= {record.id: record.id for record in records}
    ids = [known.get(name := name_of(row)) or known.get(name.removesuffix(".0")) for row in rows]
    if None in ids or all(row.id and row.image for row in rows):
        index = _NameIndex(records, preferred)
        by_name = [index.find(row, id) for row, id in zip(rows, ids, strict=True)]
        ids = min(by_name, ids, key=lambda found: found.count(None))
    if missing := [name_of(row) for row, id in zip(rows, ids, strict=True) if id is None]:
        raise CutlineError(
            f"{path}: there are no {noun} for {count_with_examples(missing, 'result')} of the {len(rows):,}, by id or "
            f"by file name; the {noun} cover {count_with_examples([record.id for record in records], 'image')}"
        )
    captions = {id: row.captions[0] for row, id in zip(rows, ids, strict=True) if id is not None}
    if len(captions) < len(rows):
        repeated = [str(id) for id, count in Counter(ids).items() if count > 1]
        raise CutlineError(f"{path} has duplicate results for {count_with_examples(repeated, 'image')}: keep one each")
    return captions


def name_of(row: Row) -> str:
    return row.id or row.image or ""


def count_with_examples(names: Collection[str], noun: str) -> str:
    """For messages: "5 images ('1', '2', '3', ...)"."""
    examples = [repr(name[-80:]) for name in islice(names, 3)] + ["..."] * (len(names) > 3)
    return f"{len(names):,} {noun}{'s' * (len(names) != 1)}" + (f" ({', '.join(examples)})" if names else "")


class _NameIndex:
    """Finds the record whose path ends most like a given one."""

    def __init__(self, records: Sequence[Record], preferred: Sequence[Record]) -> None:
        self._preferred = {record.id for record in preferred}
        self._ids: dict[str, set[str]] = defaultdict(set)
        self._folder_splits = {record.id: _folder_split(str(record.image or record.id)) for record in records}
        for record in records:
            for ending in _endings(str(record.image or record.id)):
                self._ids[ending].add(record.id)

    def find(self, row: Row, by_id: str | None) -> str | None:
        name = row.image or name_of(row)
        ids = next(filter(None, map(self._ids.get, _endings(name))), set())
        if by_id in ids:
            return by_id
        if split := _folder_split(name):  # train/1.jpg is not test/1.jpg.
            ids = {id for id in ids if self._folder_splits[id] in (None, split)}
        if len(ids) > 1 and len(ids & self._preferred) != 1:
            raise CutlineError(
                f"{row.origin}: {name!r} could be any of {count_with_examples(sorted(ids), 'image')}: add its folder"
            )
        return next(iter(ids if len(ids) == 1 else ids & self._preferred), None)


def _folder_split(name: str) -> str | None:
    return split_named(posixpath.basename(posixpath.dirname(portable(name))))


def _endings(name: str) -> Iterator[str]:
    """From the whole path down to the file name, then that without its extension, then a COCO file's id."""
    parts = unicodedata.normalize("NFC", portable(name)).casefold().split("/")
    for start in range(len(parts))[-20:]:
        yield "/".join(parts[start:])
    stem = posixpath.splitext(parts[-1])[0] if is_image_name(parts[-1]) else parts[-1]
    yield stem
    if (number := coco_id_in(stem)) is not None:
        yield str(number)
