"""GRIT's kind of vocabulary: whole words in lower case, without punctuation."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from cutline.folder.vocabulary import Vocabulary

SPECIAL = UNKNOWN, PADDING, START, END = "<unk>", "<pad>", "<bos>", "<eos>"

_CLITIC = r"(?:s|re|m|ll|ve|d)\b"
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_LETTERS = rf"[\w&&[^{_UNSPACED}]]+"
# Cuts "don't" into "do n't" and "man's" into "man 's", keeps "t.v" and "o'clock" whole, and drops stops and hyphens.
_WORD = rf"{_LETTERS}(?=n't\b)|(?<=\w)'{_CLITIC}|{_LETTERS}(?:(?:\.|'(?!{_CLITIC})){_LETTERS})*|[^\s.?!,:;'`-]"


class Words(Vocabulary):
    unknown: int

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__(tokenizer, START, END)
        self.unknown, self.padding = self._required(UNKNOWN), self._required(PADDING)

    @staticmethod
    def blank(words: Sequence[str] = ()) -> Tokenizer:
        """Stored models are checked against these settings, so a change must keep the old ones as another kind."""
        tokenizer = Tokenizer(models.WordLevel({word: place for place, word in enumerate(words)}, UNKNOWN))
        steps = [normalizers.NFC(), normalizers.Lowercase(), normalizers.Replace("’", "'")]
        tokenizer.normalizer = normalizers.Sequence(steps)
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_WORD), "removed", invert=True)
        return tokenizer

    @classmethod
    def of(cls, words: Sequence[str]) -> Self:
        """A word's id is its place. The special tokens are cut up like any text, so no caption can spell one."""
        return cls(cls.blank(words))

    @classmethod
    def learn(cls, captions: Iterable[str], size: int, min_count: int) -> Self:
        return cls.of(SPECIAL).extended(captions, size - len(SPECIAL), min_count)[0]

    def extended(self, captions: Iterable[str], most: int, min_count: int = 1) -> tuple[Self, list[list[int]]]:
        """A new word starts as the unknown word, which is what the model has taken it for."""
        normalise, cut = self._tokenizer.normalizer.normalize_str, self._tokenizer.pre_tokenizer.pre_tokenize_str
        counts, known = Counter(word for caption in captions for word, _ in cut(normalise(caption))), self.ids()
        new = [word for word in sorted(counts.keys() - known.keys()) if counts[word] >= min_count]
        new = sorted(new, key=counts.__getitem__, reverse=True)[:most]
        return self.of([*sorted(known, key=known.__getitem__), *new]), [[self.unknown]] * len(new)

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self._tokenizer.id_to_token(token) or "" for token in tokens)
