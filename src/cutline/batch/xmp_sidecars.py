"""`photo.jpg.xmp` beside `photo.jpg`, or the `photo.xmp` that a photo manager has already put there."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from cutline.batch.disk_dict import DiskDict
from cutline.batch.names import identity, quote_name
from cutline.batch.sidecars import clear_leftovers, failing_alone, may_have_sidecar, require_image_name
from cutline.batch.xmp import EMPTY_PACKET, unwritten, with_caption
from cutline.data.image_files import is_picture_name
from cutline.errors import ImageError
from cutline.files import written_aside
from cutline.inference.results import Caption, Failure

_SUFFIXES = (".xmp", ".XMP")


class XmpSidecars:
    def __init__(self, overwrite: bool) -> None:
        self._overwrite = overwrite
        self._owners: DiskDict[str, str] = DiskDict()  # The image that has each sidecar, by the sidecar's identity.
        self._pictures_by_stem = lru_cache(maxsize=16)(_pictures_by_stem)
        self._clear_leftovers = lru_cache(maxsize=16)(clear_leftovers)

    def wants(self, path: str) -> bool:
        if not may_have_sidecar(path):
            return True  # Loading it will most likely fail, and give the reason.
        sidecar = self._sidecar(path)
        self._clear_leftovers(sidecar.parent)
        key = identity(os.path.realpath(sidecar))
        if (owner := self._owners.get(key)) is not None:
            if identity(owner) != identity(path):
                raise ImageError(path, f"would share {sidecar.name} with {quote_name(owner)}: give each its own")
            return False
        self._owners[key] = path
        with _reporting(path, sidecar):
            return bool(unwritten(_read(sidecar))) or self._overwrite

    def write(self, path: str, result: Caption | Failure) -> None:
        if isinstance(result, Failure):
            return
        require_image_name(path)
        sidecar = self._sidecar(path)
        with _reporting(path, sidecar):
            old = _read(sidecar)  # Once more, since a photo manager may have saved it meanwhile.
            if (new := with_caption(old, result.text, self._overwrite)) != old:
                _replace(Path(os.path.realpath(sidecar)), new)

    def _sidecar(self, path: str) -> Path:
        image = Path(path)
        own = [image.with_name(image.name + suffix) for suffix in _SUFFIXES]
        sidecar = next(filter(os.path.lexists, [*own, *map(image.with_suffix, _SUFFIXES)]), own[0])
        if sidecar in own:
            return sidecar
        if may_have_sidecar(str(image.with_name(image.stem))):  # For a.jpg.png, a.jpg.xmp is that of a.jpg.
            return own[0]
        # A new sidecar would hide this one from photo managers, with its ratings and edits, so none is made.
        namesakes = self._pictures_by_stem(image.parent).get(image.stem.casefold(), [])
        if rivals := [name for name in namesakes if identity(image.with_name(name)) != identity(image)]:
            names = " and ".join(map(quote_name, rivals))
            raise ImageError(path, f"would share {sidecar.name} with {names}: copy it to {own[0].name}")
        return sidecar


def _pictures_by_stem(folder: Path) -> dict[str, list[str]]:
    """Inputs or not, and camera raw too: `photo.xmp` is most often that of a raw file."""
    pictures = defaultdict(list)
    for file in sorted(folder.iterdir()):
        if is_picture_name(file):
            pictures[file.stem.casefold()].append(file.name)
    return pictures


@contextmanager
def _reporting(path: str, sidecar: Path) -> Iterator[None]:
    try:
        with failing_alone(path, f"update {sidecar.name}"):
            yield
    except ValueError as error:
        raise ImageError(path, f"{sidecar.name} cannot be read as XMP, and is unchanged: {error}") from error


def _read(sidecar: Path) -> bytes:
    if not os.path.lexists(sidecar):
        return EMPTY_PACKET
    if not sidecar.is_file():
        raise ValueError("it is not a regular file")
    return sidecar.read_bytes()


def _replace(file: Path, packet: bytes) -> None:
    if file.exists() and not os.access(file, os.W_OK):
        raise PermissionError("it is read-only")
    with written_aside(file, durable=True) as aside:
        aside.write_bytes(packet)
        if file.exists():
            shutil.copymode(file, aside)
