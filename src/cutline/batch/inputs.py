"""From the arguments of `cutline caption` to a stream of image paths."""

import io
import os
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from cutline.batch.names import quote_name
from cutline.data.image_files import find_images
from cutline.errors import CutlineError

_LONGEST_LINE = 1 << 16


def read_list(stream: BinaryIO, null_separated: bool = False) -> Iterator[str]:
    """The paths in `stream`, each as soon as it arrives. Bytes that are not UTF-8 still name their file."""
    if null_separated:
        rest = b""
        while chunk := getattr(stream, "read1", stream.read)(_LONGEST_LINE):
            *names, rest = (rest + chunk).split(b"\0")
            yield from (os.fsdecode(name) for name in names if name)
        if rest:
            yield os.fsdecode(rest)
        return

    text = io.TextIOWrapper(stream, encoding=sys.getfilesystemencoding(), errors="surrogateescape")
    try:
        while line := text.readline(_LONGEST_LINE):
            if "\0" in line:
                raise CutlineError("standard input needs UTF-8 text with one path a line; for find -print0 add --null")
            path = line.removeprefix(os.fsdecode(BOM_UTF8)).removesuffix("\n")
            if path.strip():
                yield path if os.path.lexists(path) else path.strip()
    finally:
        text.detach()  # Or it would close the stream.


def expand_folders(paths: Iterable[str], say: Callable[[str], None]) -> Iterator[str]:
    """Replace each folder by its images. Any other path passes as given, so that a mistyped one gets its error."""
    for path in paths:
        if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for some mistakes, and takes "" for ".")
            yield path
            continue
        image = None
        for image in find_images(path):
            yield str(image)
        if image is None:
            say(f"cutline: {quote_name(path)}: this folder holds no images")
