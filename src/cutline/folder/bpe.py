"""Byte-level BPE: every text can be written, so there is no unknown token."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from cutline.folder.vocabulary import Vocabulary

START, END = "<start>", "<end>"

_FIRST_LETTER = 0x10000  # From here on, a million code points in a row are valid characters.
_NEW_TOKEN_USES = 5  # A rarer token could not be learnt; its word is still written in pieces.
_LONGEST_WORD = 1000  # Bytes. Merging inside a longer run of letters takes quadratic time.


class BytePairs(Vocabulary):
    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__(tokenizer, START, END)
        tokenizer.encode_special_tokens = True  # A caption that spells "<end>" means the text.

    @staticmethod
    def blank(*, lowercase: bool) -> Tokenizer:
        """Stored models are checked against these settings, so a change must keep the old ones as another kind."""
        tokenizer = Tokenizer(models.BPE())
        steps = [normalizers.NFC(), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip()]
        tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.Lowercase()] if lowercase else steps)
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens([START, END])
        return tokenizer

    @classmethod
    def learn(cls, captions: Iterable[str], size: int, *, lowercase: bool) -> Self:
        tokenizer = cls.blank(lowercase=lowercase)
        trainer = trainers.BpeTrainer(
            vocab_size=size,
            min_frequency=2,
            special_tokens=[START, END],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        cutter = cls.blank(lowercase=lowercase)  # The other one is locked while it trains.

        def learnable(caption: str) -> bool:
            short = len(caption.encode()) <= _LONGEST_WORD  # Which spares nearly all captions a second cutting.
            return short or all(len(word) <= _LONGEST_WORD for word in _words(cutter, caption))

        tokenizer.train_from_iterator(filter(learnable, captions), trainer)
        return cls(tokenizer)

    def extended(self, captions: Iterable[str], most: int) -> tuple[Self, list[list[int]]]:
        """Continue BPE on `captions`. A new token is made of the known ones that it joins."""
        tokenizer = self._tokenizer
        # Each known token becomes one character, so that a trainer starts from where these merges end.
        words = Counter(word for text in captions for word in _words(tokenizer, text) if len(word) <= _LONGEST_WORD)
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
        return type(self)(Tokenizer.from_str(json.dumps(saved))), parts

    def decode(self, tokens: Sequence[int]) -> str:
        """One line of text. Bytes that make no character, as when a caption is cut off inside one, are dropped."""
        return " ".join(self._tokenizer.decode(tokens).replace("\ufffd", "").split())


def _words(tokenizer: Tokenizer, caption: str) -> list[str]:
    """The pieces that merges stay inside, with a character for each byte."""
    return [word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalizer.normalize_str(caption))]
