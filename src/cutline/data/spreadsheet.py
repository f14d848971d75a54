"""Keeping CSV cells text: a spreadsheet would run `=x` or `-1.jpg` as a formula."""

import re

# Apostrophes already in front count too, so that escaping can always be undone exactly.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@])")


def escape_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_cell(cell: str) -> str:
    """Undo `escape_cell`. Other leading apostrophes, as in `'tis`, stay."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
