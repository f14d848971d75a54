"""Where caches live, and writing files so that they appear whole or not at all."""

import io
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def cache_folder(name: str) -> Path:
    """A folder of cutline's cache, created on demand. CUTLINE_CACHE moves the whole cache."""
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("CUTLINE_CACHE") or user_cache_path("cutline")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def sha256_of(source: Path | bytes) -> str:
    import hashlib  # Only when needed: it loads OpenSSL, a twentieth of all the memory that scoring takes.

    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def key_of(*parts: object) -> str:
    """A short name for everything that decides a cached thing's content. The parts need a stable repr."""
    return sha256_of(repr(parts).encode(errors="backslashreplace"))[:24]


@contextmanager
def written_aside(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or make a folder at. It becomes `target` only if the block succeeds."""
    aside = target.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    try:
        yield aside
        # Two runs may fill one cache folder at once. Both made the same thing, so the first one stands.
        if not (aside.is_dir() and target.is_dir()):
            aside.replace(target)
    finally:
        _remove(aside)


def remove_partials(folder: Path, older_than: float) -> None:
    """Clear away what killed runs were writing. In a shared folder, spare what is under `older_than` seconds old."""
    for path in folder.glob(".*.partial"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime >= older_than:
                _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
