"""A dictionary in a temporary file, so that remembering every image of a run does not fill the memory."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterator, MutableMapping
from typing import TypeVar

K = TypeVar("K", str, int)
V = TypeVar("V")


class DiskDict(MutableMapping[K, V]):
    """Keeps insertion order, as a dict does. Values are copies: assign a changed one again."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)  # Private, and deleted by the system however we end.
        self._db.execute("CREATE TABLE items (id TEXT UNIQUE, key BLOB, value BLOB)")
        weakref.finalize(self, self._db.close)

    def __getitem__(self, key: K) -> V:
        for (value,) in self._db.execute("SELECT value FROM items WHERE id = ?", (ascii(key),)):
            return pickle.loads(value)
        raise KeyError(key)

    def __setitem__(self, key: K, value: V) -> None:
        self._db.execute(
            "INSERT INTO items VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET value = excluded.value",
            (ascii(key), pickle.dumps(key), pickle.dumps(value)),
        )

    def __delitem__(self, key: K) -> None:
        if not self._db.execute("DELETE FROM items WHERE id = ?", (ascii(key),)).rowcount:
            raise KeyError(key)

    def __iter__(self) -> Iterator[K]:
        return (pickle.loads(key) for (key,) in self._db.execute("SELECT key FROM items ORDER BY rowid"))

    def __len__(self) -> int:
        return self._db.execute("SELECT count(*) FROM items").fetchone()[0]
