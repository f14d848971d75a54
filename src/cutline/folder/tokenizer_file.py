"""Checking a tokenizer.json before the `tokenizers` library sees it.

On many odd settings the library panics, some only once it is given text. Catching that would not do, since the panic
has been printed by then. So only the tokens and the merges may differ from what cutline writes.
"""

from collections.abc import Iterable
from typing import Any

import msgspec
from tokenizers import Tokenizer

_LEARNT = ("vocab", "merges")


class _Model(msgspec.Struct):
    type: str
    vocab: dict[str, int]
    merges: list[tuple[str, str]] = []


class _Required(msgspec.Struct):
    normalizer: dict[str, Any]
    pre_tokenizer: dict[str, Any]
    decoder: dict[str, Any] | None
    model: _Model


def parse_tokenizer(text: str, kinds: Iterable[Tokenizer]) -> Tokenizer:
    """Raises ValueError unless it is sound, and has the settings of one of `kinds`."""
    try:
        saved = msgspec.json.decode(text)
        model = msgspec.convert(saved, _Required).model
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(str(error)) from error
    if changed := min((_changes(saved, msgspec.json.decode(kind.to_str())) for kind in kinds), key=len):
        raise ValueError(f"its setting {changed[0].lstrip('.')} was changed; restore it")
    if sorted(model.vocab.values()) != list(range(len(model.vocab))):
        raise ValueError("its tokens are not numbered from 0, each with a number of its own")
    for left, right in model.merges:
        for token in (left, right, left + right):
            if token not in model.vocab:
                raise ValueError(f"a merge needs the token {token!r}, which it lacks")
    # Not `text`: of a key that is given twice, the library would read both.
    return Tokenizer.from_buffer(msgspec.json.encode(saved))


def _changes(saved: Any, own: Any, place: str = "") -> list[str]:
    """The places of the settings that differ. Keys on one side only pass, since the library's releases add some."""
    if isinstance(saved, dict) and isinstance(own, dict) and saved.keys() & own.keys():
        keys = [key for key in own if key in saved and key not in _LEARNT]
    elif isinstance(saved, list) and isinstance(own, list) and len(saved) == len(own):
        keys = list(range(len(own)))
    else:
        return [] if saved == own else [place]
    return [change for key in keys for change in _changes(saved[key], own[key], f"{place}.{key}")]
