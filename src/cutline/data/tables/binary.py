"""Parquet files and xlsx workbooks, which need the `tables` extra."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from cutline.data.tables.columns import EMBEDDED_IMAGE, Row, columns_named
from cutline.data.tables.headers import TOP_ROWS, Layout, find_layout
from cutline.data.tables.sources import MAX_DOCUMENT_BYTES
from cutline.errors import CutlineError, require_extra
from cutline.files import cache_folder, sha256_of, written_aside

_SHEET_ROWS = 2**20


def parquet_rows(path: Path) -> Iterator[Row]:
    require_extra("tables", "Reading Parquet", "pyarrow")
    from pyarrow import parquet

    source = f"{path}, row"
    with _refusing(path, "a Parquet file"), parquet.ParquetFile(path) as file:
        entries = (entry for batch in file.iter_batches(batch_size=256) for entry in batch.to_pylist())
        for number, entry in enumerate(entries, 1):
            if isinstance(image := entry.get("image"), dict):  # As Hugging Face stores an image.
                image = entry["image"] = image.get("bytes") or image.get("path")
            if isinstance(image, bytes):
                entry[EMBEDDED_IMAGE] = str(_unpacked(image))
            cells = list(entry.values())
            columns = columns_named(tuple(entry)).settled_by(cells)
            columns.require_captions(str(path))
            if any(cell not in (None, "") for cell in cells):
                yield columns.row(cells, source, number)


def workbook_rows(path: Path) -> Iterator[Row]:
    """The rows of the one sheet that holds captions."""
    require_extra("tables", "Reading xlsx", "openpyxl")
    from openpyxl import load_workbook

    with _refusing(path, "an xlsx workbook"), path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        if sum(part.file_size for part in ZipFile(file).infolist()) > MAX_DOCUMENT_BYTES:
            raise CutlineError(f"{path} is over the limit of 2 GB for an unzipped workbook: save it as CSV")
        with closing(load_workbook(file, read_only=True, data_only=True)) as workbook:
            return iter(list(_sheet_rows(*_caption_sheet(workbook.worksheets, path))))


def _caption_sheet(sheets: list[Any], path: Path) -> tuple[Any, str, Layout]:
    tables, refusals = {}, []
    for sheet in sheets:
        source = f"{path}, sheet {sheet.title!r}, row" if len(sheets) > 1 else f"{path}, row"
        rows = islice(_filled_rows(sheet), TOP_ROWS)
        top = [(n, ["" if cell is None else str(cell) for cell in cells]) for n, cells in rows]
        try:
            tables[sheet.title] = sheet, source, find_layout({"": top}, source)
        except CutlineError as refusal:
            refusals.append(refusal)
    if not tables:
        raise refusals[0]
    if len(tables) > 1:
        raise CutlineError(f"{path} has captions on the sheets {', '.join(tables)}: put them on one sheet")
    return tables.popitem()[1]


def _sheet_rows(sheet: Any, source: str, layout: Layout) -> Iterator[Row]:
    width = len(layout.columns.names)
    for number, cells in _filled_rows(sheet):
        if number >= layout.first_number:
            if any(isinstance(cell, str) and cell.strip() for cell in filter(None, cells[width:])):
                raise CutlineError(f"{source} {number} has text in a column with no name: name it in a header")
            yield layout.columns.row(cells[:width] + (None,) * width, source, number)


def _filled_rows(sheet: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """One at a time, since a formatted cell in the last column makes a row 16,384 cells long."""
    sheet.reset_dimensions()  # Some programs store a wrong size, which would hide rows.
    for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > _SHEET_ROWS:  # openpyxl would count its way to any number that a damaged row has.
            raise ValueError(f"it has a row beyond the {_SHEET_ROWS:,} of a sheet")
        if any(cell is not None and str(cell).strip() for cell in cells):
            yield number, tuple(cells)


def _unpacked(image: bytes) -> Path:
    """A file in the cache that holds these bytes."""
    target = cache_folder("table-images") / sha256_of(image)
    if not target.exists():
        with written_aside(target) as aside:
            aside.write_bytes(image)
    return target


@contextmanager
def _refusing(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (CutlineError, MemoryError):
        raise
    except Exception as error:  # On a damaged file, the libraries raise nearly every kind of exception.
        raise CutlineError(f"cannot read {path} as {kind}: {error}") from error
