"""CIDEr-D (Vedantam et al. 2015)."""

import numpy as np

from cutline.metrics.arrays import Array
from cutline.metrics.corpus import Corpus
from cutline.metrics.ngrams import MAX_ORDER, Ngrams
from cutline.metrics.statistics import ratio

_SIGMA = 6.0


def rarity(frequencies: Array, documents: int) -> Array:
    """The weight of an n-gram that this many of the documents hold."""
    return np.log(documents / np.maximum(frequencies, 1))


class Cider:
    """Add every n-gram of a corpus with its weight, then read the scores."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._squares = np.zeros((MAX_ORDER, len(corpus.sentences)))
        self._products = np.zeros((MAX_ORDER, len(corpus.pairs[0])))

    def add(self, ngrams: Ngrams, rarities: Array) -> None:
        weight = rarities[ngrams.gram] * ngrams.count
        np.add.at(self._squares[ngrams.order], ngrams.sentence, weight * weight)
        candidate, reference = ngrams.matches
        pair = self._corpus.pair_of(ngrams.sentence[candidate], ngrams.sentence[reference])
        clipped = np.minimum(weight[candidate], weight[reference])
        np.add.at(self._products[ngrams.order], pair, clipped * weight[reference])

    def scores(self) -> Array:
        """(candidates,) from 0 to 10."""
        corpus, norms = self._corpus, np.sqrt(self._squares)
        candidates, references = corpus.pairs
        cosines = ratio(self._products, norms[:, candidates] * norms[:, references]).mean(axis=0)
        bigrams = np.maximum(corpus.sentences.lengths - 1, 0)
        penalty = np.exp(-((bigrams[candidates] - bigrams[references]) ** 2) / (2 * _SIGMA**2))
        return 10 * corpus.over_references(np.add, penalty * cosines) / corpus.pair_counts
