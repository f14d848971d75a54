"""What every result format can do: write a row, and read back a file that people may have edited."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from cutline.inference.results import Caption, Failure

BOM = "\ufeff"
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")
_CUT_CHARACTER = re.compile("[\udcc2-\udcf4][\udc80-\udcbf]{0,2}\\Z")


class Unreadable(Exception):
    """A file is not in the format, and must be left as it is."""


@dataclass(slots=True)
class Row:
    raw: str  # Exactly as in the file, without the line end.
    path: str | None = None  # None for a note or an empty line.
    caption: str | None = None  # None for an image that failed.
    notes: dict[Any, Any] = field(default_factory=dict)  # Fields that the user added. They outlive a retry.
    doubtful: bool = False  # The file ends inside this row: it is half-written, or an editor left out the line end.


class Format(ABC):
    """A file is `head`, its framed rows, and `foot`. After `read`, new rows follow the habits of the file read."""

    name: ClassVar[str]
    image_list = ""  # Identifies the list that gives the rows' ids their meaning, if there is one.
    head = ""
    foot = ""
    newline = "\n"
    bom = ""

    def __init__(self, top: int = 1) -> None:
        self.top = top

    @abstractmethod
    def row(self, path: str, result: Caption | Failure, notes: dict[Any, Any]) -> str | None:
        """The text for one image, or None if there is none to write."""

    def frame(self, raw: str, first: bool) -> str:
        return raw + self.newline

    def read(self, file: Path) -> Iterator[Row]:
        """The file's rows, less a last one that is certainly half-written."""
        return self._parse(self._lines(file))

    @abstractmethod
    def _parse(self, lines: Iterator[str]) -> Iterator[Row]: ...

    def _lines(self, file: Path) -> Iterator[str]:
        with file.open(encoding="utf-8", errors="surrogateescape", newline="") as lines:
            for number, line in enumerate(lines, 1):
                if number == 1:
                    self.bom = BOM if line.startswith(BOM) else ""
                    self.newline = line[len(line.rstrip("\r\n")) :] or self.newline
                    line = line.removeprefix(BOM)
                if not (line := line.rstrip("\0")):  # A power cut can leave zeros in place of the last rows.
                    return
                if _NOT_UTF8.search(_CUT_CHARACTER.sub("", line)):
                    raise Unreadable(f"line {number} is not UTF-8 text (save the file as UTF-8)")
                yield line
