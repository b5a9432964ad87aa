"""Paging through the history of many agents, for a process that lasts.

It keeps a digest of each day's file in memory, so a search opens only the days that could hold a match.
"""

import heapq
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import msgspec

from heartbeatd.base.errors import describe
from heartbeatd.base.paths import AgentPaths, agent_names
from heartbeatd.client.agent import Client
from heartbeatd.client.history import Filter, copies_among
from heartbeatd.mail.history import Record, day_file
from heartbeatd.store import records
from heartbeatd.store.files import read_regular

_MOST_WORDS = 256 * 1024  # Bytes, of one day. A day with more is read at each search.
_MOST_READ_AT_ONCE = 2 << 20
_MOST_JOINTS = 16 * 1024  # Bytes, of one day. With more joints than that, fewer days are ruled out.
_EDGE = 3  # Bytes of each word in a joint.


class Place(NamedTuple):
    """Where a page begins: at records that closed then or earlier, less those of that moment that were shown."""

    closed: float = math.inf
    shown: int = 0


class Found(NamedTuple):
    """A record, and the agent or pool that has it."""

    name: str
    record: Record


class Listing(NamedTuple):
    """A page of records, newest first."""

    found: list[Found]
    older: Place | None
    problems: list[str]  # Of the agents whose history cannot be read.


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
    joints: bytearray  # A bit for each, by its hash. Most days have the words of a phrase, but not side by side.

    def may_hold(self, wanted: Filter, words: list[bytes], joints: set[int]) -> bool:
        if not all(self.joints[each // 8 % len(self.joints)] & 1 << each % 8 for each in joints):
            return False
        has_words = self.words is None or all(word in self.words for word in words)
        return has_words and any(wanted.allows(*kind) for kind in self.kinds)


_digests: dict[Path, dict[str, _Digest]] = {}  # By folder, and then by file.


def page(clients: Sequence[Client], wanted: Filter, start: Place, size: int) -> Listing:
    is_a_copy, problems = copies_among(clients), []

    def of(client: Client) -> Iterator[Found]:
        try:
            for record in newest(client, wanted, start.closed):
                if not is_a_copy(record):
                    yield Found(client.name, record)
        except OSError as error:
            problems.append(f"Runs of {client.name} are left out: {describe(error)}")

    merged = heapq.merge(*map(of, clients), key=lambda found: -found.record.closed)
    found = list(islice(merged, start.shown, start.shown + size + 1))
    if len(found) <= size:
        return Listing(found, None, problems)
    edge = found.pop().record.closed
    shown = sum(each.record.closed == edge for each in found)
    return Listing(found, Place(edge, shown + (start.shown if edge == start.closed else 0)), problems)


def newest(client: Client, wanted: Filter, until: float = math.inf) -> Iterator[Record]:
    is_narrow = wanted._replace(since=0) != Filter()
    words = _words(wanted.text or "")
    # The first and the last may be parts of words, and a short part does not tell the joint.
    joints = _joints(pairwise(word for at, word in enumerate(words) if len(word) >= _EDGE or 0 < at < len(words) - 1))
    for name, status in _days(client.history.folder, wanted.since, until):
        if is_narrow and not _digest(client.history.folder, name, status).may_hold(wanted, words, joints):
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
        with suppress(OSError):  # A search reports it.
            for name, status in _days(folder, 0, math.inf):
                _digest(folder, name, status)


def _days(folder: Path, since: float, until: float) -> Iterator[tuple[str, os.stat_result]]:
    """Newest first. Plain strings, since pathlib would take longer than all the rest."""
    names = {name for name in os.listdir(folder) if name.endswith(".jsonl")} if folder.is_dir() else set()
    known = _digests.setdefault(folder, {})
    for pruned in set(known) - names:
        known.pop(pruned, None)
    first, last = day_file(since), day_file(until)
    for name in sorted(names, reverse=True):
        if first <= name <= last:
            with suppress(FileNotFoundError):
                yield name, os.stat(f"{folder}/{name}")


def _digest(folder: Path, name: str, status: os.stat_result) -> _Digest:
    stamp, known = (status.st_size, status.st_mtime_ns), _digests[folder]
    if (digest := known.get(name)) and digest.stamp == stamp:
        return digest
    kinds, words = set(), set()
    pairs: set[tuple[bytes, bytes]] = set()
    for each in records.read_lines(folder / name, _Searched):
        kinds.add((each.source, each.outcome, each.subject))
        words.update(in_order := _words(f"{each.message.content}\n{each.reply}"))
        pairs.update(pairwise(in_order))
    joined, joints = b" ".join(words), bytearray(min(len(pairs) + 512, _MOST_JOINTS))
    for joint in _joints(pairs):
        joints[joint // 8 % len(joints)] |= 1 << joint % 8
    digest = known[name] = _Digest(stamp, kinds, joined if len(joined) <= _MOST_WORDS else None, joints)
    return digest


def _joints(pairs: Iterable[tuple[bytes, bytes]]) -> set[int]:
    """A joint is the end of one word with the start of the next."""
    return {hash((first[-_EDGE:], second[:_EDGE])) for first, second in pairs}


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
