import numpy as np
import pytest

import cutline
from cutline.errors import CutlineError
from cutline.metrics.corpus import Corpus
from cutline.metrics.meteor import matches, tables
from cutline.metrics.meteor.normalize import normalize
from cutline.metrics.meteor.score import count_pairs
from cutline.metrics.text.vocabulary import Vocabulary


def counts(pairs):
    vocabulary = Vocabulary()
    sentences = vocabulary.encode(filter(None, text.split(" ")) for pair in pairs for text in pair)
    return count_pairs(Corpus(sentences, 1, np.ones(len(pairs), int)), vocabulary).tolist()


def test_normalizing_is_that_of_the_jar(golden):
    cases, prefixes = golden("meteor_cases.json")["normalise"], tables.Tables().prefixes
    assert [" ".join(normalize(case["input"], prefixes)) for case in cases] == [case["output"] for case in cases]


@pytest.mark.parametrize("in_small_batches", [False, True])
def test_counts_are_those_of_the_jar(golden, monkeypatch, in_small_batches):
    if in_small_batches:
        monkeypatch.setattr(matches, "_TABLE_CELLS", 1)
        monkeypatch.setattr(matches, "_MATCHES_PER_BATCH", 1)
    cases = golden("meteor_cases.json")["align"]
    assert counts([(case["candidate"], case["reference"]) for case in cases]) == [case["stats"] for case in cases]


@pytest.mark.parametrize(
    ("candidate", "reference", "stage"),
    [("red", "red", 0), ("the zorbing", "the zorbed", 1), ("the mice", "the mouse", 2), ("atop", "on top of", 3)],
)
def test_each_stage_matches(candidate, reference, stage):
    [row] = counts([(candidate, reference)])
    assert row[4 + 4 * stage] == 1


def test_too_many_possible_matches_are_refused():
    with pytest.raises(CutlineError, match="leave meteor out"):
        cutline.score({1: "a " * 2000, 2: "dog"}, {1: ["a " * 1999], 2: ["dog"]})
