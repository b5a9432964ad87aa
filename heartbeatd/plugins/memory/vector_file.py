"""The entries' vectors on disk, by model and entry id. An id comes from the words, so a vector survives archiving.

Invariant: it is a cache, like the index. One that is damaged is made again.
"""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_SCHEMA = """
PRAGMA synchronous = OFF;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS vectors (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT, model INTEGER, vector BLOB, UNIQUE (id, model)
);
"""


def read(path: Path, model: int, after: int, most: int) -> list[tuple[int, str, bytes]]:
    """In the order of their numbers, which only rise."""
    query = "SELECT number, id, vector FROM vectors WHERE number > ? AND model = ? ORDER BY number LIMIT ?"
    return _using(path, lambda db: db.execute(query, (after, model, most)).fetchall())


def write(path: Path, model: int, vectors: Sequence[tuple[str, bytes]]) -> None:
    rows = [(id, model, vector) for id, vector in vectors]
    _using(path, lambda db: db.executemany("REPLACE INTO vectors VALUES (NULL, ?, ?, ?)", rows))


def drop(path: Path, ids: Iterable[str]) -> None:
    if path.exists() and (rows := [(id,) for id in ids]):
        _using(path, lambda db: db.executemany("DELETE FROM vectors WHERE id = ?", rows))


def keep_only(path: Path, model: int) -> None:
    _using(path, lambda db: db.execute("DELETE FROM vectors WHERE model != ?", [model]))


def _using(path: Path, work: Callable[[sqlite3.Connection], T], is_new: bool = False) -> T:
    if not path.exists():
        path.touch(0o600)  # SQLite would create one that others can read.
    try:
        with closing(sqlite3.connect(path, timeout=30)) as db, db:
            db.executescript(_SCHEMA)
            return work(db)
    except sqlite3.Error as error:
        if is_new or getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL):
            raise OSError(f"cannot use {path}: {error}") from None
    path.unlink(missing_ok=True)
    path.with_name(f"{path.name}-journal").unlink(missing_ok=True)
    return _using(path, work, is_new=True)
