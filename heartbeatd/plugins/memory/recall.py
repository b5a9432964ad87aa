"""Searching an agent's memory, and adding to it. It is quick to import, and needs no daemon.

Invariant: an entry is one append to a Markdown file, and a correction names what it replaces in its own text. So the
files hold everything, and the cache nothing of its own.
"""

import math
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import date
from itertools import accumulate
from pathlib import Path

import msgspec

from heartbeatd.base.errors import HeartbeatError, UsageError, describe
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import mend, printable
from heartbeatd.config.agent import Settings
from heartbeatd.plugins.memory import entries, files, index, markdown, ranking, state, terms, unfinished
from heartbeatd.plugins.memory.dates import opening_date
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.index import Index, IndexedEntry
from heartbeatd.store.fence import Fence
from heartbeatd.supervisor.state_file import peek

MAX_TEXT = 1400
_PROBE = "a plain entry"
_MOST_TERMS = 64
_MOST_UNASKED = 2500  # Matches that are looked at for a message, rarest terms first. This bounds its delay.


class Hit(msgspec.Struct, frozen=True):
    """An entry that a search found."""

    id: str
    text: str
    file: str
    line: int
    date: str | None
    heading: str
    pinned: bool
    score: float


class Results(msgspec.Struct, frozen=True):
    """What a search found, and the files that it could not look in."""

    hits: list[Hit]
    unreadable: list[str]


class Memory:
    """One agent's memory, for the CLI and the Python API."""

    def __init__(self, paths: AgentPaths, settings: Settings) -> None:
        self._paths = paths
        self._settings = settings

    def search(self, query: str, limit: int = 10) -> Results:
        """The best entries first. A query is plain words: nothing in it is syntax."""
        if not query.strip():
            raise UsageError("cannot search: the query is empty")
        uses = peek(state.persona_file(self._paths), state.RecallState).uses

        def look(found: Index) -> Results:
            found.update()
            return Results(rank(found, query, self._today, uses, limit), list(map(describe, found.errors)))

        return index.using(state.cache_file(self._paths), Folder.of(self._paths, self._settings), look)

    def add(self, text: str, corrects: str = "", pinned: bool = False, to_log: bool = False) -> str:
        """Append a dated entry to MEMORY.md, or to today's log, and return its id."""
        lines = markdown.split_lines(printable(mend(text).replace("\r\n", "\n").replace("\r", "\n")).strip())
        if not (text := "\n  ".join(filter(str.strip, lines))):
            raise UsageError("cannot add to memory: the text is empty")
        if len(text) > MAX_TEXT:
            raise UsageError(
                f"cannot add to memory: the text has {len(text):,} characters, and an entry may have {MAX_TEXT:,}. "
                "Split it, or put it in a file and add the file's path"
            )
        if corrects:
            replaced = self._to_correct(corrects.strip().lower())
            text, pinned = f"{text} (corrects {replaced.id})", pinned or replaced.pinned
        entry = self._stamped(markdown.without_bullet(text), to_log)
        if pinned and "📌" not in text:
            entry += " 📌"
        entry = _unlike(entry, self._corrected())
        try:
            folder = Folder.of(self._paths, self._settings)
            _append(folder.log_for(self._today) if to_log else folder.file(files.MEMORY), folder.fence, entry, to_log)
        except OSError as error:
            raise HeartbeatError(f"cannot add to memory: {describe(error)}. Nothing was added") from None
        return _id_of(entry)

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

        return index.using(state.cache_file(self._paths), Folder.of(self._paths, self._settings), look)

    def _to_correct(self, id: str) -> IndexedEntry:
        def look(found: Index) -> tuple[IndexedEntry | None, str | None]:
            found.update()
            entry = found.find(id)
            return entry, found.corrections().get(entry.id if entry else id)

        entry, newer = index.using(state.cache_file(self._paths), Folder.of(self._paths, self._settings), look)
        if newer:
            raise HeartbeatError(f"cannot correct {id}: {newer} has replaced it already. Correct that one")
        if not entry:
            command = f"`heartbeatctl memory search {self._paths.name} WORDS`"
            how = "a search of the memory" if self._settings.sandbox.enabled else command
            raise HeartbeatError(f"cannot correct {printable(id)}: no entry has that id. Find it with {how}")
        return entry


def rank(
    found: Index, query: str, today: date, uses: Mapping[str, int], limit: int, unasked: bool = False, shown: str = ""
) -> list[Hit]:
    """Age decides among entries that match about equally well, so an old answer still beats a fresh near miss.

    An entry that is in the `shown` text takes no place, and sets no standard for the others.
    """
    relevance = _relevance(found, query, unasked)
    hidden = found.corrections()
    candidates = {
        number: entry
        for number, entry in found.fetch(relevance).items()
        if entry.id not in hidden and not (unasked and _quotes_a_message(entry))
    }
    best_first = sorted(candidates, key=relevance.__getitem__, reverse=True)
    close = ranking.CLOSE * next((relevance[each] for each in best_first if candidates[each].text not in shown), 0)
    competing = [number for number in candidates if not unasked or relevance[number] >= close]

    def score(number: int) -> float:
        entry = candidates[number]
        faded = ranking.half_lives(entry.day, today, entry.pinned, uses.get(entry.id, 0))
        return math.log2(relevance[number]) - faded

    def order(number: int) -> tuple[bool, float, str, int, int]:
        return relevance[number] >= close, score(number), candidates[number].file, candidates[number].line, number

    hits: dict[str, Hit] = {}
    for number in sorted(competing, key=order, reverse=True):
        if len(hits) >= limit:
            break
        id, file, line, day, pinned, heading, text = candidates[number]
        if text not in shown and id not in hits:
            rounded = float(f"{2 ** score(number):.4g}")
            hits[id] = Hit(id, text, file, line, day.isoformat() if day else None, heading, pinned, rounded)
    return list(hits.values())


def _quotes_a_message(entry: IndexedEntry) -> bool:
    """A checkpoint's copy of an earlier request would match a similar one better than any fact does."""
    return entry.heading.startswith("Checkpoint [") and entry.text.startswith(">")


def _relevance(found: Index, query: str, unasked: bool) -> dict[int, float]:
    # A long message usually has its point at one end.
    sought = terms.sought(query if len(query) <= 4000 else f"{query[:2000]} {query[-2000:]}", telling_only=unasked)
    if len(sought) > _MOST_TERMS:
        sought = sought[: _MOST_TERMS // 2] + sought[-_MOST_TERMS // 2 :]
    if not unasked:
        return ranking.relevance({term: found.holding(term) for term in sought}, found.size())
    rarest_first = sorted((found.count(term, _MOST_UNASKED + 1), term) for term in sought)
    so_far = accumulate(count for count, _ in rarest_first)
    affordable = (term for (_, term), count in zip(rarest_first, so_far, strict=True) if count <= _MOST_UNASKED)
    return ranking.fitting({term: found.holding(term) for term in affordable}, found.size())


def _id_of(entry: str) -> str:
    return entries.id_of(markdown.without_comments(entry))


def _unlike(entry: str, corrected: Collection[str]) -> str:
    """An id is made from the words, so with just those of a corrected entry it would be hidden too."""
    while _id_of(entry) in corrected:
        entry += " (again)"
    return entry


def _append(path: Path, fence: Fence, entry: str, is_log: bool) -> None:
    """Under a heading of its own, where the last one would lend the entry a date, a pin or the state of a task."""

    def is_neutral(heading: str) -> bool:
        probe = [*lines, "", heading, f"- {_PROBE}"]
        last, is_work = entries.notes(probe)[-1], any(mark.text == _PROBE for mark in unfinished.marks(probe))
        return not (last.pinned or (is_work if is_log else last.day))

    lines = files.read_lines(path, fence)
    # The same again, as from a run that is retried, adds nothing.
    if all(block.text != f"- {entry}" for block in markdown.blocks(lines)):
        heading = next(filter(is_neutral, ("", "## Notes")), "# Notes")
        files.append(path, fence, f"{heading}\n\n- {entry}".lstrip())
