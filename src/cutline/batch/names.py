"""File names: telling when two spellings mean one file, and writing any name as harmless text."""

import json
import os
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

# Control characters, line separators, and the surrogates that stand for bytes that are not UTF-8.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line and without terminal escapes. The escapes used are valid inside a JSON string."""
    return UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def to_json(value: object) -> str:
    return printable(json.dumps(value, ensure_ascii=False))


def quote_name(path: str) -> str:
    """An ordinary path as it is, and an odd one as a JSON string."""
    return to_json(path) if UNPRINTABLE.search(path) or path.startswith('"') else path


def unquote_name(text: str) -> str:
    if text.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(text))
    return text


def identity(path: str | Path, name: str | None = None) -> str:
    """The same string for every spelling of `path`, or of the file called `name` beside it.

    A link to a file counts as a file of its own: data sets hold such links, and each needs its result.
    """
    path = Path(path)
    try:
        real = str(Path(os.path.realpath(path.parent), name or path.name))
    except ValueError:  # No file can have this name.
        return str(path)
    return unicodedata.normalize("NFC", real).lower() if _disk_ignores_case(path) else real


def _disk_ignores_case(path: Path) -> bool:
    try:
        twin = path.with_name(path.name.swapcase())
        return twin.name != path.name and os.path.samestat(path.lstat(), twin.lstat())
    except (OSError, ValueError):
        return False
