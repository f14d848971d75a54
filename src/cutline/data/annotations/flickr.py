"""Flickr8k, Flickr30k and Flickr8k-CN: token files, and the lists of train, dev and test images beside them."""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from cutline.data.annotations.entries import Entry, portable
from cutline.data.images import is_image_name
from cutline.data.splits import split_named
from cutline.data.tables import Row
from cutline.data.tables.headers import TOP_ROWS
from cutline.data.tables.sources import numbered_lines
from cutline.errors import CutlineError

# `dog.jpg#0<tab>caption`, or with a language tag, `dog.jpg#zhc#0 caption`.
_TOKEN_LINE = re.compile(r"\s*([^\s,;|#]+|[^\s,;|#][^\t,;|#]{0,250}\.\w{3,4})#(?:[a-z]+#)?\d+(?:\s+(.*))?", re.DOTALL)
_LIST_NAME = re.compile(r"(?:flickr\w*[._])?(train|dev|val|test)(?:_?images)?\.txt", re.IGNORECASE)


def is_token_file(path: Path) -> bool:
    lines = (line for _, line in numbered_lines(path) if line.strip())
    return any(map(_TOKEN_LINE.fullmatch, islice(lines, 5)))


def token_rows(path: Path) -> Iterator[Row]:
    source, in_title = f"{path}, line", True
    for number, line in numbered_lines(path):
        if match := _TOKEN_LINE.fullmatch(line.rstrip("\r\n")):
            in_title = False
            yield Row(source, number, (match[2] or "",), match[1])
        elif line.strip() and not (in_title and number <= TOP_ROWS and not is_image_name(re.split(r"[#\s]", line)[0])):
            raise CutlineError(f"{source} {number}: expected a name such as dog.jpg#0, a tab, and the caption")


def listed_split(path: Path) -> str | None:
    """The split whose images a file such as `Flickr_8k.devImages.txt` or `val.txt` would list."""
    return split_named(match[1]) if (match := _LIST_NAME.fullmatch(path.name)) else None


def apply_split_lists(entries: list[Entry], path: Path) -> None:
    """Take splits from the lists beside an annotation file. Lists may leave out folders and extensions."""
    listed: dict[str, list[tuple[str, str]]] = {}
    for file in sorted(path.parent.glob("*.[tT][xX][tT]")):
        if (split := listed_split(file)) and file != path:
            for number, line in numbered_lines(file):
                listed.setdefault(_without_extension(line.strip()), []).append((split, f"{file}, line {number}"))
    for entry in entries if listed else ():
        name = _without_extension(entry.name or entry.id)
        for split, origin in listed.get(name) or listed.get(posixpath.basename(name)) or []:
            entry.note("split", split, origin)


def _without_extension(name: str) -> str:
    return portable(name.rpartition(".")[0] if is_image_name(name) else name)
