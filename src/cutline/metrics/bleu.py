"""BLEU-1 to BLEU-4 (Papineni et al. 2002), with the smoothing constants of COCO evaluation."""

from collections.abc import Sequence

import numpy as np

from cutline.metrics.arrays import Array
from cutline.metrics.corpus import Corpus
from cutline.metrics.ngrams import MAX_ORDER, Ngrams
from cutline.metrics.statistics import Statistics

_ADDED_ABOVE, _ADDED_BELOW = 1e-15, 1e-9


def clipped_matches(ngrams: Ngrams) -> Array:
    """(candidates,) matched n-grams, each counted at most as often as any one reference has it."""
    candidate, reference = ngrams.matches
    rows = np.diff(candidate, prepend=-1).nonzero()[0]
    clipped = np.minimum(ngrams.count[candidate[rows]], np.maximum.reduceat(ngrams.count[reference], rows))
    corpus = ngrams.corpus
    return np.bincount(ngrams.sentence[candidate[rows]], clipped, len(corpus.sentences))[corpus.candidates]


def bleu(corpus: Corpus, matches: Sequence[Array]) -> Statistics:
    """`matches` holds `clipped_matches` for each order."""
    lengths = corpus.sentences.lengths
    candidate, reference = corpus.pairs
    excess = lengths[reference] - lengths[candidate]
    closest = corpus.over_references(np.minimum, 2 * abs(excess) + (excess > 0))  # The shorter wins a tie.
    length = lengths[corpus.candidates]
    reference_length = length + np.where(closest % 2, closest // 2, -(closest // 2))
    guesses = [np.maximum(length - order, 0) for order in range(MAX_ORDER)]
    return Statistics(np.column_stack([*matches, *guesses, reference_length]), _formula)


def _formula(sums: Array) -> dict[str, Array]:
    matches, guesses, reference_length = sums[..., :MAX_ORDER], sums[..., MAX_ORDER:-1], sums[..., -1]
    products = ((matches + _ADDED_ABOVE) / (guesses + _ADDED_BELOW)).cumprod(axis=-1)
    brevity = np.exp(np.minimum(0, 1 - (reference_length + _ADDED_BELOW) / (guesses[..., 0] + _ADDED_ABOVE)))
    return {f"bleu{order}": brevity * products[..., order - 1] ** (1 / order) for order in range(1, MAX_ORDER + 1)}
