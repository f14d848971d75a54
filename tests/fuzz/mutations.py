"""Damage that keeps most of a file's structure, so that it gets past the parser and into our code."""

import json
import re

# fmt: off
VALUES = [
    None, True, 0, -1, 1, 2**31, 2**64, 10**400, 0.5, 1e308, 1e-320, float("nan"), float("inf"), [], {}, [[]], [{}],
    [None], [1, 2], {"raw": None}, {"a": 1}, "", " ", ".", "..", "/", "a/", "\0", "a\0.jpg", "\ud800", "\udc80.jpg",
    "²", "9" * 5000, "x" * 300, "x" * 300 + "/a.jpg", "a.jpg", "a.npy", "/a.jpg", "../a.jpg", "~nobody/a", "http://",
    "test", "1", "NaN", "a.jpg#0", "\n",
]
PIECES = [
    *(bytes([byte]) for byte in b"\0\t\n\r\x0b\x1c \"#',-./0;<=>[\\]{|}\x80\xff"),
    *(text.encode() for text in ["\r\n", '""', '["', '"]', "\ufeff", "\u2028", "\x85", "²", "İ", "\\ud800", "\\u0000"]),
    b"nan", b"1e999", b"9" * 5000, b"[" * 3000, b"x" * 300, b"caption", b"image", b"split", b"features", b"error",
    b"a.jpg", b"http://", b"&#0;", b"<![CDATA[", b"<!-- -->", b"\xff\xff\xff\x7f",
]
# fmt: on


def mutated(data, random):
    """`data` after one to three changes to its values, words, lines or bytes."""
    for _ in range(random.choice([1, 1, 2, 3])):
        data = random.choice([_value, _value, _value, _word, _word, _line, _byte])(data, random)
    return data


def changed_tree(tree, random):
    """Replace, drop or copy one item, at any depth. The tree is changed in place."""
    places, waiting = [], [tree]
    for parent in waiting:
        keys = parent if isinstance(parent, dict) else range(len(parent)) if isinstance(parent, list) else ()
        places += ((parent, key) for key in keys)
        waiting += (parent[key] for key in keys)
    if places:
        (parent, key), (other, other_key) = random.choice(places), random.choice(places)
        if random.randrange(6):
            parent[key] = json.loads(json.dumps(random.choice(VALUES) if random.randrange(4) else other[other_key]))
        else:
            del parent[key]
    return tree


def _value(data, random):
    try:
        lines = [json.loads(line) for line in data.splitlines()]
    except (ValueError, RecursionError):
        return _word(data, random)
    return "\n".join(map(json.dumps, changed_tree(lines, random))).encode()


def _word(data, random):
    words = re.split(rb"([\w.]+)", data)
    place = random.randrange(len(words))
    words[place] = random.choice([b"", words[place]]) + random.choice(random.choice([PIECES, words]))
    return b"".join(words)


def _line(data, random):
    lines = data.splitlines(keepends=True) or [b""]
    place = random.randrange(len(lines))
    lines[place : place + random.randrange(2)] = random.choice([[], [random.choice(lines)]])
    return b"".join(lines)


def _byte(data, random):
    place = random.randrange(len(data) + 1)
    piece = random.choice([random.choice(PIECES)[:4], bytes([random.randrange(256)])])
    return data[:place] + piece + (data[place + len(piece) :] if random.randrange(8) else b"")
