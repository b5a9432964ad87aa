"""This host's members of one pool: gives them messages, takes back what they cannot begin, and reports to the desks.

Invariant: a job is in the book before its message is in the member's inbox, and a wish before its command. A job leaves
the book, and a cursor passes a line, in the same commit that adds the report. So a crash only repeats a message or a
command, and the member drops both.
"""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import mend
from heartbeatd.config.gateway import DeliverySettings, Pool
from heartbeatd.gateway.agents import Agents
from heartbeatd.gateway.pools import parcels
from heartbeatd.gateway.pools.activity import Activities
from heartbeatd.gateway.pools.member import Member
from heartbeatd.gateway.pools.talk import Answer, Call, Order, Standing
from heartbeatd.mail import control, outbox, pooled
from heartbeatd.mail.commands import WITHDRAWN
from heartbeatd.mail.history import Record
from heartbeatd.mail.message import MAX_LABEL
from heartbeatd.mail.outbox import Line
from heartbeatd.mail.pool_book import Book, Job, Report
from heartbeatd.store import records
from heartbeatd.store.watch import Watcher

log = logging.getLogger(__name__)

_LINES_AT_ONCE = 200
_ROOM_TO_WRAP = 140
_OVERLOOKED_AFTER = 10  # A member that is idle this long with a job has lost it, or we have lost its closing line.


class Crew:
    """`look`, `collect` and `obey` lead up to a commit, and `act` follows it."""

    def __init__(
        self, paths: AgentPaths, settings: Pool, limits: DeliverySettings, agents: Agents, ring: Callable[[], None]
    ) -> None:
        self.activities = Activities(paths.name)
        self._paths = paths
        self._settings = settings
        self._limits = limits
        self._agents = agents
        self._ring = ring
        self._members: dict[str, Member] = {}
        self._orders: dict[str, Order] = {}  # Of the jobs that are yet to be handed over.
        self._commands: dict[str, tuple[str, Path]] = {}  # For each ticket, the wish that its member has been told.
        self._kept: dict[str, str] = {}  # The tickets that a member would not give back, with its state at the time.
        self._idle_since: dict[str, float] = {}
        self._decisions: dict[str, bool] = {}

    def look(self, book: Book, watcher: Watcher) -> None:
        for name in map(str, (*self._settings.agents, *book.cursors)):
            if name not in self._members:
                self._members[name] = Member(name, name in self._settings.agents, self._settings.patience, self._ring)
        for member in self._members.values():
            member.look(watcher)
        self.activities.look(book, self._members.values())

    def standings(self, book: Book) -> list[Standing]:
        """Of those that the settings list, least recently used first."""
        working = {job.agent for job in book.jobs.values()}
        giving_back = {job.agent for job in book.jobs.values() if job.wish == "withdraw"}
        members = sorted((each for each in self._members.values() if each.is_listed), key=lambda each: each.last_used)
        return [each.standing(each.name in working, each.name in giving_back) for each in members]

    def collect(self, book: Book) -> None:
        """Turn what the members have said and done into reports."""
        for member in self._members.values():
            self._read_outbox(book, member)
        for ticket, (wish, path) in list(self._commands.items()):
            if result := control.collect(path):
                del self._commands[ticket]
                self._on_result(book, ticket, wish, result)
        for ticket, job in list(book.jobs.items()):
            self._review(book, ticket, job)
        for memory in (self._kept, self._idle_since, self._orders):
            for ticket in memory.keys() - book.jobs.keys():
                del memory[ticket]

    def call(self, book: Book, origin: str, claims: Sequence[str], most_reports: int | None = None) -> Call:
        jobs = ((ticket, job) for ticket, job in book.jobs.items() if job.origin == origin)
        held = {ticket: job.is_handed or bool(job.wish) for ticket, job in jobs}
        owed = book.owed.get(origin, [])
        held |= {report.ticket: True for report in owed if report.ticket and report.kind != "said"}
        activity = self.activities.take(origin)
        return Call(book.epoch, self.standings(book), held, owed[:most_reports], list(claims), activity)

    def obey(self, book: Book, origin: str, answer: Answer) -> None:
        left = [report for report in book.owed.pop(origin, []) if report.number > answer.heard]
        if left:
            book.owed[origin] = left
        ended = {report.ticket for report in left if report.kind != "said"}
        for order in answer.orders:
            if order.ticket not in ended:
                self._take(book, origin, order)
        for ticket, job in book.jobs.items():
            if job.origin == origin and ticket in answer.void:
                job.wish = "drop"
            elif job.origin == origin and ticket in answer.cancelled and job.wish != "drop":
                job.wish = "cancel"
        self._decisions |= {
            id: allow for id, allow in answer.decisions.items() if self.activities.is_asking(origin, id)
        }

    async def act(self, book: Book) -> None:
        """The last job is asked back first, so that a member which goes on meanwhile keeps a thread's order."""
        for ticket, job in reversed(book.jobs.items()):
            if job.wish:
                await self._tell(ticket, job)
        for ticket, job in book.jobs.items():
            if (order := self._orders.pop(ticket, None)) and not job.wish and not job.is_handed:
                await self._hand_over(job, order)
        for id, allow in self.activities.not_yet_decided(self._decisions):
            for member in self._members.values():
                if member.status and any(each.id == id for each in member.status.approvals):
                    await member.command("approve" if allow else "deny", id=id)
        self._decisions.clear()

    def hold_rotation(self, book: Book) -> None:
        for name, position in book.cursors.items():
            self._members[name].hold_rotation(self._paths.name, position)

    def close(self) -> None:
        for member in self._members.values():
            member.progress.close()

    def _take(self, book: Book, origin: str, order: Order) -> None:
        message, member = order.message, self._members.get(order.agent)
        if order.ticket not in book.jobs:
            if not member or not member.is_usable or member.name not in book.cursors:
                return _report(book, origin, "returned", order.agent, order.ticket)
            id = pooled.member_id(message.id[: MAX_LABEL - _ROOM_TO_WRAP], order.ticket)
            book.jobs[order.ticket] = Job(origin, order.agent, id, bool(message.thread))
            member.last_used = time.monotonic()
        self._orders[order.ticket] = order
        return None

    async def _hand_over(self, job: Job, order: Order) -> None:
        member = self._members[job.agent]
        if not member.is_usable:
            return
        channel = pooled.wrap(pooled.Via(self._paths.name, job.origin), order.message.channel)[:MAX_LABEL]
        message = replace(order.message, id=job.id, channel=channel)
        try:
            member.send(await parcels.with_attachments(message, order.files, member.client, self._limits.max_saved))
        except (HeartbeatError, OSError) as error:
            member.shun(error)
        else:
            job.is_handed = True  # It goes to disk with the next commit.

    async def _tell(self, ticket: str, job: Job) -> None:
        member, told = self._members[job.agent], self._commands.get(ticket)
        try:
            if told and told[0] == job.wish:
                await member.apply_if_stopped(told[1])
            elif self._kept.get(ticket) != job.wish:
                path = await member.command("withdraw", id=job.id, or_cancel="" if job.wish == "withdraw" else "yes")
                self._commands[ticket] = job.wish, path
        except (HeartbeatError, OSError) as error:
            self._commands.pop(ticket, None)
            log.warning("Cannot take %s back from %s yet: %s", job.id, job.agent, error)

    def _on_result(self, book: Book, ticket: str, wish: str, result: control.Result) -> None:
        if not (job := book.jobs.get(ticket)):
            return
        if result.text == WITHDRAWN or wish == "drop":
            del book.jobs[ticket]
            if job.wish != "drop":
                _report(book, job.origin, "returned", job.agent, ticket)
        elif wish == "cancel":
            self._kept[ticket] = wish  # Its closing line follows.
        elif job.wish == "withdraw":
            job.wish, self._kept[ticket] = "", self._members[job.agent].state

    def _review(self, book: Book, ticket: str, job: Job) -> None:
        member = self._members[job.agent]
        status = member.status
        current = status.current if status else None
        if job.wish == "drop":
            if not member.exists:
                del book.jobs[ticket]
            return
        # What it has not begun it gives back when asked. One that has left the pool may finish the rest.
        was_asked = job.wish or ticket in self._kept or not member.exists
        if member.is_gone and was_asked and not current and member.state not in ("idle", "busy"):
            _report(book, job.origin, "stuck" if status else "lost", job.agent, ticket, why=member.why_gone)
            job.wish = "drop"
            return
        is_overtaken = current and current.id != job.id and not job.is_in_a_thread
        if not job.wish and (is_overtaken or not member.is_usable) and self._kept.get(ticket) != member.state:
            job.wish = "withdraw"
        if member.state != "idle":
            self._idle_since.pop(ticket, None)
        elif time.monotonic() - self._idle_since.setdefault(ticket, time.monotonic()) > _OVERLOOKED_AFTER:
            del self._idle_since[ticket]
            if record := member.record_of(job.id):
                self._close(book, ticket, _closing_line_of(record), record)
            else:
                job.wish = job.wish or "withdraw"

    def _read_outbox(self, book: Book, member: Member) -> None:
        if not member.is_listed and not member.exists and all(job.agent != member.name for job in book.jobs.values()):
            book.cursors.pop(member.name, None)
        if member.name not in book.cursors:
            with suppress(OSError):
                if member.is_listed and member.exists and (end := member.end_of_outbox()):
                    book.cursors[member.name] = end
            return None
        for number, (raw, position) in enumerate(member.lines_after(book.cursors[member.name])):
            book.cursors[member.name] = position
            if b"pool/" in raw and (line := records.decode_line(raw, Line) or _as_line(raw)):
                self._on_line(book, member, line)
            if number >= _LINES_AT_ONCE:
                return self._ring()
        return None

    def _on_line(self, book: Book, member: Member, line: Line) -> None:
        if not (via := pooled.via_of(line.channel)) or via.pool != self._paths.name:
            return
        if line.files and (agent := self._agents.by_name.get(member.name)):
            line = parcels.with_copies(line, agent.workspace(self._limits.max_file), self._paths)
        elif line.files:
            line = replace(line, files=(), content=f"{line.content}\n[Its files went with {member.name}]")
        ticket = pooled.ticket_in(line.reply_to)
        if not ticket or line.kind not in ("reply", "failure"):
            _report(book, via.host, "said", member.name, ticket, line=line)
        elif (job := book.jobs.get(ticket)) and job.agent == member.name:
            self._close(book, ticket, line, member.record_of(job.id))

    def _close(self, book: Book, ticket: str, line: Line, record: Record | None) -> None:
        job = book.jobs.pop(ticket)
        self._members[job.agent].last_used = time.monotonic()
        joint = self._members[job.agent].record_of(line.merged_into) if line.merged_into else None
        if joint and pooled.via_of(joint.message.channel) != pooled.via_of(line.channel):
            # The reply that answers both goes elsewhere, so this sender needs a copy.
            line = replace(line, merged_into="", content=joint.reply)
            record = record and replace(record, reply=joint.reply)
        if job.wish != "drop":
            _report(book, job.origin, "closed", job.agent, ticket, line=line, record=record)


def _report(book: Book, origin: str, kind: Any, agent: str, ticket: str | None, **more: Any) -> None:
    book.reports += 1
    book.owed.setdefault(origin, []).append(Report(book.reports, kind, agent, ticket, **more))


def _closing_line_of(record: Record) -> Line:
    if record.outcome == "reply":
        return outbox.answer(record.message, "reply", record.reply, merged_into=record.merged_into)
    return outbox.answer(record.message, "failure", record.reply, reason=record.outcome)


def _as_line(raw: bytes) -> Line | None:
    """One that the agent appended itself."""
    if not (sent := outbox.as_foreign_line(raw)):
        return None
    given = (outbox.parse(raw) or {}).get("files") or []
    files = tuple(mend(str(name)) for name in (given if isinstance(given, list) else [given]))
    return outbox.announce(f"{sent.channel}:{sent.channel_id}", "notice", sent.content, files=files, markdown=True)
