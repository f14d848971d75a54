"""Open Images: a CSV of boxes, with the class descriptions beside it."""

import re
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from cutline.data.annotations.locations import Folder
from cutline.data.boxes.collecting import Collector, Picture, Reading
from cutline.data.image_files import is_image_name
from cutline.data.tables.columns import plain_name
from cutline.data.tables.delimited import SEPARATORS, line_cells
from cutline.data.tables.headers import TOP_ROWS
from cutline.data.tables.sources import numbered_lines
from cutline.errors import CutlineError

_COLUMNS = ("imageid", "labelname", "xmin", "ymin", "xmax", "ymax")
_DESCRIPTIONS = re.compile(r"[^.]*class(es|.?descriptions?[^.]*)\.[ct]sv(\.gz)?", re.IGNORECASE)
_IS_GROUP = {"1": True, "1.0": True, "true": True} | dict.fromkeys(["0", "0.0", "false", "-1", "-1.0", ""], False)


class Header(NamedTuple):
    number: int
    separator: str
    names: list[str]


def find_header(path: Path) -> Header | None:
    for number, line in islice(numbered_lines(path), TOP_ROWS):
        for separator in SEPARATORS:
            names = [plain_name(cell) for cell in line_cells(line[:10_000], separator)]
            if set(_COLUMNS) <= set(names):
                return Header(number, separator, names)
    return None


def read_open_images(path: Path, header: Header, reading: Reading) -> Collector:
    collector, names = Collector(path, reading), _class_names(path)
    pick = itemgetter(*map(header.names.index, _COLUMNS))
    group = header.names.index("isgroupof") if "isgroupof" in header.names else None
    owners: dict[str, int] = {}
    for number, line in islice(numbered_lines(path), header.number, None):
        cells = line_cells(line, header.separator)
        try:
            key, label, left, top, right, bottom = pick(cells)
            if header.separator != ",":  # These are fractions, so a comma can only be a decimal one.
                left, top, right, bottom = (side.replace(",", ".") for side in (left, top, right, bottom))
            corners = float(left), float(top), float(right), float(bottom)
            if (name := names.get(label.strip())) is None:
                raise ValueError(f"the class descriptions do not name {label!r}")
            if (crowd := False if group is None else _IS_GROUP.get(cells[group].strip().lower())) is None:
                raise ValueError("IsGroupOf is not 1, 0 or -1")
            if (owner := owners.get(key := key.strip())) is None:
                if not key:
                    raise ValueError("it has no ImageID")
                owner = owners[key] = collector.add_picture(Picture(key, key if is_image_name(key) else f"{key}.jpg"))
            collector.add_box(owner, *corners, name, crowd)
        except (ValueError, IndexError) as error:
            plain = [plain_name(cell) for cell in cells]
            if any(plain) and plain != header.names:  # Files joined end to end repeat their header.
                reason = "the row has too few cells" if isinstance(error, IndexError) else error
                reading.report.broken_boxes.add(f"{path}, line {number}: {reason}")
    return collector


def _class_names(path: Path) -> dict[str, str]:
    """From ids such as /m/0cmf2 to names. A header is one more pair, which no box asks for."""
    files = sorted(filter(_DESCRIPTIONS.fullmatch, Folder(path.parent).names))
    if not files:
        raise CutlineError(f"{path} needs the names of its classes: put class-descriptions-boxable.csv beside it")
    names = {}
    for file in sorted(files, key=lambda file: "boxable" in file.lower()):  # The last one has the last word.
        for _, line in numbered_lines(path.parent / file):
            if separator := next((character for character in line if character in SEPARATORS), None):
                label, name, *_ = *line_cells(line, separator), ""
                names[label.strip()] = name
    return names
