"""Byte-level BPE: every text can be written, so there is no unknown token."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from cutline.errors import CutlineError

START, END = "<start>", "<end>"


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        tokenizer.encode_special_tokens = True  # A caption that spells "<end>" means the text.
        self.start: int = tokenizer.token_to_id(START)
        self.end: int = tokenizer.token_to_id(END)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(Tokenizer.from_buffer(path.read_bytes()))
        except ValueError as error:
            raise CutlineError(f"{path} is damaged: {error}") from error

    @classmethod
    def learn(cls, captions: Iterable[str], size: int, *, lowercase: bool) -> Self:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), *[normalizers.Lowercase()] * lowercase])
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=size,
            min_frequency=2,
            special_tokens=[START, END],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator(captions, trainer)
        return cls(tokenizer)

    def __len__(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    def to_json(self) -> str:
        return str(self._tokenizer.to_str())

    def encode(self, captions: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._tokenizer.encode_batch_fast(captions)]

    def decode(self, tokens: Sequence[int]) -> str:
        """One line of text. Bytes that make no character, as when a caption is cut off inside one, are dropped."""
        return " ".join(self._tokenizer.decode(tokens).replace("\ufffd", "").split())
