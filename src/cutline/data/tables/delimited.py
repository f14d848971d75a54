"""CSV, TSV and their like, with the separator found from the header."""

import ast
import csv
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, tee
from pathlib import Path

from cutline.data.spreadsheet import unescape_cell
from cutline.data.tables.columns import Columns, Row, names_image_file
from cutline.data.tables.headers import MAX_COLUMNS, TOP_ROWS, find_layout
from cutline.data.tables.sources import numbered_lines
from cutline.errors import CutlineError

SEPARATORS = "\t,;|"

_LIST = re.compile(r"""\[\s*["'].*["']\s*\]""", re.DOTALL)
_COMMALESS_ITEMS = re.compile(r"""["']\s+["']""")
_NUMBER_AND_CAPTION = re.compile(r"(\d+)\s++(.+)")


def delimited_rows(path: Path) -> Iterator[Row]:
    source = f"{path}, line"
    filled = ((number, line) for number, line in numbered_lines(path) if line.strip(SEPARATORS + ' "\r\n'))
    top = list(islice(filled, TOP_ROWS))
    readings = {mark: [(n, line_cells(line, mark)[: MAX_COLUMNS + 1]) for n, line in top] for mark in SEPARATORS}
    separator, columns, first_number = find_layout(readings, source)

    header = list(columns.names)
    for number, line, cells in _parse(islice(numbered_lines(path), first_number - 1, None), separator, source):
        while cells and not cells[-1].strip():
            cells.pop()
        if not cells or cells == header:  # Files joined end to end repeat their header.
            continue
        if len(cells) <= len(header) and _caption_spills(cells, line, separator, columns):
            raise CutlineError(
                f"{source} {number}: the caption seems to run on into the next column: put it in quotes, "
                f"or remove the space after the {separator!r} that ends it"
            )
        if len(cells) != len(header):
            cells = _fitted(cells, line, separator, columns, f"{source} {number}")
        values: list[object] = list(map(unescape_cell, cells))
        for index in columns.captions:
            if cells[index].startswith("["):
                values[index] = _listed_captions(cells[index], f"{source} {number}")
        yield columns.row(values, source, number)


def line_cells(line: str, separator: str) -> list[str]:
    """The cells of one line. Quotes that do not enclose a whole cell are text, as in `"Stop" sign`."""
    if '"' in line:
        with suppress(csv.Error):
            return next(csv.reader([line.rstrip()], delimiter=separator, skipinitialspace=True, strict=True))
    return [cell.lstrip(" ") for cell in line.rstrip("\r\n").split(separator)]


def _parse(lines: Iterator[tuple[int, str]], separator: str, source: str) -> Iterator[tuple[int, str, list[str]]]:
    """The number, first line and cells of each row."""
    searched_to = 0  # Lines above this one were read in a vain search for a closing quote. Another would be as vain.
    while entry := next(lines, None):
        number, line = entry
        if len(line) > csv.field_size_limit() and '"' in line:
            _refuse_long_cell(line, separator, f"{source} {number}")
        if line.count('"') % 2 and number >= searched_to:  # A quoted cell that holds a line break, or a stray quote.
            lines, ahead = tee(lines)
            texts = chain([line], (text for _, text in ahead))
            reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True)
            cells = None
            with suppress(csv.Error):
                cells = next(reader)
            further_lines = reader.line_num - 1
            del reader, texts, ahead  # Or the look-ahead would hold on to the rest of the file.
            if cells is not None and not any(_holds_a_row(cell, separator) for cell in cells):
                for _ in range(further_lines):
                    next(lines)
                yield number, line, cells
                continue
            if separator in ",;":  # Tab and pipe files often have no quoting at all.
                raise CutlineError(f'{source} {number}: a quote (") is never closed: close it or remove it')
            searched_to = number + further_lines
        yield number, line, line_cells(line, separator)


def _refuse_long_cell(line: str, separator: str, origin: str) -> None:
    """The csv module gives up on such a cell, and the row's quotes would then pass for text."""
    try:
        next(csv.reader([line.rstrip()], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise CutlineError(
            f"{origin} has a cell over the limit of {csv.field_size_limit():,} characters for a row with quotes: "
            "delete that column, or save the table as JSONL"
        ) from error


def _holds_a_row(cell: str, separator: str) -> bool:
    """Whether two stray quotes have made one cell of several rows."""
    later_lines = [line.split(separator) for line in cell.splitlines()[1:] if separator in line]
    return any(names_image_file(cells[0]) or names_image_file(cells[-1]) for cells in later_lines)


def _caption_spills(cells: list[str], line: str, separator: str, columns: Columns) -> bool:
    """Whether the row's only spaced separator follows the caption, as in `a.jpg,A dog, running`."""
    start = columns.captions[0]
    if separator not in ",;" or start == 0 or len(cells) <= start + 1 or columns.roles.get("split") == start + 1:
        return False
    pieces = line.split(separator)
    if len(columns.captions) > 1 and len(pieces) == len(columns.names):
        return False
    unquoted = len(pieces) > start + 1 and pieces[start] == cells[start]  # And with no space before it.
    return unquoted and pieces[start + 1].startswith(" ") and bool(cells[start + 1].strip())


def _fitted(cells: list[str], line: str, separator: str, columns: Columns, origin: str) -> list[str]:
    """One cell for each column, from a row with more or fewer."""
    width, start = len(columns.names), columns.captions[0]
    if len(cells) < width:
        # The Flickr30k table on Kaggle has one row with no separator after the caption's number.
        if columns.roles.get("caption_number") == len(cells) - 1 and (both := _NUMBER_AND_CAPTION.fullmatch(cells[-1])):
            cells[-1:] = both.groups()
        if len(cells) <= start and separator not in line and not names_image_file(cells[0]):
            raise CutlineError(f"{origin} has no {separator!r}: put a caption that runs over several lines in quotes")
        return cells + [""] * (width - len(cells))

    # In prose a comma has a space after it, or digits on both sides. Separators between columns do not.
    pieces = line.rstrip("\r\n").split(separator)[: len(cells)]
    end = start + len(cells) - width + 1
    caption = separator.join(pieces[start:end])
    unquoted = [piece.lstrip(" ") for piece in pieces] == cells
    in_prose = separator in ",;" and not re.search(rf"(?<!\d){separator}\S|{separator}(?!\s|\d{{3}})", caption)
    spills_later = any(piece.startswith(" ") for piece in pieces[end:])
    if len(columns.captions) == 1 and unquoted and in_prose and not spills_later:
        return [*cells[:start], caption.lstrip(" "), *cells[end:]]
    raise CutlineError(
        f"{origin} has {len(cells)} cells for {width} columns: put quotes around a caption that holds "
        f"{separator!r}, or give every column a name in a header (caption_1, caption_2 for several captions)"
    )


def _listed_captions(cell: str, origin: str) -> object:
    """pandas saves a list of captions in one cell, as JSON or as Python spells it."""
    if not _LIST.fullmatch(cell.strip()):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    if not _COMMALESS_ITEMS.search(cell):  # Python would join these into one caption.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(cell)
    raise CutlineError(f'{origin}: cannot read this list of captions: write it as ["one", "two"]')
