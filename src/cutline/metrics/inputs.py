"""Pair each system's captions with their references, or refuse with counts and examples."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, filterfalse
from typing import Any, NamedTuple, TypeVar
from unicodedata import category, normalize

from cutline.data.results import count_with_examples
from cutline.errors import CutlineError
from cutline.metrics.text.ptb import tokenize
from cutline.metrics.text.unspaced import is_unspaced
from cutline.metrics.text.vocabulary import Vocabulary

MAX_CAPTION_CHARACTERS = 10_000

Value = TypeVar("Value")


class Captions(NamedTuple):
    """Everything is in the order of `ids`."""

    ids: list[str]
    candidates: list[tuple[str, ...]]  # (images, systems)
    references: list[Sequence[str]] | None
    unscored: int  # Images that have references and no candidate.


def pair_up(systems: Mapping[str, Mapping[Any, str]], references: Mapping[Any, Sequence[str]] | None) -> Captions:
    if not systems:
        raise CutlineError("there are no results to score")
    by_system = {name: by_text_id(captions, name) for name, captions in systems.items()}
    first_name, first = next(iter(by_system.items()))
    for name, captions in by_system.items():
        if not captions:
            raise CutlineError(f"{name}: there are no captions to score")
        _check_texts({id: [caption] for id, caption in captions.items()}, name)
        if captions.keys() != first.keys():
            raise CutlineError(
                f"a paired comparison needs the same images, but only one of {first_name} and {name} has "
                + count_with_examples(sorted(captions.keys() ^ first.keys()), "image")
            )
    ids = list(first)
    candidates = list(zip(*(map(captions.__getitem__, ids) for captions in by_system.values()), strict=True))
    if references is None:
        return Captions(ids, candidates, None, 0)

    known = {
        id: texts for id, texts in by_text_id(references, "references").items() if texts is not None and len(texts)
    }
    if missing := [id for id in ids if id not in known]:
        raise CutlineError(
            f"{first_name}: there are no references for {count_with_examples(missing, 'image')} of the {len(ids):,}; "
            f"the references cover {count_with_examples(known, 'image')}"
        )
    chosen: dict[str, Sequence[str]] = {id: [text] if isinstance(text := known[id], str) else text for id in ids}
    _check_texts(chosen, "references")
    if not any(text.strip() for texts in chosen.values() for text in texts):
        raise CutlineError(f"every reference of the {len(ids):,} scored images is empty")
    return Captions(ids, candidates, list(chosen.values()), len(known) - len(ids))


def notes_on(captions: Captions, vocabulary: Vocabulary) -> Iterator[str]:
    """What is allowed in the input, but changes the scores in a way that the user may not expect."""
    if captions.unscored:
        total = len(captions.ids) + captions.unscored
        yield f"Scoring a subset: {len(captions.ids):,} of the {total:,} images that have references"
    if empty := [
        id for id, texts in zip(captions.ids, captions.candidates, strict=True) if not all(map(str.strip, texts))
    ]:
        yield f"The caption is empty for {count_with_examples(empty, 'image')}, and is scored as such"
    texts = chain.from_iterable(chain(captions.candidates, captions.references or ()))
    letters = {letter for text in filterfalse(str.isascii, texts) for letter in text if category(letter)[0] in "LM"}
    letters -= {"\ufe0e", "\ufe0f", "\u20e3"}  # These only style an emoji.
    if lost := sorted(letter for letter in letters if not is_unspaced([letter]) and tokenize(f"a{letter}") == ["a"]):
        yield (
            f"COCO's tokenizer drops {count_with_examples(lost, 'character')} of this text and splits words there, so "
            "different words may match: these scores are unreliable for its script"
        )
    accented = (word for word in vocabulary.words if not word.isascii())
    if twins := [word for word in accented if (composed := normalize("NFC", word)) != word and composed in vocabulary]:
        yield (
            f"Accents are encoded in two ways in {count_with_examples(twins, 'word')}. As in COCO evaluation, the two "
            "do not match: convert the captions to Unicode NFC"
        )


def by_text_id(values: Mapping[Any, Value], name: str) -> dict[str, Value]:
    """With ids as text, so that 42 and "42" are one image."""
    if not isinstance(values, Mapping):
        raise CutlineError(f"{name} must be a mapping from image ids, got a {type(values).__name__}")
    result = dict(zip(map(str, values), values.values(), strict=True))
    if len(result) < len(values):
        repeated = [id for id, count in Counter(map(str, values)).items() if count > 1]
        raise CutlineError(f"{name}: more than one entry for {count_with_examples(repeated, 'image')}")
    return result


def _check_texts(captions: Mapping[str, Iterable[Any]], name: str) -> None:
    try:
        longest = max(map(str.__len__, chain.from_iterable(captions.values())))
    except TypeError:
        wrong = [id for id, texts in captions.items() if not all(isinstance(text, str) for text in texts)]
        raise CutlineError(f"{name}: a caption is not text for {count_with_examples(wrong, 'image')}") from None
    if longest > MAX_CAPTION_CHARACTERS:
        wrong = [id for id, texts in captions.items() if max(map(len, texts)) > MAX_CAPTION_CHARACTERS]
        raise CutlineError(
            f"{name}: a caption is longer than the limit of {MAX_CAPTION_CHARACTERS:,} characters for "
            f"{count_with_examples(wrong, 'image')}; shorten it"
        )
