"""Arrays with a row per item, computed once and kept on disk in memory-mapped shards."""

import random
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from cutline.console import progress
from cutline.errors import CutlineError
from cutline.files import cache_folder, key_of, remove_partials, written_aside

Item = TypeVar("Item")


class CachedRows:
    def __init__(self, shards: list[Path], starts: list[int]) -> None:
        self.shards, self.starts = shards, np.array(starts)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """A shard is mapped only while it is read, so memory does not grow with the cache."""
        shard_of = np.searchsorted(self.starts, rows, side="right") - 1
        parts = [
            np.load(self.shards[shard], mmap_mode="r")[rows[shard_of == shard] - self.starts[shard]]
            for shard in np.unique(shard_of)
        ]
        return np.concatenate(parts)[np.argsort(np.argsort(shard_of, kind="stable"))]


def cache_rows(
    description: str,
    items: Sequence[Item],
    compute: Callable[[Sequence[Item]], np.ndarray],
    *,
    identify: Callable[[Item], object],
    settings: object,
    shard_size: int,
) -> CachedRows:
    """Compute the shards that are missing. A shard's name covers `settings` and the identity of each of its items."""
    folder, shards, starts = cache_folder("features"), [], [0]
    for identities in _cut(map(identify, items), shard_size):
        shards.append(folder / f"{key_of(settings, identities)}.npy")
        starts.append(starts[-1] + len(identities))
    missing = [(shard, *span) for shard, span in zip(shards, pairwise(starts), strict=True) if not _is_whole(shard)]
    if missing:
        remove_partials(folder, older_than=3600)
        count = sum(end - start for _, start, end in missing)
        _require_space(folder, count * compute(items[:1]).nbytes)
        random.Random().shuffle(missing)  # Processes that share a cache each take their own order, and share the work.
        with progress(description, count) as advance:
            for shard, start, end in missing:
                if not _is_whole(shard):
                    rows = compute(items[start:end])
                    with written_aside(shard) as aside, aside.open("wb") as file:
                        np.save(file, rows)
                advance(end - start)
    return CachedRows(shards, starts)


def _cut(identities: Iterable[object], most: int) -> Iterator[list[object]]:
    """Shards end where the items say, not at fixed places, so adding or removing an item spoils few of them."""
    shard = []
    for identity in identities:
        shard.append(identity)
        if len(shard) == most or zlib.crc32(ascii(identity).encode()) % most < 2:
            yield shard
            shard = []
    if shard:
        yield shard


def _is_whole(shard: Path) -> bool:
    try:
        np.load(shard, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return False
    return True


def _require_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise CutlineError(
            f"the feature cache needs {needed / 1e9:.1f} GB but {folder} has {free / 1e9:.1f} GB free; "
            "free some space or set CUTLINE_CACHE to a folder on a larger disk"
        )
