"""CSV that can go through a spreadsheet and come back."""

import csv
import io
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from cutline.batch.formats.base import Format, Row, Unreadable
from cutline.batch.names import UNPRINTABLE, printable, quote_name, unquote_name
from cutline.data.spreadsheet import escape_cell, unescape_cell
from cutline.inference.results import Caption, Failure

_DELIMITERS = ",;\t|"


class CsvFormat(Format):
    name = "csv"

    def __init__(self, top: int = 1) -> None:
        super().__init__(top)
        ranks = [_columns_of(rank) for rank in range(1, top + 1)]
        self._ours = ["path", *(column for columns in ranks for column in columns), "error"]
        self._needed = [columns[0] for columns in ranks]
        self._columns = self._ours
        self._delimiter = ","
        self.head = ",".join(self._columns) + self.newline

    def row(self, path: str, result: Caption | Failure, notes: dict[Any, Any]) -> str:
        # CSV's own quoting covers tabs and newlines, so those names reach other programs unchanged.
        plain = not UNPRINTABLE.search(path.replace("\t", "").replace("\n", "")) and not path.startswith('"')
        cells = {"path": escape_cell(path if plain else quote_name(path))}
        if isinstance(result, Failure):
            cells["error"] = escape_cell(printable(result.error))
        else:
            for rank, candidate in enumerate(result.top, 1):
                text, log_prob, cut_off = _columns_of(rank)
                cells[text] = escape_cell(printable(candidate.text))
                cells[log_prob] = f"{candidate.log_prob:.4f}"
                cells[cut_off] = "true" if candidate.cut_off else ""
        names = self._columns + [""] * (max(notes, default=0) + 1 - len(self._columns))
        line = io.StringIO()
        csv.writer(line, delimiter=self._delimiter).writerow(
            notes.get(index, cells.get(name, "")) for index, name in enumerate(names)
        )
        return line.getvalue().removesuffix("\r\n")

    def _parse(self, lines: Iterator[str]) -> Iterator[Row]:
        number = self._read_head(lines)
        taken: list[str] = []  # The lines of the row being read.

        def noting() -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield line

        try:
            for cells in csv.reader(noting(), delimiter=self._delimiter, strict=True):
                yield self._to_row("".join(taken), cells)
                number += len(taken)
                taken.clear()
        except csv.Error as error:
            if "end of data" not in str(error) or not self._is_half_written(taken):
                raise Unreadable(f"line {number + 1} has a stray quotation mark ({error})") from None

    def _is_half_written(self, taken: list[str]) -> bool:
        """Only a path can hold a newline, so any other open quote that spans lines is a slip of the hand."""
        cells = next(csv.reader(taken, delimiter=self._delimiter))
        spanning = [(name, cell) for name, cell in zip_longest(self._columns, cells, fillvalue="") if "\n" in cell]
        return all(name == "path" and self._delimiter not in cell for name, cell in spanning)

    def _read_head(self, lines: Iterator[str]) -> int:
        """Take the lines up to the header, whose delimiter and order of columns new rows follow. Return their count."""
        above = []
        for line in lines:
            above.append(line)
            for delimiter in _DELIMITERS:
                columns = [cell.strip().lower() for cell in next(csv.reader([line[:10_000]], delimiter=delimiter), [])]
                if "path" in columns and "caption" in columns:
                    if missing := [name for name in self._needed if name not in columns]:
                        raise Unreadable(f"it has no column {missing[0]} for --top {self.top}")
                    self._columns, self._delimiter = columns, delimiter
                    self.head = "".join(above).rstrip("\r\n") + self.newline
                    return len(above)
        raise Unreadable("it has no header with the columns path and caption")

    def _to_row(self, text: str, cells: list[str]) -> Row:
        raw = text.rstrip("\r\n")
        named = dict(zip(self._columns, cells, strict=False))
        doubtful = raw == text and len(cells) < len(self._columns)
        if not named.get("path") or len(cells) == 1:
            return Row(raw, doubtful=doubtful)
        caption = unescape_cell(named.get("caption", ""))
        # An emptied caption is an edit like any other, as long as the row can be told from a failure.
        failed = not caption.strip() and bool(named.get("error") or not named.get("log_prob"))
        ours = {index for index, name in enumerate(self._columns) if name in self._ours}
        notes = {index: cell for index, cell in enumerate(cells) if cell and index not in ours}
        return Row(raw, unquote_name(unescape_cell(named["path"])), None if failed else caption, notes, doubtful)


def _columns_of(rank: int) -> tuple[str, str, str]:
    if rank == 1:
        return "caption", "log_prob", "cut_off"
    return f"alternative_{rank}", f"log_prob_{rank}", f"cut_off_{rank}"
