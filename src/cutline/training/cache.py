"""Arrays with a row per item, computed once and kept on disk in memory-mapped shards."""

import random
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from cutline.console import progress
from cutline.errors import CutlineError
from cutline.files import cache_folder, key_of, written_aside

Item = TypeVar("Item")


class CachedRows:
    def __init__(self, shards: list[Path], shard_size: int) -> None:
        self.shards, self.shard_size = shards, shard_size

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """A shard is mapped only while it is read, so memory does not grow with the cache."""
        shard_of, row_in_shard = np.divmod(rows, self.shard_size)
        parts = [
            np.load(self.shards[shard], mmap_mode="r")[row_in_shard[shard_of == shard]] for shard in np.unique(shard_of)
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
    folder = cache_folder("features")
    starts = range(0, len(items), shard_size)
    shards = [
        folder / f"{key_of(settings, [identify(item) for item in items[start : start + shard_size]])}.npy"
        for start in starts
    ]
    missing = {start: shard for start, shard in zip(starts, shards, strict=True) if not _is_whole(shard)}
    if missing:
        count = sum(min(shard_size, len(items) - start) for start in missing)
        _require_space(folder, count * compute(items[:1]).nbytes)
        with progress(description, count) as advance:
            # Processes that share a cache each take the shards in their own order, and so share the work.
            for start, shard in random.Random().sample(list(missing.items()), len(missing)):
                chunk = items[start : start + shard_size]
                if not _is_whole(shard):  # Another run may have got there first.
                    rows = compute(chunk)
                    with written_aside(shard) as aside, aside.open("wb") as file:
                        np.save(file, rows)
                advance(len(chunk))
    return CachedRows(shards, shard_size)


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
