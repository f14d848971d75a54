"""Finding where a sheet's data starts: under a header, perhaps below a title, or with no header at all."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cutline.data.tables.columns import Columns, columns_named, is_url, names_image_file
from cutline.errors import CutlineError

TOP_ROWS = 50  # How far down a header may be, not counting blank rows.
MAX_COLUMNS = 5_000

Top = Sequence[tuple[int, Sequence[str]]]  # The first rows that are not blank, with their numbers.


class Layout(NamedTuple):
    separator: str
    columns: Columns
    first_number: int  # Data starts on this row or after it.


def find_layout(readings: Mapping[str, Top], source: str) -> Layout:
    """Choose among readings of a sheet's top rows, one for each separator that it may use."""
    for find in (_full_header, _no_header, _partial_header):
        layouts = [Layout(separator, *found) for separator, top in readings.items() if (found := find(top))]
        if layouts:
            layout = min(layouts, key=lambda layout: (layout.first_number, -len(layout.columns.names)))
            if len(layout.columns.names) > MAX_COLUMNS:
                raise CutlineError(f"{source} {layout.first_number - 1} is over the limit of {MAX_COLUMNS:,} columns")
            layout.columns.require_captions(f"{source} {layout.first_number - 1}")
            return layout
    raise CutlineError(
        f"{source}s 1 to {TOP_ROWS} hold no header that names captions: start the table with the column names "
        "'image' and 'caption', separated by a comma, semicolon, tab or |"
    )


def _header(top: Top, position: int) -> Columns:
    names = [cell.strip() for cell in top[position][1]]
    while names and not names[-1]:
        names.pop()
    if any(map(_names_image, names)):  # A row of data, whatever its caption says.
        return Columns(tuple(names), (), {})
    columns = columns_named(tuple(names))
    return columns.settled_by(top[position + 1][1]) if position + 1 < len(top) else columns


def _full_header(top: Top) -> tuple[Columns, int] | None:
    found = None
    for position, (number, cells) in enumerate(top):
        columns = _header(top, position)
        if columns.captions and columns.names_images:
            found = columns, number + 1  # Read on: this may be a row of group names above the real header.
        elif found or _starts_data(cells):
            break
    return found


def _no_header(top: Top) -> tuple[Columns, int] | None:
    """Rows of an image and its caption, in either order, below nothing but titles."""
    for number, cells in top:
        filled = [cell.strip() for cell in cells if cell.strip()]
        if len(filled) < 2:
            if _starts_data(cells) and " " not in filled[0] and not set(filled[0]) & set(",;|\t"):
                return None  # An image without its caption must not pass for a title.
            continue
        if _names_image(cells[0]) and any(map(str.isalpha, filled[1])) and not _names_image(filled[1]):
            return columns_named(("image", "caption")), number
        if len(filled) == 2 and _names_image(cells[1]) and any(map(str.isalpha, cells[0])):
            return columns_named(("caption", "image")), number
        break
    return None


def _partial_header(top: Top) -> tuple[Columns, int] | None:
    """A header of captions without images, or one whose caption column has a name that we do not know."""
    for position, (number, cells) in enumerate(top):
        if _starts_data(cells):
            break
        columns = _header(top, position)
        if columns.names_images and len(columns.names) > 1:
            return columns, number + 1
        plainly_named = any(columns.names[i].lower() in ("caption", "captions", "text") for i in columns.captions)
        if plainly_named and position < 3:  # Further down, this is just a word in some other text.
            return columns, number + 1
    return None


def _starts_data(cells: Sequence[str]) -> bool:
    return bool(cells) and names_image_file(cells[0])


def _names_image(cell: str) -> bool:
    return names_image_file(cell) or is_url(cell)
