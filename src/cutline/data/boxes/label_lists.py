"""Reading a list of class or attribute names."""

from pathlib import Path
from typing import Any

from cutline.data.boxes.labels import require_distinct
from cutline.data.tables.delimited import SEPARATORS
from cutline.data.tables.objects import once_each, read_json
from cutline.data.tables.sources import Kind, kind_of, numbered_lines
from cutline.errors import CutlineError

_ID_DIGITS = 100  # Python refuses to read a number of thousands.
_FORMS = "give one name on each line, a JSON list of names, or a JSON map between names and whole numbers"


def read_label_list(path: Path, *, attributes: bool = False) -> tuple[str, ...]:
    """Names in the order of their ids. VinVL's file holds two lists, and `attributes` picks its second."""
    kind = kind_of(path)
    if kind is Kind.TEXT:
        names = [line.strip(SEPARATORS + ' "\r\n') for _, line in numbered_lines(path)]
        while names and not names[-1]:
            names.pop()
    else:
        names = _json_names(path, "attribute" if attributes else "label") if kind is Kind.JSON else []
    if not names or not all(isinstance(name, str) for name in names):
        raise CutlineError(f"{path} is not a list of labels: {_FORMS}")
    require_distinct(names, f"{path}, {'line' if kind is Kind.TEXT else 'entry'}")
    return tuple(name.strip() for name in names)


def _json_names(path: Path, kind: str) -> list[Any]:
    if isinstance(document := read_json(path, distinct_keys=True), dict):
        document = document.get(f"{kind}_to_idx", document.get(f"idx_to_{kind}", document))
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    for pairs in ([(number, name) for name, number in document.items()], document.items()):
        if all(str(number).isdecimal() and len(str(number)) <= _ID_DIGITS for number, _ in pairs):
            by_id = once_each(path, [(int(number), name) for number, name in pairs])
            return [by_id[number] for number in sorted(by_id)]
    return []
