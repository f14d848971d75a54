"""BLEU-1 to BLEU-4 (Papineni et al. 2002), with the smoothing constants of COCO evaluation."""

import numpy as np

from cutline.metrics.arrays import Array, changes
from cutline.metrics.corpus import Corpus
from cutline.metrics.ngrams import MAX_ORDER, Ngrams
from cutline.metrics.statistics import Statistics

_ADDED_ABOVE, _ADDED_BELOW = 1e-15, 1e-9


class Bleu:
    """Add every n-gram of a corpus, then read the statistics."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._matches = np.zeros((MAX_ORDER, len(corpus.sentences)), np.int64)

    def add(self, ngrams: Ngrams) -> None:
        """An n-gram matches at most as often as any one reference has it."""
        candidate, reference = ngrams.matches
        firsts = changes(candidate).nonzero()[0]
        clipped = np.minimum(ngrams.count[candidate[firsts]], np.maximum.reduceat(ngrams.count[reference], firsts))
        np.add.at(self._matches[ngrams.order], ngrams.sentence[candidate[firsts]], clipped)

    def statistics(self) -> Statistics:
        corpus, lengths = self._corpus, self._corpus.sentences.lengths
        candidate, reference = corpus.pairs
        excess = lengths[reference] - lengths[candidate]
        closest = corpus.over_references(np.minimum, 2 * abs(excess) + (excess > 0))  # The shorter wins a tie.
        length = lengths[corpus.candidates]
        reference_length = length + np.where(closest % 2, closest // 2, -(closest // 2))
        guesses = [np.maximum(length - order, 0) for order in range(MAX_ORDER)]
        return Statistics(np.column_stack([*self._matches[:, corpus.candidates], *guesses, reference_length]), _formula)


def _formula(sums: Array) -> dict[str, Array]:
    matches, guesses, reference_length = sums[..., :MAX_ORDER], sums[..., MAX_ORDER:-1], sums[..., -1]
    products = ((matches + _ADDED_ABOVE) / (guesses + _ADDED_BELOW)).cumprod(axis=-1)
    brevity = np.exp(np.minimum(0, 1 - (reference_length + _ADDED_BELOW) / (guesses[..., 0] + _ADDED_ABOVE)))
    return {f"bleu{order}": brevity * products[..., order - 1] ** (1 / order) for order in range(1, MAX_ORDER + 1)}
