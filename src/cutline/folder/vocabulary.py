"""Byte-level BPE: every text can be written, so there is no unknown token."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from cutline.errors import CutlineError

START, END = "<start>", "<end>"

_FIRST_LETTER = 0x10000  # From here on, a million code points in a row are valid characters.
_NEW_TOKEN_USES = 5  # A rarer token could not be learnt; its word is still written in pieces.
_LONGEST_WORD = 1000  # Bytes. Merging inside a longer run of letters takes quadratic time.


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        tokenizer.encode_special_tokens = True  # A caption that spells "<end>" means the text.
        start, end = tokenizer.token_to_id(START), tokenizer.token_to_id(END)
        if start is None or end is None:
            raise ValueError(f"it lacks the tokens {START} and {END}")
        self.start, self.end = start, end

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(Tokenizer.from_buffer(path.read_bytes()))
        except ValueError as error:
            raise CutlineError(f"{path} is damaged: {error}") from error

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(Tokenizer.from_str(text))

    @classmethod
    def learn(cls, captions: Iterable[str], size: int, *, lowercase: bool) -> Self:
        tokenizer = Tokenizer(models.BPE())
        steps = [normalizers.NFC(), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip()]
        tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.Lowercase()] if lowercase else steps)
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

    def extended(self, captions: Iterable[str], most: int) -> tuple[Self, list[list[int]]]:
        """Continue BPE on `captions`. Known tokens keep their ids; each new one comes with the known ones it joins."""
        tokenizer = self._tokenizer
        # Each known token becomes one character, so that a trainer starts from where these merges end.
        words = Counter(
            word
            for caption in captions
            for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalizer.normalize_str(caption))
            if len(word) <= _LONGEST_WORD
        )
        spelt = {
            word: "".join(chr(_FIRST_LETTER + token.id) for token in tokenizer.model.tokenize(word)) for word in words
        }
        spelt = {word: letters for word, letters in spelt.items() if len(letters) > 1}
        learner = Tokenizer(models.BPE())
        size = len(set().union(*spelt.values())) + most
        trainer = trainers.BpeTrainer(vocab_size=size, min_frequency=_NEW_TOKEN_USES, show_progress=False)
        learner.train_from_iterator(([letters] * words[word] for word, letters in spelt.items()), trainer)

        saved, parts = json.loads(self.to_json()), []
        ids = saved["model"]["vocab"]
        spellings = {token: spelling for spelling, token in ids.items()}
        for pair in json.loads(learner.to_str())["model"]["merges"]:
            halves = [[ord(letter) - _FIRST_LETTER for letter in half] for half in pair]
            left, right = ("".join(spellings[token] for token in half) for half in halves)
            saved["model"]["merges"].append([left, right])
            if left + right not in ids:
                ids[left + right] = len(ids)
                parts.append(halves[0] + halves[1])
        return self.from_json(json.dumps(saved)), parts

    def __len__(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    def to_json(self) -> str:
        return str(self._tokenizer.to_str())

    def encode(self, captions: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._tokenizer.encode_batch_fast(captions)]

    def count(self, captions: Sequence[str]) -> list[int]:
        """The tokens that each caption takes, its end token included."""
        return [len(tokens) + 1 for tokens in self.encode(captions)]

    def decode(self, tokens: Sequence[int]) -> str:
        """One line of text. Bytes that make no character, as when a caption is cut off inside one, are dropped."""
        return " ".join(self._tokenizer.decode(tokens).replace("\ufffd", "").split())
