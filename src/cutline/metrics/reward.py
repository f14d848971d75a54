"""CIDEr-D as the reward of self-critical training."""

from collections.abc import Sequence
from itertools import chain
from typing import Literal

import numpy as np

from cutline.errors import UsageError
from cutline.metrics.arrays import Array, Ragged, find, ranges, starts_of
from cutline.metrics.cider import cider, rarity, similarity
from cutline.metrics.corpus import Corpus
from cutline.metrics.ngrams import count_ngrams
from cutline.metrics.text.unspaced import is_unspaced
from cutline.metrics.text.vocabulary import Vocabulary

_END = "<END>"  # Tokens are lower-case, so no caption can hold it.
_WORD_BITS = 32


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
        self._tables = self._count_documents(self._counts if frequencies == "image" else np.ones(len(captions), int))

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

        similarities = []
        entry = np.zeros(1, int)  # Where the previous order's table has each of the batch's n-grams, or -1.
        for ngrams, (keys, rarities) in zip(count_ngrams(corpus), self._tables, strict=True):
            prefix, word = ngrams.spellings()
            entry = find(keys, entry[prefix] << _WORD_BITS | word)
            similarities.append(similarity(ngrams, rarities[entry]))
        return cider(corpus, similarities).reshape(ended.shape)

    def _encode(self, captions: Sequence[str], by_character: Array, ended: Array) -> Ragged:
        sentences = self._vocabulary.split_joined(self._vocabulary.tokenize(captions, by_character))
        return sentences.append(self._vocabulary[_END], ended) if self._count_end else sentences

    def _count_documents(self, document_sizes: Array) -> list[tuple[Array, Array]]:
        """For each order, sorted n-gram keys and their weights. One more weight, the last, serves all other n-grams."""
        tables = []
        entry = np.zeros(1, int)
        for ngrams in count_ngrams(Corpus(self._references, 0, document_sizes)):
            frequencies = ngrams.image_frequencies()
            kept = frequencies > 1  # An n-gram seen once weighs the same as one never seen, and most are seen once.
            prefix, word = ngrams.spellings()
            keys = entry[prefix[kept]] << _WORD_BITS | word[kept]
            tables.append((keys, rarity(np.append(frequencies[kept], 0), self._documents)))
            entry = kept.cumsum() - 1
        return tables
