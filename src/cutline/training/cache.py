"""Arrays with a row per item, computed once and kept on disk in memory-mapped shards."""

import io
import random
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from cutline.checksums import crc_of
from cutline.console import progress
from cutline.errors import CutlineError
from cutline.files import cache_folder, key_of, remove_partials, stamp_of, writing_cache, written_aside

Item = TypeVar("Item")

_CHECKSUM = ".crc32"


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
        remove_partials(folder)
        count = sum(end - start for _, start, end in missing)
        replaced = sum(shard.stat().st_size for shard, *_ in missing if shard.exists())
        _require_space(folder, count * compute(items[:1]).nbytes - replaced)
        random.Random().shuffle(missing)  # Processes that share a cache each take their own order, and share the work.
        with progress(description, count) as advance:
            for shard, start, end in missing:
                if not _is_whole(shard):
                    _write(shard, compute(items[start:end]))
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


def _write(shard: Path, rows: np.ndarray) -> None:
    buffer = io.BytesIO()
    np.save(buffer, rows)
    content = buffer.getvalue()
    with writing_cache(shard.parent):
        for file, data in ((shard.with_suffix(_CHECKSUM), crc_of(content).encode()), (shard, content)):
            with written_aside(file) as aside:
                aside.write_bytes(data)


def _is_whole(shard: Path) -> bool:
    try:
        return shard.with_suffix(_CHECKSUM).read_bytes() == _crc(shard, stamp_of(shard)).encode()
    except FileNotFoundError:
        return False


@lru_cache(maxsize=1 << 16)
def _crc(shard: Path, stamp: object) -> str:
    """Each stage and each validation asks for its shards again. One reading is enough."""
    return crc_of(shard)


def _require_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise CutlineError(
            f"the feature cache needs {needed / 1e9:.1f} GB but {folder} has {free / 1e9:.1f} GB free; "
            "free some space or set CUTLINE_CACHE to a folder on a larger disk"
        )
