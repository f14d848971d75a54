"""From alignments to METEOR's counts, and from counts to its score."""

import numpy as np

from cutline.metrics.arrays import Array, changes
from cutline.metrics.corpus import Corpus
from cutline.metrics.meteor.align import align
from cutline.metrics.meteor.matches import MatchFinder
from cutline.metrics.meteor.normalize import normalize
from cutline.metrics.meteor.relations import Kind
from cutline.metrics.meteor.tables import Tables
from cutline.metrics.statistics import Statistics, ratio
from cutline.metrics.text.vocabulary import Vocabulary

_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase

# The columns of the counts, in METEOR's order. Two columns are the candidate's and the reference's.
_LENGTHS, _FUNCTION_WORDS, _CHUNKS, _MATCHED = slice(0, 2), slice(2, 4), 20, slice(21, 23)
_STAGES = slice(4, 20)  # For each stage, two columns of content words and two of function words.
_COLUMNS = 23


def meteor(corpus: Corpus, vocabulary: Vocabulary) -> Statistics:
    counts = count_pairs(corpus, vocabulary)
    scores = _formula(counts)["meteor"]
    is_best = scores == corpus.over_references(np.maximum, scores).repeat(corpus.pair_counts)
    best = is_best.nonzero()[0]
    counts = counts[best[changes(corpus.pairs[0][best])]]  # The first reference wins a tie.
    counts[_is_perfect(counts), _CHUNKS] = 0
    return Statistics(counts, _formula, "meteor:1.5")


def count_pairs(corpus: Corpus, vocabulary: Vocabulary) -> Array:
    """(pairs, 23) counts."""
    tables = Tables()
    odd_words = [id for id, word in enumerate(vocabulary.words) if not (word.isascii() and word.isalnum())]
    sentences = vocabulary.rewrite(corpus.sentences, odd_words, lambda text: normalize(text, tables.prefixes))
    corpus = corpus.with_sentences(sentences)
    is_function = np.fromiter(map(tables.function_words.__contains__, vocabulary.words), bool)
    functions_before = np.append(0, is_function[sentences.values].cumsum())

    def function_words(first: Array, length: Array) -> Array:
        return functions_before[first + length] - functions_before[first]

    sides = np.column_stack(corpus.pairs)  # (pairs, 2) sentences
    counts = np.zeros((len(sides), _COLUMNS), np.int64)
    counts[:, _LENGTHS] = sentences.lengths[sides]
    counts[:, _FUNCTION_WORDS] = function_words(sentences.starts[sides], sentences.lengths[sides])
    cells = counts.ravel()
    for chosen in map(align, MatchFinder(corpus, vocabulary.words, tables)):
        start = np.column_stack([chosen.candidate_start, chosen.reference_start])  # (matches, 2)
        length = np.column_stack([chosen.candidate_length, chosen.reference_length])
        functions = function_words(sentences.starts[sides[chosen.pair]] + start, length)
        row = chosen.pair * _COLUMNS
        stage = row + _STAGES.start + 4 * np.minimum(chosen.kind, Kind.PARAPHRASE_OF_REFERENCE)
        for side in (0, 1):
            np.add.at(cells, stage + side, length[:, side] - functions[:, side])
            np.add.at(cells, stage + 2 + side, functions[:, side])
            np.add.at(cells, row + _MATCHED.start + side, length[:, side])
        starts_chunk = changes(chosen.pair)
        starts_chunk[1:] |= (start[1:] != (start + length)[:-1]).any(axis=1)
        np.add.at(cells, row[starts_chunk] + _CHUNKS, 1)
    return counts


def _is_perfect(counts: Array) -> Array:
    return (counts[..., _MATCHED] == counts[..., _LENGTHS]).all(axis=-1) & (counts[..., _CHUNKS] == 1)


def _formula(counts: Array) -> dict[str, Array]:
    stages = counts[..., _STAGES].reshape(*counts.shape[:-1], len(_STAGE_WEIGHTS), 2, 2)
    content = sum(weight * _DELTA * stages[..., stage, 0, :] for stage, weight in enumerate(_STAGE_WEIGHTS))
    function = sum(weight * (1 - _DELTA) * stages[..., stage, 1, :] for stage, weight in enumerate(_STAGE_WEIGHTS))
    functions = counts[..., _FUNCTION_WORDS]
    shares = ratio(np.add(content, function), _DELTA * (counts[..., _LENGTHS] - functions) + (1 - _DELTA) * functions)
    precision, recall = shares[..., 0], shares[..., 1]
    mean = ratio(precision * recall, _ALPHA * precision + (1 - _ALPHA) * recall)
    fragmentation = ratio(counts[..., _CHUNKS] * ~_is_perfect(counts), counts[..., _MATCHED].mean(axis=-1))
    return {"meteor": mean * (1 - _GAMMA * fragmentation**_BETA)}
