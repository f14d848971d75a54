"""Parquet files and xlsx workbooks, which need the `tables` extra."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from cutline.data.tables.columns import EMBEDDED_IMAGE, Row, columns_named
from cutline.data.tables.headers import TOP_ROWS, find_layout
from cutline.errors import CutlineError, require_extra
from cutline.files import cache_folder, sha256_of, written_aside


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

    tables, refusals = {}, []
    with _refusing(path, "an xlsx workbook"), path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        with closing(load_workbook(file, read_only=True, data_only=True)) as workbook:
            sheets = {sheet.title: _filled_rows(sheet) for sheet in workbook.worksheets}
        for title, rows in sheets.items():
            source = f"{path}, sheet {title!r}, row" if len(sheets) > 1 else f"{path}, row"
            top = [(n, ["" if cell is None else str(cell) for cell in cells]) for n, cells in rows[:TOP_ROWS]]
            try:
                tables[title] = source, rows, find_layout({"": top}, source)
            except CutlineError as refusal:
                refusals.append(refusal)
        if not tables:
            raise refusals[0]
    if len(tables) > 1:
        raise CutlineError(f"{path} has captions on the sheets {', '.join(tables)}: put them on one sheet")

    [(source, rows, (_, columns, first_number))] = tables.values()
    width = len(columns.names)
    for number, cells in rows:
        if number >= first_number:
            if any(isinstance(cell, str) and cell.strip() for cell in cells[width:]):
                raise CutlineError(f"{source} {number} has text in a column with no name: name it in a header")
            yield columns.row(cells + (None,) * width, source, number)


def _filled_rows(sheet: Any) -> list[tuple[int, tuple[Any, ...]]]:
    sheet.reset_dimensions()  # Some programs store a wrong size, which would hide rows.
    rows = enumerate(sheet.iter_rows(values_only=True), 1)
    return [(n, tuple(cells)) for n, cells in rows if any(cell is not None and str(cell).strip() for cell in cells)]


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
    except CutlineError:
        raise
    except Exception as error:  # On a damaged file, the libraries raise nearly every kind of exception.
        raise CutlineError(f"cannot read {path} as {kind}: {error}") from error
