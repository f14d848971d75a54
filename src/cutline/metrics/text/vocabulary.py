"""Captions as rows of word ids."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain

import numpy as np

from cutline.metrics.arrays import Array, Ragged
from cutline.metrics.text.ptb import plain_word, tokenize
from cutline.metrics.text.unspaced import tokenize_by_character

_NOT_PLAIN, _PUNCTUATION = -1, -2
_CAPTIONS_PER_BLOCK = 256  # Their split words stay in the processor's cache.


class Vocabulary(dict[str, int]):
    """Gives each word an id when it is first looked up."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self._joined: list[int] = []  # Words that may hold a space of some kind.
        self._chunk_ids = _ChunkIds(self)

    def __missing__(self, word: str) -> int:
        self[word] = id = len(self.words)
        self.words.append(word)
        if not word.isprintable():
            self._joined.append(id)
        return id

    def encode(self, sentences: Iterable[Iterable[str]]) -> Ragged:
        return Ragged.of([[*map(self.__getitem__, words)] for words in sentences])

    def decode(self, sentences: Ragged, row: int) -> str:
        return " ".join(map(self.words.__getitem__, sentences[row]))

    def tokenize(self, captions: Sequence[str], by_character: Array) -> Ragged:
        """Most captions hold plain words only. Those are looked up, and just the rest go through the tokenizer."""
        blocks = range(0, len(captions), _CAPTIONS_PER_BLOCK)
        sentences = Ragged.stack(*(self._look_up(captions[start : start + _CAPTIONS_PER_BLOCK]) for start in blocks))
        sentences = sentences.without(sentences.values == _PUNCTUATION)
        rows = (sentences.holding(sentences.values == _NOT_PLAIN) | by_character).nonzero()[0]
        tokens = ((tokenize_by_character if by_character[row] else tokenize)(captions[row]) for row in rows.tolist())
        return sentences.replace(rows, self.encode(tokens))

    def rewrite(self, sentences: Ragged, affected: Sequence[int], split: Callable[[str], list[str]]) -> Ragged:
        """With `split` applied to the text of each sentence that holds one of the `affected` words."""
        is_affected = np.zeros(len(self), bool)
        is_affected[affected] = True
        rows = sentences.holding(is_affected.take(sentences.values)).nonzero()[0]
        return sentences.replace(rows, self.encode(split(self.decode(sentences, row)) for row in rows.tolist()))

    def split_joined(self, sentences: Ragged) -> Ragged:
        """With the parts of tokens such as "1 1/2", which a no-break space joins, as words of their own."""
        return self.rewrite(sentences, self._joined, str.split)

    def _look_up(self, captions: Sequence[str]) -> Ragged:
        chunks = [*map(str.split, captions)]
        ids = np.fromiter(map(self._chunk_ids.__getitem__, chain.from_iterable(chunks)), np.int32)
        return Ragged(ids, np.fromiter(map(len, chunks), np.int64))


class _ChunkIds(dict[str, int]):
    """The word id of each run of text between spaces, such as "Dog,"."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.update(dict.fromkeys(".,", _PUNCTUATION))  # Many models write "a dog ."

    def __missing__(self, chunk: str) -> int:
        word = plain_word(chunk)
        self[chunk] = id = self._vocabulary[word] if word else _NOT_PLAIN
        return id
