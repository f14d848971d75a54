"""Telling a damaged file from a whole one. CRC-32 reads gigabytes a second, so every use of a file can afford it."""

import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

from cutline.files import cache_folder, cache_path, locked, remove, remove_partials, writing_cache, written_aside

CHECKSUMS = "checksums.json"

_EDITABLE = ("config.json", "README.md")  # People change these, and a config is checked as it is read.


def crc_of(source: Path | bytes) -> str:
    if isinstance(source, bytes):
        return f"{zlib.crc32(source):08x}"
    crc, block = 0, memoryview(bytearray(1 << 18))
    with source.open("rb", buffering=0) as file:
        while size := file.readinto(block):
            crc = zlib.crc32(block[:size], crc)
    return f"{crc:08x}"


def checksums_of(files: Mapping[str, Path | bytes]) -> bytes:
    """The content of a CHECKSUMS file."""
    checksums = {name: crc_of(files[name]) for name in sorted(files) if name not in _EDITABLE}
    return json.dumps(checksums, indent=2).encode() + b"\n"


def seal(folder: Path) -> None:
    """Record the checksums of the files in and below `folder`."""
    found = [file for file in folder.rglob("*") if file.is_file() and file.name != CHECKSUMS]
    files = {file.relative_to(folder).as_posix(): file for file in found}
    (folder / CHECKSUMS).write_bytes(checksums_of(files))


def damaged_file(folder: Path, *, if_sealed: bool = False) -> Path | None:
    """A file that is missing or is not as it was sealed. That may be CHECKSUMS itself, unless it is optional."""
    file = folder / CHECKSUMS
    try:
        for name, crc in json.loads(file.read_bytes()).items():
            if crc_of(file := folder / name) != crc:
                return file
    except (FileNotFoundError, NotADirectoryError):
        return None if if_sealed and file.name == CHECKSUMS else file
    except (ValueError, AttributeError):
        return file
    return None


def cached(kind: str, key: str, make: Callable[[Path], object]) -> Path:
    """A folder of the cache. If it is absent or damaged, `make` makes it at the path it is given, in one run only."""
    folder = cache_path(kind) / key
    if damaged_file(folder):
        with writing_cache(folder.parent), locked(cache_folder(kind) / f".{key}.lock"):
            if damaged_file(folder):
                remove(folder)
                remove_partials(folder.parent, older_than=24 * 3600)
                with written_aside(folder, alone=True) as aside:
                    make(aside)
                    seal(aside)
    return folder
