"""CIDEr-D (Vedantam et al. 2015)."""

from collections.abc import Sequence

import numpy as np

from cutline.metrics.arrays import Array
from cutline.metrics.corpus import Corpus
from cutline.metrics.ngrams import Ngrams
from cutline.metrics.statistics import ratio

_SIGMA = 6.0


def rarity(frequencies: Array, documents: int) -> Array:
    """The weight of an n-gram that this many of the documents hold."""
    return np.log(documents / np.maximum(frequencies, 1))


def similarity(ngrams: Ngrams, rarities: Array) -> Array:
    """(pairs,) the cosine of the two weight vectors of one order, with the candidate's weights clipped."""
    corpus = ngrams.corpus
    weight = rarities[ngrams.gram] * ngrams.count
    norm = np.sqrt(np.bincount(ngrams.sentence, weight * weight, len(corpus.sentences)))
    candidate, reference = ngrams.matches
    products = np.minimum(weight[candidate], weight[reference]) * weight[reference]
    pair = corpus.pair_of(ngrams.sentence[candidate], ngrams.sentence[reference])
    candidates, references = corpus.pairs
    return ratio(np.bincount(pair, products, len(candidates)), norm[candidates] * norm[references])


def cider(corpus: Corpus, similarities: Sequence[Array]) -> Array:
    """(candidates,) scores from 0 to 10. `similarities` holds `similarity` for each order."""
    bigrams = np.maximum(corpus.sentences.lengths - 1, 0)
    candidates, references = corpus.pairs
    penalty = np.exp(-((bigrams[candidates] - bigrams[references]) ** 2) / (2 * _SIGMA**2))
    return 10 * corpus.over_references(np.add, penalty * np.mean(similarities, axis=0)) / corpus.pair_counts
