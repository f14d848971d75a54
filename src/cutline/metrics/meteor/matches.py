"""List the possible matches between each candidate and each of its references."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cutline.errors import CutlineError
from cutline.metrics.arrays import Array, Join, Ragged, batches, ranges, stable_order
from cutline.metrics.corpus import Corpus
from cutline.metrics.meteor.relations import Kind, find_phrases, find_relations
from cutline.metrics.meteor.tables import Tables

MAX_MATCHES = 1_000_000  # For one candidate. They grow with its length times its references' length.
_TABLE_CELLS = 1 << 22
_MATCHES_PER_BATCH = 1 << 16


class Matches(NamedTuple):
    """Starts count from the start of the sentence."""

    pair: Array
    kind: Array
    candidate_start: Array
    candidate_length: Array
    reference_start: Array
    reference_length: Array

    def take(self, rows: Array | slice) -> "Matches":
        return Matches(*(column[rows] for column in self))


class MatchFinder:
    def __init__(self, corpus: Corpus, words: list[str], tables: Tables) -> None:
        self._corpus, self._words = corpus, words
        self._phrases = phrases = find_phrases(corpus.sentences, words, tables)
        self._sentence = corpus.sentences.owners[phrases.position]  # (occurrences,)
        self._is_reference = corpus.is_reference[self._sentence]
        self._image = corpus.image_of[self._sentence]
        in_candidates = np.zeros(len(phrases.nodes), bool)
        in_candidates[phrases.phrase[~self._is_reference]] = True
        self._relations = relations = find_relations(phrases, in_candidates, words, tables)
        counts = np.bincount(relations.candidate, minlength=len(phrases.nodes))
        self._relations_of = Ragged(stable_order(relations.candidate), counts)  # (phrases,) rows
        self._partners = relations.reference[self._relations_of.values]

    def __iter__(self) -> Iterator[Matches]:
        """The matches of a few images at a time, in the order that the aligner tries them."""
        found: list[tuple[Array, Array, Array]] = []
        for links in self._links():
            found.append(links)
            if sum(len(relation) for _, _, relation in found) >= _MATCHES_PER_BATCH:
                yield self._as_matches(*np.concatenate(found, axis=1))
                found = []
        if found:
            yield self._as_matches(*np.concatenate(found, axis=1))

    def _links(self) -> Iterator[tuple[Array, Array, Array]]:
        """Occurrences in a candidate and in a reference of the same image, and the relation between their phrases."""
        corpus, base = self._corpus, len(self._phrases.nodes)
        word_pairs = np.prod(corpus.sentences.lengths[np.stack(corpus.pairs)], axis=0)
        costs = base + np.add.reduceat(word_pairs, corpus.first_pairs[:: corpus.systems])
        in_references = np.zeros(_TABLE_CELLS + base, bool)  # (images, phrases), filled a few images at a time
        for images in batches(costs, _TABLE_CELLS):
            block = slice(*self._image.searchsorted([images.start, images.stop]))
            row, phrase = (self._image[block] - images.start) * base, self._phrases.phrase[block]
            references, candidates = self._is_reference[block].nonzero()[0], (~self._is_reference[block]).nonzero()[0]
            cells = row[references] + phrase[references]

            counts = self._relations_of.lengths[phrase[candidates]]
            entries = ranges(self._relations_of.starts[phrase[candidates]], counts)
            wanted = row[candidates].repeat(counts) + self._partners[entries]
            in_references[cells] = True
            hits = in_references[wanted].nonzero()[0]  # Few are, so this spares the join most of its work.
            in_references[cells] = False
            candidates = block.start + candidates[counts.cumsum().searchsorted(hits, "right")]
            join = Join(wanted[hits], cells)
            self._check_size(candidates, join.counts)
            hit, cell = join.pairs()
            yield candidates[hit], block.start + references[cell], self._relations_of.values[entries[hits[hit]]]

    def _check_size(self, candidates: Array, counts: Array) -> None:
        if (
            counts.sum() > MAX_MATCHES
            and (totals := np.bincount(self._sentence[candidates], counts)).max() > MAX_MATCHES
        ):
            opening = " ".join(self._words[word] for word in self._corpus.sentences[int(totals.argmax())][:8])
            raise CutlineError(
                f"the caption that starts {opening!r} matches its references in {totals.max():,.0f} ways, and METEOR "
                f"aligns at most {MAX_MATCHES:,}: shorten it, or leave meteor out of the metrics"
            )

    def _as_matches(self, candidate: Array, reference: Array, relation: Array) -> Matches:
        corpus, phrases = self._corpus, self._phrases
        first, second = self._sentence[candidate], self._sentence[reference]
        matches = Matches(
            corpus.pair_of(first, second),
            self._relations.kind[relation],
            phrases.position[candidate] - corpus.sentences.starts[first],
            phrases.lengths[phrases.phrase[candidate]],
            phrases.position[reference] - corpus.sentences.starts[second],
            phrases.lengths[phrases.phrase[reference]],
        )
        pair = matches.pair - matches.pair.min(initial=len(corpus.pairs[0]))  # Small keys sort faster.
        kind, start = matches.kind, matches.candidate_start
        # Paraphrases go by source position first, and those of the reference all have the same one.
        source_start = np.where(kind == Kind.PARAPHRASE_OF_REFERENCE, 0, start)
        order = stable_order(pair, matches.reference_start, kind, source_start, relation)

        # Identical sentences use the exact stage only.
        in_place = np.bincount(pair, (kind == Kind.EXACT) & (start == matches.reference_start))[pair]
        identical = (in_place == corpus.sentences.lengths[first]) & (in_place == corpus.sentences.lengths[second])
        return matches.take(order[(~identical | (kind == Kind.EXACT))[order]])
