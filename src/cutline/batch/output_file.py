"""A results file that a later run can continue.

Each row is appended as it comes. Anything else, such as dropping a retried failure, replaces the file whole.
"""

import filecmp
import os
import shutil
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from cutline.batch.disk_dict import DiskDict
from cutline.batch.formats.base import Format, Row, Unreadable
from cutline.batch.ledger import Ledger
from cutline.batch.names import identity
from cutline.batch.origin import Origin, reproduces, sample_of
from cutline.batch.repair import repaired
from cutline.batch.run import CaptionMany
from cutline.console import say
from cutline.data.image_files import is_picture_name
from cutline.errors import CutlineError, UsageError
from cutline.files import locked, naming, stamp_of, written_aside
from cutline.inference.results import Caption, Failure

_START_BYTES = 4096


@contextmanager
def open_output(
    output: Path, format: Format, model: str, caption_many: CaptionMany, overwrite: bool
) -> Iterator["OutputFile"]:
    """Lock `output` and continue it, or with `overwrite` start it again. It is left tidy however the block ends."""
    file = Path(os.path.realpath(output))  # Replacing a link would leave the real file behind.
    _check_writable(output, file)
    refusal = f"another run is writing {output}: wait for it, or choose another --output"
    with locked(file.with_name(f".{file.name}.lock"), refusal):
        destination = OutputFile(file, format, model, caption_many)
        destination.begin(overwrite)
        try:
            yield destination
        finally:
            destination.end()


def _check_writable(output: Path, file: Path) -> None:
    if file.is_dir():
        raise UsageError(f"--output needs a file, but {output} is a folder")
    if not file.parent.is_dir():
        raise CutlineError(f"cannot write {output}: there is no folder {file.parent}")
    if not all(os.access(path, os.W_OK) for path in (file, file.parent) if path.exists()):
        raise CutlineError(f"cannot write {output}: the file or its folder is read-only")
    # Every image format has zero bytes near its start, which finds the images with other names.
    binary = b"\0" in _start_of(file) and Origin.of(file) is None
    if binary or is_picture_name(file):
        raise UsageError(f"--output {output} is an image or other binary file, and is never written over")


def _start_of(file: Path) -> bytes:
    if not file.exists():
        return b""
    with file.open("rb") as content:
        return content.read(_START_BYTES)


class OutputFile:
    def __init__(self, file: Path, format: Format, model: str, caption_many: CaptionMany) -> None:
        self._file = file
        self._format = format
        self._caption_many = caption_many
        self._here = Path.cwd().resolve()
        self._origin = Origin(model, format.name, self._here, format.image_list)
        self._inputs: DiskDict[str, None] = DiskDict()  # The identities of this run's images, in order.
        self._ledger = Ledger([], self._here)
        self._held: list[tuple[str, Failure]] | None = None  # Failures that came while the old file still stands.
        self._empty = True
        self._stamp: tuple[int, ...] | None = None  # The file as we left it.

    def begin(self, overwrite: bool) -> None:
        if self._is_blank():
            self._start_afresh()
        elif overwrite:
            self._held = []  # A run that captions nothing, say for a mistyped path, must not cost the old results.
        else:
            self._origin = self._accepted_origin()
            self._origin.save(self._file)
            self._tidy()

    def end(self) -> None:
        if self._held is None:
            self._tidy()
        else:
            say(f"cutline: nothing was captioned, so {self._file} is unchanged")

    def wants(self, path: str) -> bool:
        key = identity(path)
        if key in self._inputs:
            return False
        self._inputs[key] = None
        return all(row.caption is None for row in self._ledger.rows_of(key))

    def write(self, path: str, result: Caption | Failure) -> None:
        if self._held is not None:
            if isinstance(result, Failure):
                self._held.append((path, result))
                return
            held, self._held = self._held, None
            self._start_afresh()
            for earlier in held:
                self.write(*earlier)

        if self._stamp != self._read_stamp():  # Someone saved the file while we ran.
            self._tidy()
        rows = self._ledger.rows_of(identity(path))
        if any(row.caption is not None for row in rows):
            return
        name = path if self._origin.base == self._here else str(self._here / path)
        if (raw := self._format.row(name, result, rows[-1].notes if rows else {})) is not None:
            self._append(raw)

    def _append(self, raw: str) -> None:
        foot = self._format.foot.encode()
        with naming(self._file), self._file.open("r+b") as file:
            file.seek(-len(foot), os.SEEK_END)
            file.write(self._format.frame(raw, self._empty).encode() + foot)
        self._empty, self._stamp = False, self._read_stamp()

    def _accepted_origin(self) -> Origin:
        """The origin under which the existing file goes on. Refuses a file that this model did not write."""
        known, ours = Origin.of(self._file), self._origin
        if known and known.format != ours.format:
            self._refuse(f"it is in the {known.format} format, not {ours.format}")
        if known and known.image_list != ours.image_list:
            self._refuse("it was not written from the same image list and split")
        if known and all(row.caption is None for row in self._rows()):
            if any(row.path is None and row.raw.strip() and not row.doubtful for row in self._rows()):
                self._refuse("it holds other text, and no captions")
            return replace(ours, base=known.base)
        if known and known.model != ours.model:
            self._refuse("it holds the captions of another model")
        if known and sample_of(self._rows(), known.base):
            return known

        # The file was copied, renamed or moved. Its own captions can still show that it is this model's.
        for base in (self._here, self._file.parent):
            if (sample := sample_of(self._rows(), base)) and reproduces(sample, self._caption_many):
                return replace(ours, base=base)
        return known or self._refuse("nothing shows that this model wrote it")

    def _rows(self) -> Iterator[Row]:
        try:
            if not self._is_blank():
                yield from self._format.read(self._file)
        except Unreadable as error:
            self._refuse(str(error))

    def _refuse(self, reason: str) -> NoReturn:
        raise CutlineError(
            f"cannot continue {self._file}: {reason}. It is unchanged; "
            "choose another --output, or give --overwrite to start it again"
        )

    def _is_blank(self) -> bool:
        """Whether the file is missing, or holds no more than a file without rows does."""
        start = _start_of(self._file)
        rowless = "".join((self._format.head + self._format.foot).split()).encode()
        return len(start) < _START_BYTES and rowless.startswith(b"".join(start.removeprefix(BOM_UTF8).split()))

    def _start_afresh(self) -> None:
        self._replace([])  # First, so that no crash can leave old captions under the new model's name.
        self._origin.save(self._file)

    def _tidy(self) -> None:
        """Read the file as it is now, repair its end, drop the failures that were retried, and restore input order."""
        base = self._origin.base
        self._ledger = Ledger(repaired(self._rows(), self._format, base, self._caption_many), base)
        self._replace(self._ledger.in_order(self._inputs))

    def _replace(self, rows: Iterable[Row]) -> None:
        format, empty = self._format, True
        with written_aside(self._file, durable=True, alone=True) as aside:
            with aside.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
                file.write(format.bom + format.head)
                for row in rows:
                    file.write(format.frame(row.raw, empty))
                    empty = False
                file.write(format.foot)
            if self._file.exists():
                copy = shutil.copystat if filecmp.cmp(aside, self._file, shallow=False) else shutil.copymode
                copy(self._file, aside)
        self._empty, self._stamp = empty, self._read_stamp()

    def _read_stamp(self) -> tuple[int, ...] | None:
        return stamp_of(self._file) if self._file.exists() else None
