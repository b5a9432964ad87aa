"""Paging through the history of many agents, for a process that lasts.

It keeps a digest of each day's file in memory, so a search opens only the days that could hold a match.
"""

import heapq
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from heartbeatd.base.paths import AgentPaths, agent_names
from heartbeatd.client.agent import Client
from heartbeatd.client.history import Filter
from heartbeatd.mail.history import Record
from heartbeatd.store import records
from heartbeatd.store.files import read_regular

_MOST_WORDS = 256 * 1024  # Bytes, of one day. A day with more is read at each search.
_MOST_READ_AT_ONCE = 2 << 20


class Place(NamedTuple):
    """Where a page begins: at records that closed then or earlier, less those of that moment that were shown."""

    closed: float = math.inf
    shown: int = 0


class Found(NamedTuple):
    """A record, and the agent or pool that has it."""

    name: str
    record: Record


class _Content(msgspec.Struct):
    """A message's text."""

    content: str


class _Searched(msgspec.Struct):
    """The part of a record that a search looks at, which is quicker to decode."""

    source: str
    outcome: str
    message: _Content
    reply: str = ""
    subject: str = ""


class _Digest(NamedTuple):
    """Enough of a file to rule it out."""

    stamp: tuple[int, int]
    kinds: set[tuple[str, str, str]]  # Source, outcome and subject.
    words: bytes | None  # Each once.

    def may_hold(self, wanted: Filter, words: list[bytes]) -> bool:
        has_words = self.words is None or all(word in self.words for word in words)
        return has_words and any(wanted.allows(*kind) for kind in self.kinds)


_digests: dict[Path, dict[str, _Digest]] = {}  # By folder, and then by file.


def page(clients: Sequence[Client], wanted: Filter, start: Place, size: int) -> tuple[list[Found], Place | None]:
    """Newest first, with the place of the next page if there is one."""
    names = {client.name for client in clients}

    def of(client: Client) -> Iterator[Found]:
        for record in newest(client, wanted, start.closed):
            if record.host or record.agent not in names:  # Or else the member's own record is listed.
                yield Found(client.name, record)

    merged = heapq.merge(*map(of, clients), key=lambda found: -found.record.closed)
    found = list(islice(merged, start.shown, start.shown + size + 1))
    if len(found) <= size:
        return found, None
    edge = found.pop().record.closed
    shown = sum(each.record.closed == edge for each in found)
    return found, Place(edge, shown + (start.shown if edge == start.closed else 0))


def newest(client: Client, wanted: Filter, until: float = math.inf) -> Iterator[Record]:
    is_narrow = wanted._replace(since=0) != Filter()
    words = _words(wanted.text or "")
    for name, status in _days(client.history.folder, wanted.since, until):
        if is_narrow and not _digest(client.history.folder, name, status).may_hold(wanted, words):
            continue
        if len(words) > 1 and not _may_have_phrase(client.history.folder / name, status, wanted.text or ""):
            continue
        for line in records.lines_backwards(client.history.folder / name, _telltale(wanted)):
            record = records.decode_line(line, Record)
            if record and record.closed <= until and wanted.matches(record):
                yield record


def prepare() -> None:
    """Make every agent's digests, so that the first search need not."""
    for folder in (AgentPaths(agent).history for agent in agent_names()):
        for name, status in _days(folder, 0, math.inf):
            _digest(folder, name, status)


def _days(folder: Path, since: float, until: float) -> Iterator[tuple[str, os.stat_result]]:
    """Newest first. Plain strings, since pathlib would take longer than all the rest."""
    names = {name for name in os.listdir(folder) if name.endswith(".jsonl")} if folder.is_dir() else set()
    known = _digests.setdefault(folder, {})
    for pruned in set(known) - names:
        known.pop(pruned, None)
    first, last = (time.strftime("%Y-%m-%d.jsonl", time.gmtime(min(max(at, 0), 1e11))) for at in (since, until))
    for name in sorted(names, reverse=True):
        if first <= name <= last:
            with suppress(FileNotFoundError):
                yield name, os.stat(f"{folder}/{name}")


def _digest(folder: Path, name: str, status: os.stat_result) -> _Digest:
    stamp, known = (status.st_size, status.st_mtime_ns), _digests[folder]
    if (digest := known.get(name)) and digest.stamp == stamp:
        return digest
    kinds, words = set(), set()
    for each in records.read_lines(folder / name, _Searched):
        kinds.add((each.source, each.outcome, each.subject))
        words.update(_words(f"{each.message.content}\n{each.reply}"))
    joined = b" ".join(words)
    digest = known[name] = _Digest(stamp, kinds, joined if len(joined) <= _MOST_WORDS else None)
    return digest


def _may_have_phrase(path: Path, status: os.stat_result, phrase: str) -> bool:
    """A day may have each of its words. This is ten times as quick as decoding the records."""
    if status.st_size > _MOST_READ_AT_ONCE or not phrase.isprintable():
        return True
    with suppress(FileNotFoundError):
        as_stored = records.encode_lines([phrase]).decode().rstrip()[1:-1]
        return as_stored.casefold() in read_regular(path).decode(errors="replace").casefold()
    return False


def _words(text: str) -> list[bytes]:
    return text.casefold().encode(errors="replace").split()


def _telltale(wanted: Filter) -> bytes:
    """Bytes that the line of each match has, which spares decoding the others."""
    value = wanted.subject or wanted.outcome or wanted.source
    return records.encode_lines([value]).rstrip() if value else b""
