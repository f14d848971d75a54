"""METEOR's beam search for the best set of matches, run for many sentence pairs at once.

Paths are ranked by gain, then by fewer chunks, then by less distance. Two details look like mistakes and are needed
to give METEOR 1.5's numbers: gain is rounded down to an integer, and an optional match charges its distance to the
later siblings of its path instead of to the path itself.
"""

import numpy as np

from cutline.metrics.arrays import Array, changes, owners_of, ranges, stable_order, starts_of
from cutline.metrics.meteor.matches import Matches
from cutline.metrics.meteor.relations import Kind

_BEAM = 40
_CLOSED = -1
_NO_MATCH = -1


def align(matches: Matches) -> Matches:
    """The chosen matches, ordered by pair and place in the reference."""
    if not len(matches.pair):
        return matches
    is_first = changes(matches.pair)
    firsts, pair_of = is_first.nonzero()[0], is_first.cumsum() - 1
    candidate_end = matches.candidate_start + matches.candidate_length
    reference_end = matches.reference_start + matches.reference_length
    forced = _alone(pair_of, firsts, matches.candidate_start, candidate_end)
    forced &= _alone(pair_of, firsts, matches.reference_start, reference_end)
    gains = np.where(matches.kind == Kind.EXACT, 2, matches.candidate_length // 2 + matches.reference_length // 2)
    distances = abs(matches.reference_start - matches.candidate_start)
    # A phrase has at most seven words, so its bits lie within two bytes of a path's used candidate words.
    byte = matches.candidate_start // 8
    bits = (((1 << matches.candidate_length) - 1) << (matches.candidate_start - 8 * byte)).astype(np.uint16)

    # A slot is a position in a pair's reference. After its last match a pair needs one more, to close its chunk.
    steps = np.maximum.reduceat(reference_end, firsts) + 1
    first_slots = starts_of(steps)
    slot_of = first_slots[pair_of] + matches.reference_start
    listed = np.bincount(slot_of, minlength=steps.sum())
    first_listed = starts_of(listed)
    may_skip = np.ones(len(listed), bool)
    may_skip[slot_of[forced]] = False

    # An entry for each path, by pair and then by rank.
    pair = np.arange(len(firsts))
    rank, gain, chunks, distance, next_free = np.zeros((5, len(pair)), np.int64)
    open_end = np.full(len(pair), _CLOSED)  # Where in the candidate the open chunk would go on.
    used = np.zeros((len(pair), byte.max() + 2), np.uint8)
    history = []

    for position in range(steps.max()):
        slot = first_slots[pair] + position
        is_free, is_open = next_free <= position, open_end != _CLOSED
        counts = listed[slot] * is_free
        parent, match = owners_of(counts), ranges(first_listed[slot], counts)
        fits = (_two_bytes(used)[parent * used.shape[1] + byte[match]] & bits[match] == 0).nonzero()[0]
        parent, match = parent[fits], match[fits]
        stays = (may_skip[slot] | ~is_free).nonzero()[0]  # These skip the word, or are inside a matched phrase.

        paid = np.append(0, distances[match].cumsum())
        children = np.bincount(parent, minlength=len(pair))
        last_child = children.cumsum()
        distance -= paid[last_child - children]
        breaks = is_open[parent] & (open_end[parent] != matches.candidate_start[match])

        distance = np.append(
            distance[parent] + np.where(forced[match], paid[1:], paid[:-1]), (distance + paid[last_child])[stays]
        )
        gain = np.append(gain[parent] + gains[match], gain[stays])
        chunks = np.append(chunks[parent] + breaks, (chunks + (is_free & is_open))[stays])
        open_end = np.append(candidate_end[match], np.where(is_free, _CLOSED, open_end)[stays])
        next_free = np.append(reference_end[match], next_free[stays])
        parent, match = np.append(parent, stays), np.append(match, np.full(len(stays), _NO_MATCH))

        pair = pair[parent]
        order = stable_order(pair, gain.max() - gain, chunks, distance, rank[parent])
        sizes = np.bincount(pair, minlength=len(steps))
        leaders = starts_of(sizes)
        winners = parent[order[leaders[steps == position + 1]]]
        sizes = np.minimum(sizes, _BEAM) * (steps > position + 1)
        pair, rank = owners_of(sizes), ranges(0, sizes)
        kept = order[leaders[pair] + rank]
        gain, chunks, distance, open_end, next_free, parent, match = (
            values[kept] for values in (gain, chunks, distance, open_end, next_free, parent, match)
        )
        used = used.take(parent, axis=0)
        grown = (match != _NO_MATCH).nonzero()[0]
        _two_bytes(used)[grown * used.shape[1] + byte[match[grown]]] |= bits[match[grown]]
        history.append((parent.astype(np.int32), match.astype(np.int32), winners))

    return matches.take(_trace_back(history))


def _alone(pair_of: Array, firsts: Array, start: Array, end: Array) -> Array:
    """Whether no other match of the pair covers any of a match's words."""
    offset = starts_of(np.maximum.reduceat(end, firsts))[pair_of]
    start, end = start + offset, end + offset
    cover = (np.bincount(start, minlength=end.max() + 1) - np.bincount(end)).cumsum()
    total = np.append(0, cover.cumsum())
    return total[end] - total[start] == end - start


def _two_bytes(used: Array) -> Array:
    """A view with an element at each byte, made of that byte and the next."""
    return np.ndarray((max(used.size - 1, 0),), "<u2", used, strides=(1,))


def _trace_back(history: list[tuple[Array, Array, Array]]) -> Array:
    paths = np.zeros(0, np.int64)
    taken = []
    for parent, match, winners in reversed(history):
        taken.append(match[paths])
        paths = np.append(parent[paths], winners)
    rows = np.concatenate(taken)
    return np.sort(rows[rows != _NO_MATCH])
