"""The tokenized captions that the word-based metrics work on."""

from functools import cached_property

import numpy as np

from cutline.metrics.arrays import Array, Ragged, owners_of, ranges, starts_of


class Corpus:
    """Sentences image by image: a candidate from each system, then the image's references.

    A pair is a candidate with one of its image's references. Pairs are ordered by candidate, then by reference.
    """

    def __init__(self, sentences: Ragged, systems: int, reference_counts: Array) -> None:
        self.sentences = sentences
        self.systems = systems
        self.reference_counts = reference_counts  # (images,)
        self.images = len(reference_counts)
        self.image_of = owners_of(reference_counts + systems)  # (sentences,)
        self.reference_number = ranges(-systems, reference_counts + systems)  # (sentences,), negative for candidates
        self.is_reference = self.reference_number >= 0
        self.candidates = (~self.is_reference).nonzero()[0]  # (images * systems,)
        self.pair_counts = reference_counts.repeat(systems)  # (candidates,)
        self.first_pairs = starts_of(self.pair_counts)  # (candidates,)

    @cached_property
    def sentence_of(self) -> Array:
        """(words,) As `sentences.owners`, in half the memory: it is the largest array that BLEU and CIDEr-D keep."""
        return np.arange(len(self.sentences), dtype=np.int32).repeat(self.sentences.lengths)

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """The candidate sentence and the reference sentence of each pair."""
        first_references = self.candidates - self.reference_number[self.candidates]
        return self.candidates.repeat(self.pair_counts), ranges(first_references, self.pair_counts)

    def pair_of(self, candidate: Array, reference: Array) -> Array:
        number = (self.image_of[candidate] + 1) * self.systems + self.reference_number[candidate]
        return self.first_pairs[number] + self.reference_number[reference]

    def over_references(self, reduction: np.ufunc, values: Array) -> Array:
        """(pairs,) to (candidates,)."""
        return reduction.reduceat(values, self.first_pairs)

    def with_sentences(self, sentences: Ragged) -> "Corpus":
        return self if sentences is self.sentences else Corpus(sentences, self.systems, self.reference_counts)
