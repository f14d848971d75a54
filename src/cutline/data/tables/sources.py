"""Opening an annotation file, plain or gzipped, and telling what kind it is."""

import codecs
import gzip
import json
import mmap
import re
import shutil
import tempfile
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from itertools import islice
from pathlib import Path
from typing import IO

from cutline.errors import CutlineError

MAX_LINE_CHARACTERS = 10_000_000
MAX_DOCUMENT_BYTES = 2 * 1024**3  # For JSON and xlsx, unzipped. Karpathy's file for all of COCO has 0.14 GB.

_JSON_START = re.compile(r'\{\s*(?:["\'}]|$)|\[\s*(?:[{\["\]]|$)')


class Kind(Enum):
    PARQUET = auto()
    WORKBOOK = auto()
    JSON = auto()
    JSONL = auto()
    TEXT = auto()


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Open UTF-8 text with its line ends untouched. A failure while reading names the file, cause and remedy."""
    opener = gzip.open if is_zipped(path) else open
    with _explaining(path), opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        yield file


def mapped_text(path: Path) -> memoryview:
    """The bytes of UTF-8 text that is not empty. They stay on disk, so the size does not matter."""
    with _explaining(path), _unzipped(path) if is_zipped(path) else path.open("rb") as file:
        text = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return text[3:] if text[:3] == codecs.BOM_UTF8 else text


@contextmanager
def _unzipped(path: Path) -> Iterator[IO[bytes]]:
    with gzip.open(path) as zipped, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(zipped, copy)
        copy.flush()
        yield copy


def text_exceeds(path: Path, size: int) -> bool:
    """Whether a file has more than `size` bytes once unzipped. None of them is kept."""
    if not is_zipped(path):
        return path.stat().st_size > size
    with _explaining(path), gzip.open(path) as file:
        return any(file.tell() > size for _ in iter(lambda: file.read(2**16), b""))


@contextmanager
def fitting_memory(source: object) -> Iterator[None]:
    """Name the data if reading it uses up the memory."""
    try:
        yield
    except MemoryError as error:
        traceback.clear_frames(error.__traceback__)  # They hold what was read, and the message needs room.
        raise CutlineError(f"not enough memory to read {source}: use a part of it, or more memory") from error


def is_zipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise CutlineError(f'{path} is not UTF-8 text: save it as UTF-8 (in a spreadsheet, "CSV UTF-8")') from error
    except (OSError, EOFError, zlib.error) as error:
        raise _unreadable(path, error) from error


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number and its line end."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise CutlineError(f"{path}, line {number} is over the limit of {MAX_LINE_CHARACTERS:,} characters")
            yield number, line


def kind_of(path: Path) -> Kind:
    try:
        if path.exists() and not path.is_file():  # A pipe could be read only once, or never end.
            raise CutlineError(f"{path} is not a regular file: give the path of a saved file")
        with path.open("rb") as raw:
            signature = raw.read(4)
    except OSError as error:
        raise _unreadable(path, error) from error
    if signature == b"PAR1":
        return Kind.PARQUET
    if signature == b"PK\x03\x04":
        return Kind.WORKBOOK
    if signature == b"\xd0\xcf\x11\xe0":
        raise CutlineError(f"{path} is an old or password-protected Office file: save it as plain xlsx or CSV")

    with open_text(path) as file:
        lines = (line.strip() for line in iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""))
        # Looking past a comment or a code fence lets the JSON parser name it as the fault.
        content = (line for line in lines if line and not line.startswith(("```", "// ", "# ")))
        first, second = [*islice(content, 2), "", ""][:2]
    if not first:
        raise CutlineError(f"{path} is empty")
    if not _JSON_START.match(first):
        return Kind.TEXT
    if first.startswith("{") and second.startswith("{") and not first.endswith("["):
        return Kind.JSONL
    if first.startswith("{") and second and len(first) < MAX_LINE_CHARACTERS:
        with suppress(ValueError, RecursionError):
            json.loads(first)
            return Kind.JSONL
    return Kind.JSON


def _unreadable(path: Path, error: Exception) -> CutlineError:
    return CutlineError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}")
