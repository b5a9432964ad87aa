"""The search cache's file: its tables, opening it and erasing it.

Invariant: it can always be made from the memory files. So it is never synced to disk, and one that is missing, damaged
or from another release is simply built again. Where it cannot be written, a process keeps its own in memory.
"""

import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.index import TOKENIZER, Index
from heartbeatd.store import durable

T = TypeVar("T")

_VERSION = 4  # Raise it when the schema changes, or the way that files are split into entries or terms.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS files (name BLOB PRIMARY KEY, stamp INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS parts (file BLOB, part INTEGER, digest INTEGER, PRIMARY KEY (file, part)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS entries (
    number INTEGER PRIMARY KEY, id TEXT, file BLOB, part INTEGER,
    line INTEGER, day INTEGER, pinned INTEGER, heading TEXT, text TEXT
);
CREATE INDEX IF NOT EXISTS entries_by_part ON entries (file, part);
CREATE INDEX IF NOT EXISTS entries_by_id ON entries (id);
CREATE INDEX IF NOT EXISTS entries_by_day ON entries (day, id);
CREATE TABLE IF NOT EXISTS backlog (is_there INTEGER PRIMARY KEY);  -- Has a row while files wait to be taken in.
CREATE TABLE IF NOT EXISTS corrections (file BLOB, old TEXT, new TEXT);
CREATE TABLE IF NOT EXISTS facts (
    number INTEGER, name TEXT, other TEXT, subject TEXT, relation TEXT, object TEXT
);
CREATE INDEX IF NOT EXISTS facts_by_name ON facts (name);
CREATE INDEX IF NOT EXISTS facts_by_entry ON facts (number);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(terms, {TOKENIZER}, columnsize=0);
CREATE VIRTUAL TABLE IF NOT EXISTS occurrences USING fts5vocab(words, instance);
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_UNWRITABLE = sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN

_in_memory: dict[Path, sqlite3.Connection] = {}  # By the cache that each stands in for.
_in_memory_turn = threading.Lock()


def using(cache: Path, folder: Folder, work: Callable[[Index], T], patience: float = 30) -> T:
    """Do some work with the index. Its file is open only meanwhile, so an idle daemon holds none of it."""
    for is_damaged in (False, True):
        if cache in _in_memory or not _prepare(cache, afresh=is_damaged):
            break
        try:
            with closing(sqlite3.connect(cache, timeout=patience, isolation_level="IMMEDIATE")) as db:
                return work(Index(_with_schema(db), folder))
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if (code := getattr(error, "sqlite_errorcode", 0) & 0xFF) in _UNWRITABLE:
                break
            if is_damaged or code == sqlite3.SQLITE_BUSY:
                raise HeartbeatError(f"cannot use the search cache {cache}: {error}. It is safe to delete") from None
    with _in_memory_turn:
        if cache not in _in_memory:
            _in_memory[cache] = _with_schema(sqlite3.connect(":memory:", check_same_thread=False))
        return work(Index(_in_memory[cache], folder))


def erase(cache: Path) -> None:
    """Deleted rows would leave their words in the file."""
    _in_memory.pop(cache, None)
    cache.unlink(missing_ok=True)
    cache.with_name(f"{cache.name}-journal").unlink(missing_ok=True)


def _prepare(cache: Path, afresh: bool) -> bool:
    """Says whether the file is there. SQLite would create one that others can read."""
    try:
        durable.make_folder(cache.parent)
        if afresh:
            erase(cache)
        with suppress(FileExistsError):
            cache.touch(0o600, exist_ok=False)
    except OSError:
        return False
    return True


def _with_schema(db: sqlite3.Connection) -> sqlite3.Connection:
    db.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -256")
    if not (version := db.execute("PRAGMA user_version").fetchone()[0]):
        db.executescript(_SCHEMA)
    elif version != _VERSION:
        raise sqlite3.DatabaseError("another release made it")
    return db
