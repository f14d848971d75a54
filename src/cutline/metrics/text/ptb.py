"""The tokens of COCO evaluation: those of Stanford's PTBTokenizer 3.4.1, lower-cased and without punctuation."""

import re
from functools import lru_cache

from cutline.metrics.text import abbreviations
from cutline.metrics.text.characters import shape_of
from cutline.metrics.text.ptb_rules import FUSED_WORDS, RULES, Rule

# Brackets and runs such as "!!!" are missing from this list, so they count as words. Published scores include them.
_DROPPED = frozenset(["", "''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])
_LINE_BREAK = re.compile("[\n\r\v\f]")
_CHUNK = re.compile(r"[^ \t\n]+")
_LONGEST_TOKEN = 1000  # Characters. Rules that could look further would take quadratic time.


def tokenize(caption: str) -> list[str]:
    """A caption's tokens. They never depend on another caption, and a line break is a space."""
    text = _LINE_BREAK.sub(" ", caption) + "\n\n"  # Some rules look two characters ahead.
    shape = shape_of(text)
    tokens = []
    position = 0
    while chunk := _CHUNK.search(shape, position):
        position = chunk.start()
        if word := plain_word(text[position : chunk.end()]):
            tokens.append(word)
            position = chunk.end()
            continue
        rules = _rules_for(frozenset(shape[position : chunk.end() + 6]))
        while position < chunk.end():
            token, position = _next_token(rules, text, shape, position)
            tokens.append(token.lower())
    if tokens:
        tokens[-1] = tokens[-1].rstrip()  # An address may end in a space other than U+0020.
    return [token for token in tokens if token not in _DROPPED]


def plain_word(chunk: str) -> str | None:
    """The token of a run of text between spaces, if it is an ordinary word: the same one token in any caption."""
    word = (chunk[:-1] if chunk[-1] in ".," else chunk).lower()
    if not (chunk.isascii() and word.isalpha()) or word in FUSED_WORDS:
        return None
    return None if chunk[-1] == "." and (len(word) == 1 or word in abbreviations.ALL) else word


@lru_cache(maxsize=4096)
def _rules_for(characters: frozenset[str]) -> list[Rule]:
    return [rule for rule in RULES if not rule.clues or not characters.isdisjoint(rule.clues)]


def _next_token(rules: list[Rule], text: str, shape: str, start: int) -> tuple[str, int]:
    """The token at `start` and where it ends. A character that no rule takes gives an empty token."""
    best, reach = None, start
    for rule in rules:
        match = rule.regex.match(shape, start, start + _LONGEST_TOKEN)
        if match and match.end() > reach and rule.accepts(match):
            best, reach = (rule, match), match.end()
    if best is None:
        return "", start + 1
    rule, match = best
    end = match.end(match.lastindex or 0)
    return rule.spell(text[start:end]), end
