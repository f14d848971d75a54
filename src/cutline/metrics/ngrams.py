"""Count the n-grams of a corpus by sorting. BLEU, CIDEr-D and the training reward all start here."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from cutline.metrics.arrays import Array, batches, changes, owners_of, ranges, run_lengths, sort_pairs, starts_of
from cutline.metrics.corpus import Corpus

MAX_ORDER = 4
_PARTS = 32
_SMALLEST_PART = 10_000  # Words.


class Ngrams:
    """The n-grams of one order. There is a row for each n-gram of each sentence, sorted by n-gram, then sentence."""

    def __init__(
        self, corpus: Corpus, order: int, keys: Array, base: int, gram: Array, sentence: Array, count: Array
    ) -> None:
        self.corpus = corpus
        self.order = order  # 0 for single words.
        self._keys, self._base = keys, base
        self.gram, self.sentence, self.count = gram, sentence, count  # (rows,)

    def __len__(self) -> int:
        return len(self._keys)

    def spellings(self) -> tuple[Array, Array]:
        """For each n-gram, the number of its prefix among the n-grams one word shorter, and its last word."""
        prefix = self._keys // self._base
        return prefix, self._keys - prefix * self._base

    def image_frequencies(self) -> Array:
        """For each n-gram, how many images have it in a reference."""
        last_rows, has_reference = self._groups[1], self._groups[2]
        return np.bincount(self.gram[last_rows[has_reference]], minlength=len(self))

    @cached_property
    def matches(self) -> tuple[Array, Array]:
        """Every candidate row with each row that has its n-gram in a reference of the same image."""
        is_reference, last_rows, _ = self._groups
        candidates = (~is_reference).nonzero()[0]
        ends = last_rows[last_rows.searchsorted(candidates)] + 1
        # A group's candidate rows are consecutive and come first, so its references start after the last of them.
        runs = run_lengths(changes(ends).nonzero()[0], len(ends))
        firsts = (candidates[starts_of(runs)] + runs).repeat(runs)
        return candidates[owners_of(ends - firsts)], ranges(firsts, ends - firsts)

    @cached_property
    def _groups(self) -> tuple[Array, Array, Array]:
        """Which rows are references; the last row of each n-gram in each image; whether that row is a reference."""
        is_reference = self.corpus.is_reference[self.sentence]
        starts = changes(self.gram) | changes(self.corpus.image_of[self.sentence])
        last_rows = np.append(starts[1:], starts[:1]).nonzero()[0]
        return is_reference, last_rows, is_reference[last_rows]


def count_ngrams(corpus: Corpus, starts: Array | None = None) -> Iterator[Ngrams]:
    """The n-grams of orders 1 to 4: all of them, or those that start at the given word positions."""
    words, owners = corpus.sentences.values, corpus.sentence_of
    base = int(words.max(initial=0)) + 1
    ends = np.arange(len(words)) if starts is None else starts  # An occurrence is known by its last word's position.
    keys = words[ends]
    for order in range(MAX_ORDER):
        keys, ends = sort_pairs(keys, ends)
        new_gram, sentence = changes(keys), owners[ends]
        gram = new_gram.cumsum()
        gram -= 1
        rows = (new_gram | changes(sentence)).nonzero()[0]
        yield Ngrams(corpus, order, keys[new_gram], base, gram[rows], sentence[rows], run_lengths(rows, len(keys)))
        if order + 1 < MAX_ORDER:
            longer = corpus.sentences.continues[ends].nonzero()[0]
            ends = ends[longer] + 1
            keys = gram[longer] * base + words[ends]


def count_ngrams_in_parts(corpus: Corpus) -> Iterator[Ngrams]:
    """The same in parts that need little memory. They are cut by first word, so each n-gram is counted in just one."""
    words = corpus.sentences.values
    occurrences = np.bincount(words)
    for part in batches(occurrences, max(_SMALLEST_PART, len(words) // _PARTS)):
        yield from count_ngrams(corpus, ((words >= part.start) & (words < part.stop)).nonzero()[0])
