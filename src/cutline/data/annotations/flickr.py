"""Flickr8k, Flickr30k and Flickr8k-CN: token files, and the lists of train, dev and test images beside them."""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from cutline.data.annotations.entries import Entry, portable
from cutline.data.image_files import is_image_name
from cutline.data.splits import split_named
from cutline.data.tables import Row
from cutline.data.tables.columns import names_image_file, without_caption_number
from cutline.data.tables.sources import numbered_lines
from cutline.errors import CutlineError

_LIST_NAME = re.compile(r"(?:flickr\w*[._])?(train|dev|val|test)(?:_?images)?\.txt", re.IGNORECASE)


def is_spaced_token_file(path: Path) -> bool:
    """Flickr8k-CN has a space after `dog.jpg#zhc#0`. The token files that have a tab there are ordinary tables."""
    lines = (line for _, line in numbered_lines(path) if line.strip())
    return any(_token_name(line) and "\t" not in line and len(line.split()) > 1 for line in islice(lines, 5))


def token_rows(path: Path) -> Iterator[Row]:
    source, in_title = f"{path}, line", True
    for number, line in numbered_lines(path):
        if name := _token_name(line):
            in_title = False
            yield Row(source, number, ("".join(line.rstrip("\r\n").split(maxsplit=1)[1:]),), name)
        elif line.strip() and (not in_title or names_image_file(line.split()[0])):
            raise CutlineError(f"{source} {number}: expected a name such as dog.jpg#0, a space, and the caption")


def _token_name(line: str) -> str | None:
    word = next(iter(line.split(maxsplit=1)), "")
    name = without_caption_number(word)
    return name if name != word and "," not in name else None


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
    if listed and not any("/" in portable(entry.name or entry.id) for entry in entries):
        for name in [name for name in listed if "/" in name]:  # Here the annotations leave out the folders.
            listed.setdefault(posixpath.basename(name), []).extend(listed.pop(name))
    for entry in entries if listed else ():
        name = _without_extension(entry.name or entry.id)
        for split, origin in listed.get(name) or listed.get(posixpath.basename(name)) or []:
            entry.note("split", split, origin)


def _without_extension(name: str) -> str:
    return portable(name.rpartition(".")[0] if is_image_name(name) else name)
