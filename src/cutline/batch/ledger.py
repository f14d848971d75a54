"""The rows of a results file, indexed by image."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from cutline.batch.disk_dict import DiskDict
from cutline.batch.formats.base import Row
from cutline.batch.names import identity


class Ledger:
    """Rows in file order, except that a retry takes the place of its failure. Relative paths start at `base`."""

    def __init__(self, rows: Iterable[Row], base: Path) -> None:
        self._base = base
        self._slots: DiskDict[int, tuple[str | None, Row]] = DiskDict()
        self._slots_of: DiskDict[str, list[int]] = DiskDict()
        for slot, row in enumerate(rows):
            key = identity(base / row.path) if row.path is not None else None
            if key is not None:
                earlier = self._slots_of.get(key, [])
                if earlier and self._slots[earlier[-1]][1].caption is None:
                    slot = earlier.pop()
                self._slots_of[key] = [*earlier, slot]
            self._slots[slot] = key, row

    def rows_of(self, key: str) -> list[Row]:
        """The rows of the image with this `identity`."""
        return [self._slots[slot][1] for slot in self._slots_of.get(key, [])]

    def in_order(self, inputs: Mapping[str, object]) -> Iterator[Row]:
        """Every row. Those of `inputs` are sorted as it is, among their own places; the others stay where they are."""
        sorted_rows = (row for key in inputs for row in self.rows_of(key))
        for key, row in self._slots.values():
            if key is not None and key in inputs:
                yield next(sorted_rows)
            elif not self._is_stale(row):
                yield row

    def _is_stale(self, row: Row) -> bool:
        """The failure of a mistyped path or of a file since deleted, which no retry would ever clear."""
        failed = row.path is not None and row.caption is None and not row.notes
        return failed and not os.path.lexists(self._base / str(row.path))
