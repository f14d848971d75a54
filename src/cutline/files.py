"""Where cutline's files go, what they are called, and writing them whole and by one run at a time."""

import errno
import io
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cutline.errors import CutlineError

NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_PARTIALS = f".{'[0-9a-f]' * 12}.partial"  # Other programs end names in .partial too.


def cache_path(name: str) -> Path:
    """A folder of cutline's cache. CUTLINE_CACHE moves the whole cache."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("CUTLINE_CACHE") or user_cache_path("cutline")) / name


def cache_folder(name: str) -> Path:
    """The same, created on demand."""
    folder = cache_path(name)
    with writing_cache(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def writing_cache(folder: Path) -> Iterator[None]:
    """The user never named this folder, so a failure to write in it says what it is, and how to move it."""
    try:
        yield
    except OSError as error:
        place = Path(error.filename or folder)
        if not (place.is_relative_to(folder) or folder.is_relative_to(place)):
            raise
        raise CutlineError(
            f"cannot write to the cache in {folder} ({error.strerror or error}); "
            "set CUTLINE_CACHE to a folder that can be written and has space"
        ) from error


def from_home(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises on `~nobody-here`)


def sha256_of(source: Path | bytes) -> str:
    import hashlib  # Only when needed: it loads OpenSSL, a twentieth of all the memory that scoring takes.

    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def key_of(*parts: object) -> str:
    """A short name for everything that decides a cached thing's content. The parts need a stable repr."""
    return sha256_of(repr(parts).encode(errors="backslashreplace"))[:24]


def stamp_of(file: Path) -> tuple[int, int, int]:
    """It changes when the file is written or replaced."""
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def locked(lock: Path, refusal: str | None = None) -> Iterator[None]:
    """Wait for the run that holds `lock`, or with a `refusal` fail at once."""
    from filelock import FileLock, Timeout  # Slow to import.

    try:
        held = FileLock(lock).acquire(blocking=refusal is None)
    except Timeout:
        raise CutlineError(refusal) from None
    with held:
        yield


@contextmanager
def written_aside(target: Path, *, durable: bool = False, alone: bool = False) -> Iterator[Path]:
    """Yield a path to write a file or make a folder at. It becomes `target` only if the block succeeds.

    `durable` is for what has to outlast a power cut. `alone` says that a lock keeps other runs from `target`, so
    that what a killed run left of it can go at once.
    """
    aside = partial_beside(target, key_of(target.name) if alone else None)
    with naming(target, aside):
        try:
            remove(aside)
            yield aside
            if durable:
                sync(aside)
            # Two runs may fill one cache folder at once. Both made the same thing, so the first one stands.
            if not (aside.is_dir() and target.is_dir()):
                aside.replace(target)
        finally:
            remove(aside)


def partial_beside(target: Path, key: str | None = None) -> Path:
    return target.with_name(f".{(key or uuid.uuid4().hex)[:12]}.partial")


@contextmanager
def naming(target: Path, aside: Path | None = None) -> Iterator[None]:
    """A failed write names no file, or one that the user has never seen. Make it name `target`."""
    try:
        yield
    except OSError as error:
        hidden = aside and error.filename and Path(error.filename).is_relative_to(aside)
        if hidden or error.errno is None or error.errno in NO_SPACE:  # numpy's short writes have no number.
            raise OSError(error.errno, error.strerror or str(error), str(target)) from error
        raise


def sync(path: Path) -> None:
    """Without this, a power cut can keep a rename and lose the content."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("r+b") as opened:
            os.fsync(opened.fileno())


def remove_partials(folder: Path, older_than: float = 3600) -> None:
    """Clear away what killed runs were writing. In a shared folder, spare what is under `older_than` seconds old."""
    for path in folder.glob(_PARTIALS):
        with suppress(OSError):  # Another run got there first, or it is another user's.
            if time.time() - path.stat().st_mtime >= older_than:
                remove(path)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():  # On a read-only disk, unlinking fails even for a missing file.
        path.unlink()
