"""Rows of unequal length, and the sorting and joining that the metrics do in place of loops and dictionaries."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]


class Ragged:
    """Rows of integers, stored end to end."""

    def __init__(self, values: Array, lengths: Array) -> None:
        self.values = values
        self.lengths = lengths

    @classmethod
    def of(cls, rows: Iterable[Sequence[int]]) -> "Ragged":
        rows = list(rows)
        return cls(np.fromiter(chain.from_iterable(rows), np.int32), np.fromiter(map(len, rows), np.int64))

    @classmethod
    def stack(cls, *parts: "Ragged") -> "Ragged":
        return cls(np.concatenate([part.values for part in parts]), np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int) -> list[int]:
        return self.values[self.starts[row] : self.starts[row] + self.lengths[row]].tolist()

    @cached_property
    def starts(self) -> Array:
        return starts_of(self.lengths)

    @cached_property
    def owners(self) -> Array:
        """The row of each value."""
        return owners_of(self.lengths)

    @cached_property
    def offsets(self) -> Array:
        """The place of each value in its row."""
        return ranges(0, self.lengths)

    @cached_property
    def continues(self) -> Array:
        """Whether each value has another after it in its row."""
        continues = np.ones(len(self.values), bool)
        continues[self.lengths.cumsum()[self.lengths > 0] - 1] = False
        return continues

    def take(self, rows: Array) -> "Ragged":
        lengths = self.lengths[rows]
        return Ragged(self.values[ranges(self.starts[rows], lengths)], lengths)

    def holding(self, marked: Array) -> Array:
        """For each row, how many of its values are marked."""
        return np.bincount(self.starts.searchsorted(marked.nonzero()[0], "right") - 1, minlength=len(self))

    def without(self, marked: Array) -> "Ragged":
        return Ragged(self.values[~marked], self.lengths - self.holding(marked))

    def replace(self, rows: Array, replacements: "Ragged") -> "Ragged":
        """`rows` must ascend."""
        if not len(rows):
            return self
        is_replaced = np.zeros(len(self), bool)
        is_replaced[rows] = True
        lengths = self.lengths.copy()
        lengths[rows] = replacements.lengths
        is_new = is_replaced.repeat(lengths)
        values = np.empty(len(is_new), self.values.dtype)
        values[is_new], values[~is_new] = replacements.values, self.values[~is_replaced.repeat(self.lengths)]
        return Ragged(values, lengths)

    def append(self, value: int, where: Array) -> "Ragged":
        """With `value` added to the end of the rows that `where` marks."""
        return Ragged(np.insert(self.values, (self.starts + self.lengths)[where], value), self.lengths + where)


def starts_of(lengths: Array) -> Array:
    return lengths.cumsum() - lengths


def owners_of(lengths: Array) -> Array:
    return np.arange(len(lengths)).repeat(lengths)


def ranges(starts: Array | int, lengths: Array) -> Array:
    """`range(start, start + length)` for each start and length, end to end."""
    values = (starts - starts_of(lengths)).repeat(lengths)
    values += np.arange(len(values))
    return values


def changes(values: Array) -> Array:
    """True where a run of equal values starts."""
    changed = np.empty(len(values), bool)
    changed[:1] = True
    np.not_equal(values[1:], values[:-1], out=changed[1:])
    return changed


def run_lengths(starts: Array, total: int) -> Array:
    return np.append(starts[1:], total)[: len(starts)] - starts


def sort_pairs(major: Array, minor: Array) -> tuple[Array, Array]:
    """Both arrays, sorted by `major` and then `minor`. Neither may be negative."""
    bits = _width(minor)
    if _width(major) + bits > 63:
        order = np.lexsort((minor, major))
        return major[order], minor[order]
    packed = np.left_shift(major, bits, dtype=np.int64)  # numpy sorts values several times faster than indices.
    packed |= minor
    packed.sort()
    minor = packed & ((1 << bits) - 1)
    packed >>= bits
    return packed, minor


def stable_order(*keys: Array) -> Array:
    """The order that sorts by the first key, then by the second, and so on. No key may be negative."""
    widths = [_width(key) for key in keys]
    if sum(widths) > 63:
        return np.lexsort(keys[::-1])
    packed = keys[0].astype(np.int64)
    for key, width in zip(keys[1:], widths[1:], strict=True):
        packed <<= width
        packed |= key
    return sort_pairs(packed, np.arange(len(packed)))[1]


def find(table: Array, keys: Array) -> Array:
    """The index of each key in a sorted table, or -1."""
    if not len(table):
        return np.full(len(keys), -1)
    index = table.searchsorted(keys)
    return np.where(table.take(index, mode="clip") == keys, index, -1)


class Join:
    """Every (i, j) with left[i] == right[j]. `counts` tells how many each i has, before any is made."""

    def __init__(self, left: Array, right: Array) -> None:
        keys, self._order = sort_pairs(right, np.arange(len(right)))
        self._first = keys.searchsorted(left)
        self.counts = keys.searchsorted(left, "right") - self._first

    def pairs(self) -> tuple[Array, Array]:
        return owners_of(self.counts), self._order[ranges(self._first, self.counts)]


def batches(costs: Array, budget: int) -> Iterator[slice]:
    """Consecutive items whose costs, not counting the last item's, add up to less than the budget."""
    edges = [*changes(starts_of(costs) // budget).nonzero()[0].tolist(), len(costs)]
    return (slice(start, stop) for start, stop in pairwise(edges))


def _width(values: Array) -> int:
    return int(values.max(initial=0)).bit_length()
