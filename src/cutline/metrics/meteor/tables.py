"""METEOR's word lists and paraphrase table. They are read from the pycocoevalcap package, and indexed on first use."""

import json
from pathlib import Path

import numpy as np

from cutline.checksums import cached
from cutline.console import say
from cutline.errors import CutlineError
from cutline.files import key_of
from cutline.metrics.arrays import Array, Ragged, find, ranges
from cutline.metrics.coco_package import coco_package

_INDEX_VERSION = 2


class Tables:
    """The index, mapped from disk. A node is a phrase or the start of one; a word's number is also its node."""

    def __init__(self) -> None:
        self._folder = _indexed()
        lists = json.loads((self._folder / "lists.json").read_text())
        self.function_words = frozenset(lists["function_words"])
        self.prefixes: dict[str, bool] = lists["prefixes"]
        self.words = self._array("words")  # Sorted UTF-8.
        self.stems = self._array("stems")  # (words,)
        self.irregular = self._array("irregular")  # (words,) WordNet lists its base forms.
        self.synsets = self._rows("synsets")  # (words,) rows
        self.irregular_synsets = self._rows("irregular_synsets")  # (words,) rows, for the listed base forms
        self.paraphrases = self._rows("paraphrases")  # (nodes,) rows of target nodes in the table's order
        self._trie = self._array("trie")  # Sorted `node * words + next word`. Entry i is node `words + i`.
        self.nodes = len(self.words) + len(self._trie)

    def numbers_of(self, words: list[str]) -> Array:
        """Each word's number, or -1."""
        spellings = [word.encode(errors="replace") for word in words]
        # The array would cut long words short, and drop a NUL at the end.
        width = self.words.itemsize
        return find(
            self.words, np.array([s if len(s) <= width and 0 not in s else b"" for s in spellings], f"S{width}")
        )

    def extend(self, keys: Array) -> Array:
        """The node for each `node * len(words) + next word`, or -1."""
        entry = find(self._trie, keys)
        return np.where(entry < 0, -1, entry + len(self.words))

    def _array(self, name: str) -> Array:
        return np.asarray(np.load(self._folder / f"{name}.npy", mmap_mode="r"))

    def _rows(self, name: str) -> "StoredRows":
        return StoredRows(self._array(name), self._array(f"{name}_edges"))


class StoredRows:
    def __init__(self, values: Array, edges: Array) -> None:
        self._values, self._edges = values, edges

    def lengths(self, rows: Array) -> Array:
        """Row -1 is empty."""
        return np.where(rows < 0, 0, self._edges[rows + 1] - self._edges[rows])

    def take(self, rows: Array) -> Ragged:
        lengths = self.lengths(rows)
        return Ragged(self._values[ranges(self._edges[rows], lengths)], lengths)


def _indexed() -> Path:
    home = (coco_package() or Path("pycocoevalcap")) / "meteor"
    sources = home / "meteor-1.5.jar", home / "data" / "paraphrase-en.gz"
    for source in sources:
        if not source.is_file():
            raise CutlineError(f"METEOR needs {source}: run pip install --force-reinstall pycocoevalcap==1.2")
    stamps = [(source.stat().st_size, source.stat().st_mtime_ns) for source in sources]

    def index(folder: Path) -> None:
        from cutline.metrics.meteor.indexing import write_index

        say("Indexing METEOR's tables. This happens once.")
        write_index(*sources, folder)

    return cached("meteor", key_of(_INDEX_VERSION, stamps), index)
