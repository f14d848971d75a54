"""`photo.txt` beside `photo.jpg`. A hidden file in each folder records the image and the model of every sidecar."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cutline.batch.disk_dict import DiskDict
from cutline.batch.names import identity, printable, quote_name
from cutline.data.image_files import is_image_name
from cutline.errors import CutlineError, ImageError
from cutline.files import NO_SPACE, partial_beside, remove_partials, written_aside
from cutline.inference.results import Caption, Failure

_RECORD = ".cutline-sidecars"


class Sidecars:
    """Looks at all of `paths` first, so that clashes and other models' captions are known before any writing."""

    def __init__(self, paths: Iterable[str], model: str, overwrite: bool, output: Path | None = None) -> None:
        self._model = model
        self._overwrite = overwrite
        self._output = output and identity(os.path.realpath(output))
        self._paths: DiskDict[int, str] = DiskDict()
        # These three go by a sidecar's identity.
        self._claimants: DiskDict[str, dict[str, str]] = DiskDict()  # The inputs that would write it, by identity.
        self._recorded: DiskDict[str, tuple[str, str]] = DiskDict()  # The image's name and the model.
        self._taken: DiskDict[str, None] = DiskDict()

        folders: DiskDict[str, None] = DiskDict()
        for index, path in enumerate(paths):
            self._paths[index] = path
            if may_have_sidecar(path):
                key = _key(Path(path))
                self._claimants[key] = {identity(path): path} | self._claimants.get(key, {})
                if (folder := os.path.realpath(Path(path).parent)) not in folders:
                    folders[folder] = None
                    self._read_record(Path(path).parent)
                    clear_leftovers(Path(path).parent)

    def paths(self) -> Iterator[str]:
        """The paths given, once more."""
        return iter(self._paths.values())

    def wants(self, path: str) -> bool:
        if not may_have_sidecar(path):
            return True  # Loading it will most likely fail, and give the reason.
        image = Path(path)
        sidecar, key, own = _sidecar(image), _key(image), identity(image)
        rivals = [other for other_identity, other in self._claimants.get(key, {}).items() if other_identity != own]
        if not rivals and not self._overwrite and key in self._recorded:
            owner = image.with_name(self._recorded[key][0])
            rivals = [str(owner)] if identity(owner) != own and owner.exists() else []
        if rivals:
            names = " and ".join(map(quote_name, rivals))
            raise ImageError(path, f"would share {sidecar.name} with {names}: rename one of them")
        if key == self._output:
            raise ImageError(path, f"its sidecar {sidecar.name} is the --output file")
        if key in self._taken:
            return False
        self._taken[key] = None
        return self._overwrite or not sidecar.is_file()

    def write(self, path: str, result: Caption | Failure) -> None:
        if isinstance(result, Failure):
            return
        require_image_name(path)
        image = Path(path)
        sidecar = _sidecar(image)
        if not self._overwrite and sidecar.is_file():  # It appeared while we ran.
            return
        # An empty sidecar, as a power cut can leave, would pass for an edit.
        with failing_alone(path, f"write {sidecar.name}"), written_aside(sidecar, durable=True) as aside:
            aside.write_bytes(f"{printable(result.text)}\n".encode())
            if self._recorded.get(_key(image)) != (image.name, self._model):
                # So that no crash leaves an old caption under the new record.
                with _removed_on_success(sidecar), image.with_name(_RECORD).open("a", encoding="utf-8") as record:
                    # The line end goes first, which also closes a line that a crash left open.
                    record.write(f"\n{json.dumps([image.name, self._model])}")

    def _read_record(self, folder: Path) -> None:
        latest: DiskDict[str, tuple[str, str]] = DiskDict()
        with suppress(FileNotFoundError), (folder / _RECORD).open("rb") as record:
            for line in record:
                with suppress(ValueError, TypeError):
                    name, model = json.loads(line)
                    latest[_key(folder / name)] = name, model
        for key, (name, model) in latest.items():
            if (sidecar := _sidecar(folder / name)).is_file():
                self._recorded[key] = name, model
                if model != self._model and not self._overwrite and (folder / name).exists():
                    raise CutlineError(
                        f"{quote_name(str(sidecar))} holds the caption of another model: "
                        "use that model for its folder, or give --overwrite to replace the sidecars"
                    )


@contextmanager
def _removed_on_success(file: Path) -> Iterator[None]:
    """`file` is out of sight during the block, and comes back if the block fails."""
    hidden = file.rename(partial_beside(file)) if file.is_file() else None
    try:
        yield
    except BaseException:
        if hidden:
            hidden.rename(file)
        raise
    if hidden:
        hidden.unlink(missing_ok=True)


@contextmanager
def failing_alone(path: str, action: str) -> Iterator[None]:
    """A sidecar that cannot be written fails its image. A full disk would fail them all, so it ends the run."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_SPACE:
            raise
        raise ImageError(path, f"cannot {action}: {error.strerror or error}") from error


def clear_leftovers(folder: Path) -> None:
    remove_partials(folder, older_than=60)  # A sidecar is written in a moment, but another run may be at it.


def may_have_sidecar(path: str) -> bool:
    """Only an image can clash: not camera raw beside its JPEG, nor the sidecar itself when `photos/*` names both."""
    return is_image_name(path) and os.path.isfile(path)  # noqa: PTH113


def require_image_name(path: str) -> None:
    if not is_image_name(path):
        raise ImageError(path, "a sidecar needs an image whose name ends in an image extension")


def _sidecar(image: Path) -> Path:
    return image.with_suffix(".txt")


def _key(image: Path) -> str:
    return identity(image, _sidecar(image).name)
