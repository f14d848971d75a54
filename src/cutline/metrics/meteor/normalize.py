"""METEOR's own second pass over tokenized text, its `-norm` option."""

import re
from collections.abc import Mapping

_LETTERS = "A-Za-zÀ-ÖØ-öø-žЀ-ӿԀ-ԧꙀ-ꙮ꙾-ꚗᴀ-ᵿ"
_LETTER = re.compile(f"[{_LETTERS}]")
_SPACES = re.compile("[ \t\n\r\f\v\xa0\u2000-\u200a\u202f\u205f\u3000]+")

# Each step is one pass over matches that do not overlap, so "bar-b-que" loses only its first hyphen.
_STEPS = [
    (clue, re.compile(pattern, re.ASCII), replacement)
    for clue, pattern, replacement in [
        ("", rf"[^{_LETTERS}0-9\s.,'`‘’-]", r" \g<0> "),
        ("..", r"\.{2,}", r" \g<0> "),
        (",", r"(\D),(\D)", r"\1 , \2"),
        (",", r"(\d),(\D)", r"\1 , \2"),
        (",", r"(\D),(\d)", r"\1 , \2"),
        ("", "[`‘’]", "'"),
        ("", "''|[“”]", ' " '),
        ("–", "–", "-"),
        ("--", "--", "-"),
        ("-", rf"([{_LETTERS}0-9.])-([{_LETTERS}0-9])", r"\1 \2"),
        ("'", f"([^{_LETTERS}])'([^{_LETTERS}])", r"\1 ' \2"),
        ("'", f"([^{_LETTERS}0-9])'([{_LETTERS}])", r"\1 ' \2"),
        ("'", f"([{_LETTERS}])'([^{_LETTERS}])", r"\1 ' \2"),
        ("'", f"([{_LETTERS}])'([{_LETTERS}])", r"\1 '\2"),
        ("'", r"(\d)'(s)", r"\1 '\2"),
    ]
]


def normalize(text: str, prefixes: Mapping[str, bool]) -> list[str]:
    """`prefixes` holds the words that keep their period, with True for those that do so only before a number."""
    text = f" {text} "
    for clue, pattern, replacement in _STEPS:
        if clue in text:
            text = pattern.sub(replacement, text)
    if "." in text:
        words = re.findall("[^ \t\n\r\f]+", text)
        text = " ".join(
            _settle_period(word, after, prefixes) for word, after in zip(words, [*words[1:], ""], strict=True)
        )
    return [word for word in _SPACES.split(text.lower()) if word]


def _settle_period(word: str, next_word: str, prefixes: Mapping[str, bool]) -> str:
    stem = word[:-1]
    if not word.endswith(".") or not stem.strip("."):
        return word
    if "." in stem and _LETTER.search(stem):
        return word.replace(".", "")
    listed = stem in prefixes and (not prefixes[stem] or "0" <= next_word[:1] <= "9")
    return word if listed or "a" <= next_word[:1] <= "z" else f"{stem} ."
