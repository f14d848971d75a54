"""A dictionary in a temporary file, so that remembering every image of a run does not fill the memory."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterator, MutableMapping
from typing import Any, TypeVar

from cutline.errors import CutlineError

K = TypeVar("K", str, int)
V = TypeVar("V")


class DiskDict(MutableMapping[K, V]):
    """Keeps insertion order, as a dict does. Values are copies: assign a changed one again."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)  # Private, and deleted by the system however we end.
        self._db.execute("CREATE TABLE items (id TEXT UNIQUE, key BLOB, value BLOB)")
        self._failure: str | None = None
        weakref.finalize(self, self._db.close)

    def __getitem__(self, key: K) -> V:
        for (value,) in self._execute("SELECT value FROM items WHERE id = ?", (ascii(key),)):
            return pickle.loads(value)
        raise KeyError(key)

    def __setitem__(self, key: K, value: V) -> None:
        self._execute(
            "INSERT INTO items VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET value = excluded.value",
            (ascii(key), pickle.dumps(key), pickle.dumps(value)),
        )

    def __delitem__(self, key: K) -> None:
        if not self._execute("DELETE FROM items WHERE id = ?", (ascii(key),)).rowcount:
            raise KeyError(key)

    def __iter__(self) -> Iterator[K]:
        return (pickle.loads(key) for (key,) in self._execute("SELECT key FROM items ORDER BY rowid"))

    def __len__(self) -> int:
        return self._execute("SELECT count(*) FROM items").fetchone()[0]

    def _execute(self, statement: str, values: tuple[Any, ...] = ()) -> sqlite3.Cursor:
        """After a failed write SQLite forgets the rows before it too, so no later answer may be trusted."""
        if self._failure is None:
            try:
                return self._db.execute(statement, values)
            except sqlite3.OperationalError as error:
                self._failure = str(error)
        raise CutlineError(
            f"cannot write to the temporary folder ({self._failure}); "
            "set TMPDIR to a folder that can be written and has space"
        )
