"""Results on standard output, or on anything else that cannot be read back."""

import sys
from typing import Self, TextIO

from cutline.batch.formats import Format
from cutline.inference.results import Caption, Failure


class Stream:
    def __init__(self, format: Format, file: TextIO | None = None) -> None:
        self._format = format
        self._file = file
        self._first = True

    def __enter__(self) -> Self:
        self._send(self._format.head)
        return self

    def __exit__(self, *_: object) -> None:
        self._send(self._format.foot)

    def wants(self, path: str) -> bool:
        return True

    def write(self, path: str, result: Caption | Failure) -> None:
        if (raw := self._format.row(path, result, {})) is not None:
            self._send(self._format.frame(raw, self._first))
            self._first = False

    def _send(self, text: str) -> None:
        file = self._file or sys.stdout  # Looked up each time: a progress bar replaces it to print above itself.
        file.write(text)
        if not file.isatty():
            file.flush()
