"""CIDEr-D as the reward of self-critical training."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Literal

import numpy as np

from cutline.errors import UsageError
from cutline.metrics.arrays import Array, Ragged, batches, find, ranges, starts_of
from cutline.metrics.cider import Cider, rarity
from cutline.metrics.corpus import Corpus
from cutline.metrics.ngrams import MAX_ORDER, Ngrams, count_ngrams
from cutline.metrics.text.unspaced import is_unspaced
from cutline.metrics.text.vocabulary import Vocabulary

_END = "<END>"  # Tokens are lower-case, so no caption can hold it.
_WORD_BITS = 32
_CAPTIONS_PER_BLOCK = 20_000


class CiderReward:
    """Scores sampled captions against their images' references, with n-gram weights from the whole training set.

    `count_end` makes the end of a caption a word, so that stopping mid-phrase costs reward. `frequencies` says what
    counts as a document for the weights: an image with all its references, as in evaluation, or each caption.
    """

    def __init__(
        self,
        references: Sequence[Sequence[str]],
        *,
        count_end: bool = True,
        frequencies: Literal["image", "caption"] = "image",
    ) -> None:
        if frequencies not in ("image", "caption"):
            raise UsageError(f"frequencies must be 'image' or 'caption', got {frequencies!r}")
        if any(isinstance(captions, str) or not captions for captions in references):
            raise UsageError("the reward needs a list of at least one reference caption for each image")
        self._counts = np.fromiter(map(len, references), np.int64)
        self._documents = len(references) if frequencies == "image" else int(self._counts.sum())
        if self._documents < 2:
            raise UsageError("the reward weighs words by how few images have them, so it needs at least two images")
        self.signature = f"cider-d|end:{'counted' if count_end else 'ignored'}|df:{self._documents} {frequencies}s"
        self._count_end = count_end
        self._vocabulary = Vocabulary()
        self._by_character = np.fromiter(map(is_unspaced, references), bool)
        self._first_references = starts_of(self._counts)
        captions = list(chain.from_iterable(references))
        self._references = self._encode(captions, self._by_character.repeat(self._counts), np.ones(len(captions), bool))
        self._keys = [np.zeros(0, np.int64)] * MAX_ORDER
        self._rarities: list[Array] = []
        for order in range(MAX_ORDER):
            self._fill_table(order, self._counts if frequencies == "image" else np.ones(len(captions), int))

    def __call__(
        self, images: Sequence[int] | Array, samples: Sequence[Sequence[str]], ended: Sequence[Sequence[bool]] | Array
    ) -> Array:
        """(images, samples) rewards from 0 to 10. `ended` is False for a sample cut off at the length limit."""
        images, ended = np.asarray(images), np.asarray(ended, bool)
        if ended.ndim != 2 or len(images) != len(ended) or list(map(len, samples)) != [ended.shape[1]] * len(ended):
            raise ValueError("each image needs the same number of samples, and a flag for each")
        per_image, counts = ended.shape[1], self._counts[images]
        texts = list(chain.from_iterable(samples))
        sampled = self._encode(texts, self._by_character[images].repeat(per_image), ended.ravel())
        references = self._references.take(ranges(self._first_references[images], counts))
        image_of = np.arange(len(images))
        order = np.concatenate([image_of.repeat(per_image), image_of.repeat(counts)]).argsort(kind="stable")
        corpus = Corpus(Ragged.stack(sampled, references).take(order), per_image, counts)

        cider = Cider(corpus)
        for ngrams, _, entry in self._look_up(corpus):
            cider.add(ngrams, self._rarities[ngrams.order][entry])
        return cider.scores().reshape(ended.shape)

    def _encode(self, captions: Sequence[str], by_character: Array, ended: Array) -> Ragged:
        sentences = self._vocabulary.split_joined(self._vocabulary.tokenize(captions, by_character))
        return sentences.append(self._vocabulary[_END], ended) if self._count_end else sentences

    def _look_up(self, corpus: Corpus) -> Iterator[tuple[Ngrams, Array, Array]]:
        """Each order's n-grams, their keys, and their entries in that order's table or -1.

        A key is made of the last word and the prefix's entry. It is negative if the prefix has none.
        """
        entry = np.zeros(1, int)
        for ngrams, table in zip(count_ngrams(corpus), self._keys, strict=True):
            prefix, word = ngrams.spellings()
            keys = entry[prefix] << _WORD_BITS | word
            entry = find(table, keys)
            yield ngrams, keys, entry

    def _fill_table(self, order: int, document_sizes: Array) -> None:
        """Count a few documents at a time, which keeps memory low. The tables of the lower orders must be filled."""
        found = []
        firsts = starts_of(document_sizes)
        for block in batches(document_sizes, _CAPTIONS_PER_BLOCK):
            sizes = document_sizes[block]
            corpus = Corpus(self._references.take(ranges(firsts[block], sizes)), 0, sizes)
            ngrams, keys, _ = next(islice(self._look_up(corpus), order, None))
            found.append(keys[keys >= 0].repeat(ngrams.image_frequencies()[keys >= 0]))
        keys, frequencies = np.unique(np.concatenate(found), return_counts=True)
        kept = frequencies > 1  # An n-gram seen once weighs the same as one never seen, and most are seen once.
        self._keys[order] = keys[kept]
        self._rarities.append(rarity(np.append(frequencies[kept], 0), self._documents))  # The last serves entry -1.
