"""The side of a pool that keeps its senders' messages: hears the crews, closes messages, and takes them back.

Invariant: an entry has at most one posting, and only a report under that ticket closes it. That is the fence against a
member or host that comes back late. A report takes effect in the same commit that notes its number, and so once.
"""

import logging
import time

from msgspec.structs import replace

from heartbeatd.base.text import one_line
from heartbeatd.gateway.pools import parcels
from heartbeatd.gateway.pools.board import Board, ids_by_ticket
from heartbeatd.gateway.pools.roster import Roster
from heartbeatd.gateway.pools.talk import Answer, Call, Order
from heartbeatd.mail import failed, outbox, pooled, threads
from heartbeatd.mail.history import FAILURES, Record
from heartbeatd.mail.ledger import PEOPLE, Entry, Ledger
from heartbeatd.mail.message import new_id
from heartbeatd.mail.outbox import Line
from heartbeatd.mail.pool_book import HERE, Book, Report
from heartbeatd.mail.queue import Queue
from heartbeatd.plugins.threads.recap import recap

log = logging.getLogger(__name__)

MOST_LOSSES = 3
_CANCEL_IS_CONFIRMED_WITHIN = 8  # After that it is closed without its runs, and its member is stopped when it is heard.
_BYTES_IN_AN_ANSWER = 256 * 1024
_INTERRUPTED = "(Another agent may have begun this request. Check the current state before you repeat anything.)"


class Desk:
    """It changes the ledger that it is given, and the caller commits that."""

    def __init__(self, queue: Queue, roster: Roster, board: Board, host: str) -> None:
        self._queue = queue
        self._roster = roster
        self._board = board
        self._host = host
        self._cancelled_at: dict[str, float] = {}
        self._damaged: set[str] = set()

    def hear(self, ledger: Ledger, book: Book, host: str, call: Call, day: str) -> None:
        self._roster.note(host, call.members)
        self._board.note(ledger, host, call.activity)
        heard = _heard(book, host, call)
        # A later report may name a message that an earlier one has closed.
        ids = ids_by_ticket(ledger) if call.reports else {}
        for report in call.reports:
            if report.number > heard:
                if report.line and host != HERE:
                    report = replace(report, line=parcels.with_received(report.line, call.files, self._queue.paths))
                self._on_report(ledger, host, report, ids, day)
                book.heard[host] = call.epoch, report.number

    def review(self, ledger: Ledger) -> None:
        """Take back what silent hosts have, and end what was cancelled."""
        for entry in list(ledger.entries):
            if entry.cancelling:
                since = self._cancelled_at.setdefault(entry.id, time.monotonic())
                if not entry.posting or time.monotonic() - since > _CANCEL_IS_CONFIRMED_WITHIN:
                    self._queue.fail(ledger, entry, "cancelled", "Cancelled.")
            elif entry.id in self._damaged:
                self._queue.fail(ledger, entry, "gave_up", "Gave up: the queue's copy of this message is damaged.")
            elif entry.posting and self._roster.is_silent(entry.posting.seat.host):
                self._lose(ledger, entry, "is on a host that fell silent")
        self._cancelled_at = {id: at for id, at in self._cancelled_at.items() if ledger.find(id)}

    def answer(self, ledger: Ledger, book: Book, host: str, call: Call) -> Answer:
        answer = Answer(_heard(book, host, call), decisions=self._board.decisions().get(host, {}))
        room, posted = _BYTES_IN_AN_ANSWER, set()
        for entry in ledger.entries:
            if not (posting := entry.posting) or posting.seat.host != host:
                continue
            posted.add(posting.ticket)
            if entry.cancelling:
                answer.cancelled.append(posting.ticket)
            elif call.held.get(posting.ticket):
                continue
            elif room < 0:
                answer.has_more = True
            elif order := self._order_for(entry):
                answer.orders.append(order)
                room -= order.size
        answer.void = [ticket for ticket in call.held if ticket not in posted]
        return answer

    def _order_for(self, entry: Entry) -> Order | None:
        assert entry.posting
        if not (message := self._queue.whole(entry)):
            self._damaged.add(entry.id)
            return None
        earlier = [_INTERRUPTED] if entry.attempts or entry.refunds else []
        if entry.posting.needs_recap and not message.new:
            earlier.insert(0, recap(threads.said_around(self._queue.paths.threads, message), marks_a_cut=True))
        message = replace(message, recap="\n\n".join(filter(None, earlier)))
        files = parcels.attachments_of(message, self._queue.paths)
        return Order(entry.posting.ticket, entry.posting.seat.agent, message, files)

    def _on_report(self, ledger: Ledger, host: str, report: Report, ids: dict[str | None, str], day: str) -> None:
        entry = ledger.find(ids.get(report.ticket, ""))
        if entry and not (entry.posting and (entry.posting.ticket, entry.posting.seat.host) == (report.ticket, host)):
            entry = None
        line = report.line and self._as_the_pools(report.line, report.agent, host, ids)
        if report.kind == "said" and line:
            is_stale = line.approval and report.ticket and not entry
            would_close = line.kind in ("reply", "failure") and self._queue.has_seen(line.reply_to, time.time())
            if not is_stale and not would_close:
                ledger.unsent.append(line)
        elif not entry:
            log.info("Passed over what %s reports of a message that is no longer its own", report.agent)
        elif report.kind == "closed" and line:
            self._close(ledger, entry, line, report.record, host, day)
        elif report.kind in ("stuck", "lost") and not entry.cancelling:
            self._lose(ledger, entry, one_line(report.why), is_charged=report.kind == "lost")
        else:
            _take_back(ledger, entry)

    def _as_the_pools(self, line: Line, agent: str, host: str, ids: dict[str | None, str]) -> Line:
        def own(id: str) -> str:
            return ids.get(pooled.ticket_in(id)) or pooled.original_id(id)

        named = {name: own(getattr(line, name)) for name in ("reply_to", "retry_of", "merged_into")}
        line = replace(line, id=new_id(), channel=pooled.unwrap(line.channel), **named)
        return replace(line, agent=agent, host=host or self._host)

    def _close(self, ledger: Ledger, entry: Entry, line: Line, theirs: Record | None, host: str, day: str) -> None:
        """`Ledger.close` would add again what the member's own closing has added to the line."""
        message = entry.message
        outcome = "reply" if line.kind == "reply" else line.reason if line.reason in FAILURES else "gave_up"
        line = replace(line, reply_to=entry.id, channel=message.channel, channel_id=message.address)
        line = replace(line, kind="reply" if outcome == "reply" else "failure")
        # A transcript's path means nothing on another host, and the pool itself forks no session.
        runs = tuple(
            replace(run, knows=None, transcript=run.transcript if host == HERE else "")
            for run in (theirs.runs if theirs else ())
        )
        if outcome in ("gave_up", "cancelled") and (whole := self._queue.whole(entry)):
            failed.keep(self._queue.paths.failed, whole, cancelled=outcome == "cancelled")
        record = Record(entry.id, time.time(), PEOPLE, outcome, message, theirs.reply if theirs else line.content, runs)
        ledger.entries.remove(entry)
        ledger.unsent.append(line)
        ledger.unrecorded.append(replace(record, merged_into=line.merged_into, agent=line.agent, host=line.host))
        ledger.spend(day, replace(record.usage, runs=len(runs)))

    def _lose(self, ledger: Ledger, entry: Entry, why: str, is_charged: bool = True) -> None:
        """Its member may have begun it. A message that takes down each one that tries it must not go round for ever."""
        assert entry.posting
        seat = entry.posting.seat
        what = f"{seat.agent}{f' of {seat.host}' if seat.host else ''} {why}"
        log.warning("Took back %s: %s", entry.id, what, extra={"message_id": entry.id})
        _take_back(ledger, entry)
        entry.attempts, entry.refunds = entry.attempts + is_charged, entry.refunds + (not is_charged)
        if entry.attempts >= MOST_LOSSES:
            text = f"Gave up: {MOST_LOSSES} members were lost while they had this. The last time, {what}."
            self._queue.fail(ledger, entry, "gave_up", text)
        else:
            text = f"{what}, so this starts again with the next free member."
            ledger.unsent.append(outbox.answer(entry.message, "notice", text))


def _take_back(ledger: Ledger, entry: Entry) -> None:
    """With the later messages of its thread, which must not overtake it."""
    thread = entry.message.thread
    for other in ledger.entries[ledger.entries.index(entry) :]:
        if other is entry or (thread and other.message.thread == thread):
            other.posting = None


def _heard(book: Book, host: str, call: Call) -> int:
    epoch, number = book.heard.get(host, ("", 0))
    return number if epoch == call.epoch else 0
