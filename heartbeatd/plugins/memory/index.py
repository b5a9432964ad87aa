"""The search cache: every entry of MEMORY.md, the logs and the archive, in SQLite FTS5.

Invariant: it holds nothing that the files do not, and each use first catches up with them. So it is never synced to
disk, and one that is missing, damaged or from another release is simply built again. Where it cannot be written,
a process keeps its own in memory.
"""

import json
import math
import os
import sqlite3
import threading
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import date
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from heartbeatd.base.errors import HeartbeatError, the_one
from heartbeatd.base.text import decode
from heartbeatd.plugins.memory import apart, entries, facts, files, ranking, terms
from heartbeatd.plugins.memory.facts import Fact
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.store import durable
from heartbeatd.store.fence import Fence

T = TypeVar("T")

_VERSION = 4  # Raise it when the schema changes, or the way that files are split into entries or terms.
_MOST_READ = 4 << 20  # A file is parsed in one go, so this bounds the longest step.
_PART = 200  # Entries that are written together, and only when one of them has changed.
_MOST_FACTS_OF_A_NAME = 50  # That recall follows: the newest.
_MOST_FACTS_OF_A_STEP = 10  # A name with more, such as the user's own, is related to everything.
_TOKENIZER = "tokenize='porter ascii'"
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
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(terms, {_TOKENIZER}, columnsize=0);
CREATE VIRTUAL TABLE IF NOT EXISTS occurrences USING fts5vocab(words, instance);
PRAGMA user_version = {_VERSION};
COMMIT;
"""
# A fact has a row for its subject and one for its object.
_IN_FORCE = """
FROM facts JOIN entries USING (number) WHERE name = ? AND id NOT IN (SELECT old FROM corrections)
ORDER BY day DESC, facts.rowid DESC
"""
_UNWRITABLE = sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN

_in_memory: dict[Path, sqlite3.Connection] = {}  # By the cache that each stands in for.
_in_memory_turn = threading.Lock()
_stemmer_turn = threading.Lock()


class IndexedEntry(NamedTuple):
    """An entry, and where it stands."""

    id: str
    file: str  # Relative to the workspace.
    line: int
    day: date | None
    pinned: bool
    heading: str
    text: str

    @property
    def iso_day(self) -> str | None:
        return self.day.isoformat() if self.day else None


_Row = tuple[int, int | None, bool, str, str, list[Fact]]  # Line, day, pinned, heading, text and facts.


class _Parsed(NamedTuple):
    """One file's entries, in numbered parts."""

    parts: dict[int, list[_Row]]
    digests: dict[int, int]
    corrections: list[tuple[str, str]]


class Index:
    """The open cache of one workspace. `using` makes one."""

    def __init__(self, db: sqlite3.Connection, folder: Folder) -> None:
        self._db = db
        self.folder = folder
        self.errors: list[OSError] = []  # Of the files that could not be read.
        self._allowance = math.inf

    def update(self, most: float = math.inf, only: Iterable[str] | None = None) -> bool:
        """Take in what has changed, newest first, doing the work of about `most` entries. Says whether more is left.

        With `only`, it looks at no other files, and at none that it does not know.
        """
        if only is None:
            known, names = dict(self._db.execute("SELECT name, stamp FROM files")), self.names()
        else:
            rows = (self._db.execute("SELECT name, stamp FROM files WHERE name = ?", [_key(name)]) for name in only)
            known = dict(chain.from_iterable(rows))
            names = [name.decode(errors="surrogateescape") for name in known]
        present = dict(self._stamps(names))
        changed = [name for name, stamp in present.items() if known.pop(name, None) != stamp]
        changed += known  # What is left of them has gone.
        self._allowance = most
        with self._db:
            for name in changed:
                if self._allowance <= 0 or not self._take_in(name, present.get(name)):
                    self._db.execute("REPLACE INTO backlog VALUES (1)")
                    return True
            if changed:
                self._db.execute("DELETE FROM backlog")
        return False

    def names(self) -> list[str]:
        """Those of the files to index, relative to the workspace: MEMORY.md, the logs from the newest, the archive."""
        names = [self.folder.file(files.MEMORY).name, *(f"memory/{log.name}" for log in self.folder.logs[::-1])]
        for folder, archived in self._archive():
            inside = os.path.relpath(folder, self.folder.root)
            names += (f"{inside}/{name}" for name in archived if name.lower().endswith(files.SUFFIXES))
        return names

    def folders(self) -> list[str]:
        """Those of the logs and the archive, relative to the workspace."""
        return ["memory", *(os.path.relpath(folder, self.folder.root) for folder, _ in self._archive())]

    def number_of_files(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM files").fetchone()[0])

    def size(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM entries").fetchone()[0])

    def count(self, term: str, most: int) -> int:
        """How many entries hold it, counting no further than `most`."""
        counting = "SELECT count(*) FROM (SELECT 1 FROM words(?) LIMIT ?)"
        return int(self._db.execute(counting, (f'"{term}"', most)).fetchone()[0])

    def holders(self, sought: Sequence[str]) -> ranking.Holders:
        """By stem, so that two forms of one word count once."""
        listing = "SELECT json_group_array(doc) FROM occurrences WHERE term = ?"
        return {stem: Counter(json.loads(self._db.execute(listing, [stem]).fetchone()[0])) for stem in _stems(sought)}

    def dated(self, first: date, last: date, most: int) -> list[int]:
        """The entries of those days, newest first."""
        listing = "SELECT number FROM entries WHERE day BETWEEN ? AND ? ORDER BY day DESC LIMIT ?"
        return [number for (number,) in self._db.execute(listing, (first.toordinal(), last.toordinal(), most))]

    def newest(self, most: int) -> list[IndexedEntry]:
        """Those in force. Entries without a date come last."""
        listing = "SELECT number FROM entries WHERE id NOT IN (SELECT old FROM corrections)"
        numbers = [number for (number,) in self._db.execute(f"{listing} ORDER BY day DESC, line DESC LIMIT ?", [most])]
        entries = self.fetch(numbers)
        return [entries[number] for number in numbers if number in entries]

    def numbers_of(self, ids: Iterable[str]) -> dict[int, str]:
        """Of an entry that is repeated, only the newest copy."""
        listing = "SELECT number, id, max(day) FROM entries WHERE id IN (SELECT value FROM json_each(?)) GROUP BY id"
        return {number: id for number, id, _ in self._db.execute(listing, [json.dumps(list(ids))])}

    def ages_of(self, numbers: Iterable[int]) -> dict[int, tuple[str, date | None, bool]]:
        """Each one's id, day and pin."""
        listing = "SELECT number, id, day, pinned FROM entries WHERE number IN (SELECT value FROM json_each(?))"
        rows = self._db.execute(listing, [json.dumps(list(numbers))])
        return {number: (id, date.fromordinal(day) if day else None, bool(pinned)) for number, id, day, pinned in rows}

    def fetch(self, numbers: Iterable[int]) -> dict[int, IndexedEntry]:
        return self._select("number IN (SELECT value FROM json_each(?))", json.dumps(list(numbers)))

    def find(self, prefix: str) -> IndexedEntry | None:
        by_id = {entry.id: entry for entry in reversed(self._select("instr(id, ?) = 1", prefix).values())}
        return by_id.get(the_one(prefix, by_id) or "")

    def corrections(self) -> dict[str, str]:
        """For each entry that was corrected, the one that replaces it, or "" if that was forgotten."""
        return dict(self._db.execute("SELECT old, new FROM corrections"))

    def files_with(self, id: str) -> list[Path]:
        names = self._db.execute("SELECT DISTINCT file FROM entries WHERE id = ?", [id])
        return [self.folder.root / name.decode(errors="surrogateescape") for (name,) in names]

    def facts_about(self, name: str) -> list[tuple[int, Fact]]:
        """Those in force, oldest first, each with its entry's number."""
        rows = self._db.execute(f"SELECT number, subject, relation, object {_IN_FORCE}", [facts.key_of(name)])
        return [(number, Fact(*parts)) for number, *parts in reversed(rows.fetchall())]

    def related(self, message: str) -> dict[int, int]:
        """The entries with a fact about something that it names (0), or about something one step from that (1)."""
        if not self._db.execute("SELECT 1 FROM facts").fetchone():
            return {}
        known = "SELECT DISTINCT name FROM facts WHERE name IN (SELECT value FROM json_each(?))"
        named = [name for (name,) in self._db.execute(known, [json.dumps(facts.keys_named_in(message))])]
        direct = [link for name in named for link in self._links(name, _MOST_FACTS_OF_A_NAME)]
        steps: dict[int, int] = {}
        for other in {other for _, other in direct}.difference(named):
            if len(links := self._links(other, _MOST_FACTS_OF_A_STEP + 1)) <= _MOST_FACTS_OF_A_STEP:
                steps |= {number: 1 for number, _ in links}
        return steps | {number: 0 for number, _ in direct}

    def _links(self, name: str, most: int) -> list[tuple[int, str]]:
        return self._db.execute(f"SELECT number, other {_IN_FORCE} LIMIT ?", (name, most)).fetchall()

    def _select(self, condition: str, value: str) -> dict[int, IndexedEntry]:
        rows = self._db.execute(f"SELECT * FROM entries WHERE {condition}", [value])
        return {
            number: IndexedEntry(
                id, decode(file), line, date.fromordinal(day) if day else None, bool(pinned), heading, text
            )
            for number, id, file, _, line, day, pinned, heading, text in rows
        }

    def _stamps(self, names: Iterable[str]) -> Iterator[tuple[bytes, int]]:
        """Plain strings, since pathlib would take longer than the thousand calls to stat."""
        root = f"{self.folder.root}/"
        # What was read under another fence, or none, may be out of bounds now.
        salt = zlib.crc32(ascii(self.folder.fence).encode()) if self.folder.fence else 0
        for name in names:
            try:
                yield _key(name), files.stamp(root + name) ^ salt
            except OSError as error:
                self._note(error)

    def _archive(self) -> Iterator[tuple[str, list[str]]]:
        """Each of its folders, with the names of the files there."""
        if not (fence := self.folder.fence):
            yield from ((folder, names) for folder, _, names in os.walk(self.folder.archive, onerror=self._note))
            return
        ahead = [self.folder.archive]
        while ahead:
            try:
                names = fence.names_in(folder := ahead.pop())
            except OSError as error:
                self._note(error)
                continue
            inner = {name for name in names if os.path.isdir(f"{folder}/{name}")}
            ahead += (folder / name for name in inner if not os.path.islink(folder / name))
            yield str(folder), [name for name in names if name not in inner]

    def _note(self, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError) and str(error) not in map(str, self.errors):
            self.errors.append(error)

    def _take_in(self, name: bytes, stamp: int | None) -> bool:
        """Says whether it got through the file. Until then the file has no stamp, so the next update goes on."""
        parsed = _Parsed({}, {}, [])
        try:
            if stamp is not None:
                parsed = _parse(self.folder.root / name.decode(errors="surrogateescape"), self.folder.fence, stamp)
                self._allowance -= 1 + len(parsed.parts.get(0, ()))  # Reading is work too.
        except OSError as error:
            self.errors.append(error)
            stamp = None
        self._db.execute("REPLACE INTO files VALUES (?, NULL)", [name])
        # All at once, so that what was corrected never shows meanwhile.
        self._db.execute("DELETE FROM corrections WHERE file = ?", [name])
        self._db.executemany("INSERT INTO corrections VALUES (?, ?, ?)", ((name, *ids) for ids in parsed.corrections))
        known = dict(self._db.execute("SELECT part, digest FROM parts WHERE file = ?", [name]))
        changed = {part for part, _ in known.items() ^ parsed.digests.items()}
        for done, part in enumerate(sorted(changed, reverse=True)):
            if done and self._allowance <= 0:
                return False
            if part in known:
                self._forget(name, part)
            if part in parsed.parts:
                self._write(name, part, parsed)
        _parse.cache_clear()
        if stamp is None:
            self._db.execute("DELETE FROM files WHERE name = ?", [name])
        else:
            self._db.execute("UPDATE files SET stamp = ? WHERE name = ?", (stamp, name))
        return True

    def _forget(self, name: bytes, part: int) -> None:
        which, key = "WHERE file = ? AND part = ?", (name, part)
        self._db.execute(f"DELETE FROM words WHERE rowid IN (SELECT number FROM entries {which})", key)
        self._db.execute(f"DELETE FROM facts WHERE number IN (SELECT number FROM entries {which})", key)
        self._allowance -= self._db.execute(f"DELETE FROM entries {which}", key).rowcount
        self._db.execute(f"DELETE FROM parts {which}", key)

    def _write(self, name: bytes, part: int, parsed: _Parsed) -> None:
        number, section = self._db.execute("SELECT coalesce(max(number), 0) FROM entries").fetchone()[0], None
        for line, day, pinned, heading, text, stated in parsed.parts[part]:
            number += 1 if section == (heading, day) else 1 + ranking.REACH  # The gap keeps sections apart.
            section = heading, day
            row = number, entries.id_of(text), name, part, line, day, pinned, heading, text
            self._db.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
            words = terms.indexed(" ".join((heading, text, *chain.from_iterable(stated))))
            self._db.execute("INSERT INTO words (rowid, terms) VALUES (?, ?)", (number, words))
            for fact in stated:
                ends = facts.key_of(fact.subject), facts.key_of(fact.object)
                for pair in dict.fromkeys((ends, ends[::-1])):
                    self._db.execute("INSERT INTO facts VALUES (?, ?, ?, ?, ?, ?)", (number, *pair, *fact))
        self._db.execute("INSERT INTO parts VALUES (?, ?, ?)", (name, part, parsed.digests[part]))
        self._allowance -= len(parsed.parts[part])


def _key(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _stems(words: Sequence[str]) -> list[str]:
    with _stemmer_turn:
        (db := _stemmer()).execute("INSERT INTO words VALUES (?)", [" ".join(words)])
        try:
            return [stem for (stem,) in db.execute("SELECT term FROM stems")]
        finally:
            db.rollback()


@lru_cache(maxsize=1)
def _stemmer() -> sqlite3.Connection:
    """SQLite's stemmer can be reached only through a table."""
    db = sqlite3.connect(":memory:", check_same_thread=False)
    db.execute(f"CREATE VIRTUAL TABLE words USING fts5(terms, {_TOKENIZER})")
    db.execute("CREATE VIRTUAL TABLE stems USING fts5vocab(words, row)")
    return db


@lru_cache(maxsize=1)
def _parse(path: Path, fence: Fence, stamp: int) -> _Parsed:
    """Kept while a large file is taken in over several updates."""
    return apart.call([path], _read_parts, path, fence)


def _read_parts(path: Path, fence: Fence) -> _Parsed:
    rows: list[_Row] = []
    corrections: list[tuple[str, str]] = []
    log = files.log_named(path.name)
    for note in entries.leaves(entries.notes(files.read_lines(path, fence, _MOST_READ))):
        day, replaced = log.day if log else note.day, entries.corrected_by(note)
        place = note.block.start + 1, day.toordinal() if day else None, note.pinned, note.heading[:200]
        pieces = list(entries.pieces(note))
        rows += ((*place, text, [] if at else entries.facts_of(note)) for at, text in enumerate(pieces))
        corrections += [(old, entries.id_of(pieces[-1]) if pieces else "") for old in replaced]
    parts = {at // _PART: rows[at : at + _PART] for at in range(0, len(rows), _PART)}
    return _Parsed(parts, {part: zlib.crc32(json.dumps(each).encode()) for part, each in parts.items()}, corrections)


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
