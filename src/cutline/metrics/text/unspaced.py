"""Scripts written without spaces between words, which are scored by character."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

from cutline.metrics.text.ptb import tokenize

UNSPACED_LANGUAGES = frozenset(["bo", "dz", "ja", "km", "lo", "my", "th", "yue", "zh"])

_SCRIPTS = (
    "\u0e00-\u0fff"  # Thai, Lao, Tibetan
    "\u1000-\u109f\u1780-\u17ff"  # Myanmar, Khmer
    "\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"  # Kana
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
)


def is_unspaced(captions: Sequence[str]) -> bool:
    """Whether the captions are mainly in such a script, and not merely quoting a sign written in one."""
    text = "".join(captions)
    if text.isascii():
        return False
    others, unspaced = _character().subn("", text)
    return 2 * unspaced > sum(map(str.isalpha, others))  # One such character says about as much as two letters.


def tokenize_by_character(caption: str) -> list[str]:
    """A token for each character of an unspaced script. Other text is tokenized as usual."""
    parts = _character().split(unicodedata.normalize("NFC", caption))  # Odd places hold the characters.
    tokens = [token for place, part in enumerate(parts) if part for token in ([part] if place % 2 else tokenize(part))]
    return [token for token in tokens if token.isascii() or not unicodedata.category(token[0]).startswith("P")]


@cache
def _character() -> re.Pattern[str]:
    return re.compile(f"([{_SCRIPTS}])")
