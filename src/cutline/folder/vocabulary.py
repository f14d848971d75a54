"""Text to tokens and back."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from tokenizers import Tokenizer, models

from cutline.errors import CutlineError
from cutline.folder.tokenizer_file import parse_tokenizer


class Vocabulary(ABC):
    unknown: int | None = None
    padding: int | None = None

    def __init__(self, tokenizer: Tokenizer, start: str, end: str) -> None:
        self._tokenizer = tokenizer
        self.start, self.end = self._required(start), self._required(end)

    @staticmethod
    def read(path: Path) -> "Vocabulary":
        try:
            return Vocabulary.from_json(path.read_text(encoding="utf-8"))
        except ValueError as error:
            raise CutlineError(f"{path} is damaged: {error}") from error

    @staticmethod
    def from_json(text: str) -> "Vocabulary":
        from cutline.folder.bpe import BytePairs
        from cutline.folder.words import Words

        kinds = [BytePairs.blank(lowercase=False), BytePairs.blank(lowercase=True), Words.blank()]
        tokenizer = parse_tokenizer(text, kinds)
        return Words(tokenizer) if isinstance(tokenizer.model, models.WordLevel) else BytePairs(tokenizer)

    @abstractmethod
    def extended(self, captions: Iterable[str], most: int) -> tuple[Self, list[list[int]]]:
        """With tokens for new words. Known ones keep their ids; each new one comes with known ones that it is like."""

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str: ...

    def __len__(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    def ids(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab())

    def to_json(self) -> str:
        return str(self._tokenizer.to_str())

    def encode(self, captions: Sequence[str]) -> list[list[int]]:
        whole = [caption.encode(errors="replace").decode() for caption in captions]  # No lone surrogates.
        return [encoding.ids for encoding in self._tokenizer.encode_batch_fast(whole)]

    def count(self, captions: Sequence[str]) -> list[int]:
        """The tokens that each caption takes, its end token included."""
        return [len(tokens) + 1 for tokens in self.encode(captions)]

    def _required(self, token: str) -> int:
        if (found := self._tokenizer.token_to_id(token)) is None:
            raise ValueError(f"it lacks the token {token}")
        return int(found)
