"""Captions as sentences."""

import re

_SPACE_BEFORE_MARK = re.compile(r" (?=[,.;:!?](?: |$))")


def as_sentence(caption: str) -> str:
    """A capital first and a full stop last, for captions typed in haste. SHOUTING and Title Case are lowered."""
    words = caption.split()
    text = _SPACE_BEFORE_MARK.sub("", " ".join(words)).rstrip(" .,;:!")
    if not text:
        return ""
    if len(words) > 3 and sum(word[0].isupper() for word in words) > 0.6 * len(words):
        text = text.lower()
    return text[0].upper() + text[1:] + ("" if text.endswith("?") else ".")
