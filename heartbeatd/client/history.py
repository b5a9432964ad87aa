"""Choosing records of an agent's history, and finding one with its transcript."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError, the_one
from heartbeatd.base.paths import is_name
from heartbeatd.client.agent import Client, runs_in
from heartbeatd.client.fleet import read_fleet
from heartbeatd.mail.commands import closed_records
from heartbeatd.mail.history import TROUBLE, History, Record, RunRecord
from heartbeatd.mail.ledger import Entry

OUTCOMES = sorted({*TROUBLE, "reply", "ok", "alert", "suppressed", "skipped", "missed", "done", "blocked", "not_done"})
SOURCES = ("message", "beat", "job", "task", "extraction")


class Filter(NamedTuple):
    """What a record must be like. None stands for any."""

    since: float = 0
    failed: bool = False
    outcome: str | None = None
    source: str | None = None
    subject: str | None = None
    thread: str | None = None
    text: str | None = None  # In the message or the reply, whatever its case.

    def allows(self, source: str, outcome: str, subject: str) -> bool:
        return (
            (not self.failed or outcome in TROUBLE)
            and self.outcome in (None, outcome)
            and self.source in (None, source)
            and self.subject in (None, subject)
        )

    def matches(self, record: Record) -> bool:
        return (
            record.closed >= self.since
            and self.allows(record.source, record.outcome, record.subject)
            and self.thread in (None, record.message.thread)
            and (not self.text or self.text.casefold() in f"{record.message.content}\n{record.reply}".casefold())
        )


class Fork(NamedTuple):
    """A later run whose transcript repeats an earlier one's."""

    run: RunRecord
    went_on: float  # When the conversation went on from the earlier run.


def last(history: History, wanted: Filter, limit: int) -> Iterable[Record]:
    """Oldest first. Without a limit they are read one at a time, since the history can be larger than memory."""
    if limit <= 0:
        return filter(wanted.matches, history.oldest(wanted.since))
    return reversed(list(islice(filter(wanted.matches, history.newest(wanted.since)), limit)))


def last_of_all(clients: Sequence[Client], wanted: Filter, limit: int) -> Iterable[Record]:
    """As `last`, with `agent` set. What a pool's member ran is listed once, as the member's."""
    is_a_copy = copies_among(clients)

    def own(client: Client) -> Iterator[Record]:
        for record in client.history.newest(wanted.since) if limit > 0 else client.history.oldest(wanted.since):
            if not is_a_copy(record) and wanted.matches(record):
                yield replace(record, agent=record.agent or client.name)

    merged = heapq.merge(*map(own, clients), key=lambda record: record.closed, reverse=limit > 0)
    return reversed(list(islice(merged, limit))) if limit > 0 else merged


def copies_among(clients: Sequence[Client]) -> Callable[[Record], bool]:
    """Tells a pool's record of what one of these agents ran. A member on another host may have the same name."""
    names, fleet = {client.name for client in clients}, read_fleet()
    here = "", fleet.host if fleet else ""
    return lambda record: record.agent in names and record.host in here


def find(client: Client, prefix: str) -> Record:
    """One that is still open has the outcome "queued" or "running"."""
    # Open ones first: one that closes in between is then found twice, rather than not at all.
    known = {each.id: _so_far(each) for each in client.waiting() if each.id.startswith(prefix)}
    for run in runs_in(client.status()) if known and client.is_pool else ():
        if run.id in known:
            known[run.id] = replace(known[run.id], outcome="running", agent=run.agent, host=run.host)
    known |= {each.id: each for each in client.ledger().unrecorded if each.id.startswith(prefix)}  # Just closed.
    known |= closed_records(client.history, prefix)
    if not (id := the_one(prefix, known)):
        raise HeartbeatError(f"cannot show {prefix}: no message has that id. See `heartbeatctl history {client.name}`")
    return known[id]


def branch_of(record: Record) -> str:
    return next((run.branch for run in reversed(record.runs) if run.branch), "")


def worker_of(client: Client, record: Record) -> Client:
    """The agent that ran it: of a pool, the member."""
    return Client(record.agent) if is_name(record.agent) else client


def last_fork(client: Client, record: Record, of: RunRecord) -> Fork | None:
    """The newest run that descends from one of the record's, of those that still have a transcript."""
    sessions, went_on, found = {of.id}, math.inf, None
    later = client.history.newest(record.closed, b'"forked":') if record.closed else ()
    for run in chain(record.runs, *reversed([each.runs for each in later])):
        if run.forked in sessions:
            sessions.add(run.id)
            went_on = min(went_on, run.started)
            if Path(run.transcript).is_file():
                found = Fork(run, went_on)
    return found


def _so_far(entry: Entry) -> Record:
    state = "running" if entry.running else "queued"
    return Record(entry.id, 0, entry.source, state, entry.shown_message, runs=tuple(entry.runs))
