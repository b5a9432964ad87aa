"""Searching an agent's memory, and adding to it. It is quick to import, and needs no daemon.

Invariant: an entry is one append to a Markdown file, and a correction names what it replaces in its own text. So the
files hold everything, and the cache nothing of its own.
"""

import math
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from heartbeatd.base.errors import HeartbeatError, UsageError, describe
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import mend, printable
from heartbeatd.config.agent import Settings
from heartbeatd.plugins.memory import entries, files, index_file, markdown, state, unfinished, vector_file
from heartbeatd.plugins.memory import facts as fact_lines
from heartbeatd.plugins.memory.dates import opening_date
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.index import Index, IndexedEntry
from heartbeatd.plugins.memory.search import Compare, Hit, rank
from heartbeatd.store.fence import Fence
from heartbeatd.supervisor.state_file import peek

if TYPE_CHECKING:
    from heartbeatd.plugins.memory.embedder import Embedder

T = TypeVar("T")

MAX_TEXT = 1400
_SHORTEST_ID_TO_FORGET = 4
_WAIT_FOR_ANSWER = 10
_PROBE = "a plain entry"


class Results(msgspec.Struct, frozen=True):
    """What a search found, and the files that it could not look in."""

    hits: list[Hit]
    unreadable: list[str]
    warning: str = ""  # Why meanings did not count, or not those of all entries.


class KnownFact(msgspec.Struct, frozen=True):
    """A fact in force, and the entry that states it."""

    subject: str
    relation: str
    object: str
    id: str
    file: str
    line: int
    date: str | None


class Memory:
    """One agent's memory, for the CLI and the Python API."""

    def __init__(self, paths: AgentPaths, settings: Settings) -> None:
        self._paths = paths
        self._settings = settings

    def search(self, query: str, limit: int = 10, show: Callable[[int | None], None] = lambda left: None) -> Results:
        """The best entries first. A query is plain words: nothing in it is syntax.

        It waits until all entries have vectors. Meanwhile `show` gets how many are left, or None while the model loads.
        """
        if not self._settings.persona.embedding or not query.strip():
            return self.search_with(None, query, limit)
        from heartbeatd.plugins.memory.embedder import started

        self._using_index(Index.update)  # The embedder reads it.
        with started(self._paths, self._settings) as embedder:
            embedder.catch_up(math.inf, show)
            return self.search_with(embedder, query, limit)

    def search_with(self, embedder: "Embedder | None", query: str, limit: int = 10, patience: float = 5) -> Results:
        """With an embedder that runs already, which gets `patience` seconds to catch up."""
        if not query.strip():
            raise UsageError("cannot search: the query is empty")
        uses = peek(state.persona_file(self._paths), state.RecallState).uses

        def look(found: Index) -> Results:
            found.update()
            compare: Compare | None = None
            is_whole = True
            if embedder:
                is_whole, compare = embedder.catch_up(patience), partial(embedder.compare, patience=_WAIT_FOR_ANSWER)
            hits = rank(found, query, self._today, uses, limit, compare=compare)
            warning = (embedder and embedder.complaint) or (
                "" if is_whole else "some entries were matched by words alone"
            )
            return Results(hits, list(map(describe, found.errors)), warning)

        return self._using_index(look)

    def newest(self, limit: int) -> Results:
        def look(found: Index) -> Results:
            found.update()
            hits = {each.id: Hit.of(each) for each in found.newest(limit)}
            return Results(list(hits.values()), list(map(describe, found.errors)))

        return self._using_index(look)

    def add(
        self,
        text: str,
        corrects: str = "",
        pinned: bool = False,
        to_log: bool = False,
        facts: Sequence[Sequence[str]] = (),
    ) -> str:
        """Append a dated entry to MEMORY.md, or to today's log, and return its id."""
        lines = markdown.split_lines(printable(mend(text).replace("\r\n", "\n").replace("\r", "\n")).strip())
        if not (text := "\n  ".join(filter(str.strip, lines))):
            raise UsageError("cannot add to memory: the text is empty")
        if len(text) > MAX_TEXT:
            raise UsageError(
                f"cannot add to memory: the text has {len(text):,} characters, and an entry may have {MAX_TEXT:,}. "
                "Split it, or put it in a file and add the file's path"
            )
        stated = fact_lines.checked([*fact_lines.stated_in(text), *facts])
        text = fact_lines.without_facts(text)
        if corrects:
            replaced = self.to_correct(corrects.strip().lower())
            text, pinned = f"{text} (corrects {replaced.id})", pinned or replaced.pinned
        entry = self._stamped(markdown.without_bullet(text), to_log)
        if pinned and "📌" not in text:
            entry += " 📌"
        entry = _unlike(entry, self._corrected())
        try:
            folder = Folder.of(self._paths, self._settings)
            path = folder.log_for(self._today) if to_log else folder.file(files.MEMORY)
            _append(path, folder.fence, entry, stated, to_log)
        except OSError as error:
            raise HeartbeatError(f"cannot add to memory: {describe(error)}. Nothing was added") from None
        return _id_of(entry)

    def about(self, name: str) -> list[KnownFact]:
        """The facts whose subject or object has this name, oldest first."""
        if not name.strip():
            raise UsageError("cannot look up facts: the name is empty")

        def look(found: Index) -> list[KnownFact]:
            _update_wholly(found, "look up facts")
            stated = found.facts_about(name)
            sources = found.fetch(number for number, _ in stated)
            once = {(fact, sources[number].id): sources[number] for number, fact in stated}
            return [KnownFact(*fact, id, each.file, each.line, each.iso_day) for (fact, id), each in once.items()]

        return self._using_index(look)

    def forget(self, id: str) -> IndexedEntry:
        """Remove an entry from every file that has it, and from the cache."""
        from heartbeatd.plugins.memory import forgetting

        if len(id := id.strip().lower()) < _SHORTEST_ID_TO_FORGET:
            raise UsageError(f"cannot forget: give at least {_SHORTEST_ID_TO_FORGET} characters of the entry's id")

        def look(found: Index) -> tuple[IndexedEntry | None, list[Path]]:
            _update_wholly(found, f"forget {printable(id)}")
            entry = found.find(id)
            return entry, found.files_with(entry.id) if entry else []

        entry, paths = self._using_index(look)
        if not entry:
            raise HeartbeatError(f"cannot forget {printable(id)}: {self._no_such_entry}")
        try:
            for path in paths:
                forgetting.remove(entry.id, path, Folder.of(self._paths, self._settings))
            index_file.erase(state.cache_file(self._paths))
            vector_file.drop(state.vector_file(self._paths), [entry.id])
        except OSError as error:
            raise HeartbeatError(f"cannot forget {entry.id}: {describe(error)}. Try again") from None
        if self._using_index(look)[0]:
            raise HeartbeatError(f"cannot forget {entry.id}: its file was changed meanwhile. Try again")
        return entry

    def _using_index(self, work: Callable[[Index], T]) -> T:
        return index_file.using(state.cache_file(self._paths), Folder.of(self._paths, self._settings), work)

    @property
    def _no_such_entry(self) -> str:
        command = f"`heartbeatctl memory search {self._paths.name} WORDS`"
        how = "a search of the memory" if self._settings.sandbox.enabled else command
        return f"no entry has that id. Find it with {how}"

    @property
    def _today(self) -> date:
        return self._settings.local(time.time()).date()

    def _stamped(self, text: str, to_log: bool) -> str:
        """A log has the day in its name."""
        return text if to_log or opening_date(text) == self._today else f"{self._today}: {text}"

    def _corrected(self) -> Collection[str]:
        def look(found: Index) -> Collection[str]:
            with suppress(OSError):  # A folder of logs that cannot be listed is no reason to refuse an entry.
                found.update()
            return found.corrections()

        return self._using_index(look)

    def to_correct(self, id: str) -> IndexedEntry:
        def look(found: Index) -> tuple[IndexedEntry | None, str | None]:
            found.update()
            entry = found.find(id)
            return entry, found.corrections().get(entry.id if entry else id)

        entry, newer = self._using_index(look)
        if newer:
            raise HeartbeatError(f"cannot correct {id}: {newer} has replaced it already. Correct that one")
        if not entry:
            raise HeartbeatError(f"cannot correct {printable(id)}: {self._no_such_entry}")
        return entry


def _update_wholly(found: Index, doing: str) -> None:
    found.update()
    if found.errors:
        raise HeartbeatError(f"cannot {doing}: {'; '.join(map(describe, found.errors[:5]))}")


def _id_of(entry: str) -> str:
    return entries.id_of(markdown.without_comments(entry))


def _unlike(entry: str, corrected: Collection[str]) -> str:
    """An id is made from the words, so with just those of a corrected entry it would be hidden too."""
    while _id_of(entry) in corrected:
        entry += " (again)"
    return entry


def _append(path: Path, fence: Fence, entry: str, stated: Sequence[fact_lines.Fact], is_log: bool) -> None:
    """Under a heading of its own, where the last one would lend the entry a date, a pin or the state of a task."""

    def is_neutral(heading: str) -> bool:
        probe = [*lines, "", heading, f"- {_PROBE}"]
        last, is_work = entries.notes(probe)[-1], any(mark.text == _PROBE for mark in unfinished.marks(probe))
        return not (last.pinned or (is_work if is_log else last.day))

    lines = files.read_lines(path, fence)
    # The same again, as from a run that is retried, adds nothing.
    same = [block.text for block in markdown.blocks(lines) if fact_lines.without_facts(block.text) == f"- {entry}"]
    if not same or not set(stated).issubset(fact_lines.stated_in("\n".join(same))):
        heading = next(filter(is_neutral, ("", "## Notes")), "# Notes")
        files.append(path, fence, f"{heading}\n\n- {entry}{fact_lines.as_lines(stated)}".lstrip())
