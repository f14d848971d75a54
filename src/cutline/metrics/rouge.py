"""ROUGE-L (Lin 2004), with precision and recall each taken from their own best reference."""

import numpy as np

from cutline.metrics.arrays import Array, Ragged, batches, changes, stable_order
from cutline.metrics.corpus import Corpus
from cutline.metrics.statistics import Statistics, averaged, ratio

_BETA = 1.2
_MACHINE_WORD = 64
_TABLE_CELLS = 1 << 17
_WORDS_PER_BLOCK = 1 << 14


def rouge_l(corpus: Corpus) -> Statistics:
    sentences = corpus.sentences
    if not sentences.lengths.all():  # COCO evaluation reads an empty caption as one empty token.
        sentences = sentences.append(int(sentences.values.max(initial=0)) + 1, sentences.lengths == 0)
    candidates, references = corpus.pairs
    common = longest_common_subsequences(sentences, candidates, references)
    precision = corpus.over_references(np.maximum, common / sentences.lengths[candidates])
    recall = corpus.over_references(np.maximum, common / sentences.lengths[references])
    return averaged({"rouge_l": ratio((1 + _BETA**2) * precision * recall, recall + _BETA**2 * precision)})


def longest_common_subsequences(sentences: Ragged, first: Array, second: Array) -> Array:
    """The LCS length of each pair of rows, by the bit-parallel recurrence of Crochemore et al. (2001)."""
    common = np.zeros(len(first), np.int64)
    fits = sentences.lengths[first] <= _MACHINE_WORD
    for pair in (~fits).nonzero()[0].tolist():
        common[pair] = _one_pair(sentences[first[pair]], sentences[second[pair]])
    fitting = fits.nonzero()[0]
    for block in batches(sentences.lengths[second[fitting]], _WORDS_PER_BLOCK):
        pairs = fitting[block]
        common[pairs] = _all_pairs(sentences, first[pairs], second[pairs])
    return common


def _one_pair(first: list[int], second: list[int]) -> int:
    places: dict[int, int] = {}
    for place, word in enumerate(first):
        places[word] = places.get(word, 0) | 1 << place
    unmatched = -1
    for word in second:
        matched = unmatched & places.get(word, 0)
        unmatched = (unmatched + matched) | (unmatched - matched)
    return (~unmatched).bit_count()


def _all_pairs(sentences: Ragged, first: Array, second: Array) -> Array:
    """`_one_pair` for all pairs at once, one word of the second sentences at a time."""
    others = sentences.take(second)
    places = _places(sentences, first, others)
    longest_first = stable_order(others.lengths.max() - others.lengths)
    starts = others.starts[longest_first]
    unmatched = np.full(len(first), ~np.uint64(0))
    for step, running in enumerate(len(first) - np.bincount(others.lengths).cumsum()[:-1]):
        state = unmatched[:running]
        matched = state & places[starts[:running] + step]
        unmatched[:running] = (state + matched) | (state - matched)
    common = np.empty(len(first), np.int64)
    common[longest_first] = np.bitwise_count(~unmatched)
    return common


def _places(sentences: Ragged, first: Array, others: Ragged) -> Array:
    """For each word of `others`, a bit for each place where the pair's first sentence has it."""
    is_new = changes(first)
    own, row_of_pair = sentences.take(first[is_new]), is_new.cumsum() - 1
    base = int(max(own.values.max(), others.values.max())) + 1
    own_cells = own.owners * base + own.values
    own_bits = np.uint64(1) << own.offsets.astype(np.uint64)
    cells = row_of_pair.repeat(others.lengths) * base + others.values
    places = np.empty(len(cells), np.uint64)
    table = np.zeros(_TABLE_CELLS + base, np.uint64)  # (first sentences, vocabulary), filled a few rows at a time
    for rows in batches(np.full(len(own), base), _TABLE_CELLS):
        edges = np.array([rows.start, rows.stop]) * base
        written, read = slice(*own.owners.searchsorted([rows.start, rows.stop])), slice(*cells.searchsorted(edges))
        np.add.at(table, own_cells[written] - edges[0], own_bits[written])
        places[read] = table[cells[read] - edges[0]]
        table[own_cells[written] - edges[0]] = 0
    return places
