"""Which words and phrases of a corpus may match each other, whatever sentences they are in."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from cutline.metrics.arrays import Array, Join, Ragged, changes, sort_pairs
from cutline.metrics.meteor.stems import stems_of
from cutline.metrics.meteor.tables import Tables

# WordNet's way from an inflected word to its base form. The first rewrite that gives a listed word counts.
_NOUNS, _VERBS = "s> ses>s xes>x zes>z ches>ch shes>sh men>man ies>y", "es>e es> ed>e ed> ing>e ing>"
_REWRITES = [rewrite.split(">") for rewrite in f"{_NOUNS} {_VERBS} er> est> er>e est>e".split()]
_ENDINGS = tuple(ending for ending, _ in _REWRITES)


class Kind(IntEnum):
    """Why two phrases match, in the order that the aligner tries them."""

    EXACT = 0
    STEM = 1
    SYNONYM = 2
    PARAPHRASE_OF_REFERENCE = 3
    PARAPHRASE_OF_CANDIDATE = 4


class Phrases(NamedTuple):
    """Every word, and every run of words that the paraphrase trie knows. A word's phrase number is its id."""

    nodes: Array  # (phrases,) or -1 for a word that the tables lack
    lengths: Array  # (phrases,)
    phrase: Array  # (occurrences,) sorted by position
    position: Array  # (occurrences,) of the first word, among all words of the corpus


class Relations(NamedTuple):
    """Pairs of phrases. Paraphrases of one kind are ordered by the source's length, then as in the table."""

    candidate: Array
    reference: Array
    kind: Array


def find_phrases(sentences: Ragged, words: list[str], tables: Tables) -> Phrases:
    numbers = tables.numbers_of(words)
    number = numbers[sentences.values]
    extends = sentences.continues & np.roll(number >= 0, -1)  # (positions,) a known word follows
    nodes, phrases, positions = [numbers], [sentences.values], [np.arange(len(number))]
    node, last = number, positions[0]
    while len(longer := (extends[last] & (node >= 0)).nonzero()[0]):
        keys, last = sort_pairs(node[longer] * len(tables.words) + number[last[longer] + 1], last[longer] + 1)
        is_new = changes(keys)
        distinct, which = tables.extend(keys[is_new]), is_new.cumsum() - 1
        node, is_known = distinct[which], distinct >= 0
        found = (node >= 0).nonzero()[0]
        phrases.append((is_known.cumsum() + sum(map(len, nodes)) - 1)[which[found]])
        positions.append(last[found] - len(nodes))
        nodes.append(distinct[is_known])
    position, phrase = sort_pairs(np.concatenate(positions), np.concatenate(phrases))
    lengths = np.arange(1, len(nodes) + 1).repeat([*map(len, nodes)])
    return Phrases(np.concatenate(nodes), lengths, phrase, position)


def find_relations(phrases: Phrases, in_candidates: Array, words: list[str], tables: Tables) -> Relations:
    """The relations of the phrases that `in_candidates` marks."""
    numbers = phrases.nodes[: len(words)]
    own = in_candidates[: len(words)].nonzero()[0]
    source, target = _paraphrases(phrases.nodes, tables)
    pairs = [
        (own, own),
        _sharing(own, _stems(words, numbers, tables)),
        _sharing(own, _synsets(words, numbers, tables)),
        (target[in_candidates[target]], source[in_candidates[target]]),
        (source[in_candidates[source]], target[in_candidates[source]]),
    ]
    candidate, reference = np.concatenate(pairs, axis=1)
    return Relations(candidate, reference, np.arange(len(Kind)).repeat([len(pair[0]) for pair in pairs]))


def _sharing(own: Array, labels: Ragged) -> tuple[Array, Array]:
    """Each of the `own` words with each other word that has one of its labels."""
    own_labels = labels.take(own)
    left, right = Join(own_labels.values, labels.values).pairs()
    first, second = sort_pairs(own[own_labels.owners[left]], labels.owners[right])
    kept = (changes(first) | changes(second)) & (first != second)
    return first[kept], second[kept]


def _stems(words: list[str], numbers: Array, tables: Tables) -> Ragged:
    stems = tables.stems[numbers].tolist()
    unlisted = (numbers < 0).nonzero()[0].tolist()
    for word, stem in zip(unlisted, stems_of([words[word] for word in unlisted]), strict=True):
        stems[word] = stem.encode(errors="replace")
    labels = {stem: label for label, stem in enumerate(stems)}
    return Ragged(np.fromiter(map(labels.__getitem__, stems), np.int64), np.ones(len(words), np.int64))


def _synsets(words: list[str], numbers: Array, tables: Tables) -> Ragged:
    """Each word's own synsets and those of its base form."""
    irregular = (tables.irregular[numbers] & (numbers >= 0)).tolist()
    owners, rewritten = [], []
    for owner, word in enumerate(words):
        if word.endswith(_ENDINGS) and len(word) > 2 and not word.endswith("ss") and not irregular[owner]:
            for ending, replacement in _REWRITES:
                if word.endswith(ending):
                    owners.append(owner)
                    rewritten.append(word.removesuffix(ending) + replacement)
    guesses = tables.numbers_of(rewritten)
    listed = tables.synsets.lengths(guesses) > 0
    owner_of, guesses = np.array(owners, np.int64)[listed], guesses[listed]
    bases = np.full(len(words), -1)
    bases[owner_of[changes(owner_of)]] = guesses[changes(owner_of)]

    parts = tables.synsets.take(numbers), tables.synsets.take(bases), tables.irregular_synsets.take(numbers)
    _, synsets = sort_pairs(np.concatenate([p.owners for p in parts]), np.concatenate([p.values for p in parts]))
    return Ragged(synsets, np.sum([part.lengths for part in parts], axis=0))


def _paraphrases(nodes: Array, tables: Tables) -> tuple[Array, Array]:
    """The source and target of the records that have both among these phrases."""
    phrase_of = np.full(tables.nodes + 1, -1, np.int32)  # The last cell takes the words that the tables lack.
    phrase_of[nodes] = np.arange(len(nodes))
    records = tables.paraphrases.take(nodes)
    target = phrase_of[records.values]
    found = (target >= 0).nonzero()[0]
    return records.starts.searchsorted(found, "right") - 1, target[found]
