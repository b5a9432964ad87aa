"""The search cache: every entry of MEMORY.md, the logs and the archive, in SQLite FTS5.

Invariant: it holds nothing that the files do not, and each use first catches up with them. Its tables are in
`index_file.py`.
"""

import json
import math
import os
import sqlite3
import threading
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from heartbeatd.base.errors import the_one
from heartbeatd.base.text import decode
from heartbeatd.plugins.memory import entries, facts, files, ranking, terms
from heartbeatd.plugins.memory.facts import Fact
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.index_parts import Parsed, parse

_MOST_FACTS_OF_A_NAME = 50  # That recall follows: the newest.
_MOST_FACTS_OF_A_STEP = 10  # A name with more, such as the user's own, is related to everything.
TOKENIZER = "tokenize='porter ascii'"
# A fact has a row for its subject and one for its object.
_IN_FORCE = """
FROM facts JOIN entries USING (number) WHERE name = ? AND id NOT IN (SELECT old FROM corrections)
ORDER BY day DESC, facts.rowid DESC
"""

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


class Index:
    """The open cache of one workspace. `index_file.using` makes one."""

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

    @contextmanager
    def held(self) -> Iterator[None]:
        """For many quick questions: the file is locked once for them all. No other process can write it meanwhile."""
        with self._db:
            self._db.execute("BEGIN")
            yield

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
        parsed = Parsed({}, {}, [])
        try:
            if stamp is not None:
                parsed = parse(self.folder.root / name.decode(errors="surrogateescape"), self.folder.fence, stamp)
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
        parse.cache_clear()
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

    def _write(self, name: bytes, part: int, parsed: Parsed) -> None:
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
    db.execute(f"CREATE VIRTUAL TABLE words USING fts5(terms, {TOKENIZER})")
    db.execute("CREATE VIRTUAL TABLE stems USING fts5vocab(words, row)")
    return db
