"""Tables of images and captions, as people save them: CSV, TSV, JSON, JSONL, Parquet and xlsx."""

from collections.abc import Iterator
from pathlib import Path

from cutline.data.tables.binary import parquet_rows, workbook_rows
from cutline.data.tables.columns import Row
from cutline.data.tables.delimited import delimited_rows
from cutline.data.tables.objects import document_rows, jsonl_rows, read_json
from cutline.data.tables.sources import Kind, kind_of

__all__ = ["Row", "read_table"]


def read_table(path: Path) -> Iterator[Row]:
    """The rows of a table in file order, without title, header and blank rows. The content gives the format.

    A JSON table is a list of objects, or one object that maps each image to its captions.
    """
    match kind_of(path):
        case Kind.PARQUET:
            return parquet_rows(path)
        case Kind.WORKBOOK:
            return workbook_rows(path)
        case Kind.JSONL:
            return jsonl_rows(path)
        case Kind.JSON:
            return document_rows(read_json(path), path)
        case Kind.TEXT:
            return delimited_rows(path)
