"""Each thread's last exchanges and last good run, and what else the agent last said on each route.

Invariant: a file holds copies of what history and the outbox have, each once. They are written when the ledger's
closed entries are flushed, before any other run starts, so a thread moves on with the commit of its reply. A repeat
after a crash changes nothing.
"""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from heartbeatd.base.routes import Route
from heartbeatd.base.text import decode, shortened
from heartbeatd.mail import pooled
from heartbeatd.mail.failed import file_name
from heartbeatd.mail.history import Record, RunRecord
from heartbeatd.mail.message import Message
from heartbeatd.mail.outbox import Line, Reader, as_foreign_line
from heartbeatd.mail.pool_book import Seat
from heartbeatd.store import follow, records

RECAP_BYTES = 6000
RECAP_EXCHANGES = 10
_KEPT = 50  # More than a recap shows, since a resumed conversation is told all that it missed.
_LIVE_THREADS = 500
_FORGOTTEN_KEPT = 10_000
_CHATS = ("discord", "slack", "telegram")
_UNASKED = "You, unasked: "
_SENT = "You: "
LEFT_OUT = "(Older messages are left out.)"


class Exchange(msgspec.Struct, frozen=True, omit_defaults=True):
    """A message with its reply, or a line that was sent unasked, as a recap shows it."""

    id: str
    at: float
    text: str
    reply: str = ""
    is_in_conversation: bool = False  # The thread's last good run has it.


class Thread(records.Versioned):
    """The file of one thread or route."""

    exchanges: list[Exchange] = []
    last_run: RunRecord | None = None  # Its session holds the conversation.
    failures: int = 0  # Of messages in that conversation, since the last good run.
    began: float = 0  # When a person last started it afresh.
    was_damaged: bool = False  # So its last good run is lost, which nobody has been told yet.
    was_forgotten: bool = False  # By retention, which nobody has been told yet.
    seat: Seat | None = None  # In a pool: the member that ran it last.

    @property
    def last_at(self) -> float:
        return max((exchange.at for exchange in self.exchanges), default=0)

    def has(self, record: Record) -> bool:
        """The id alone would not do: a sender may use it again once it is forgotten."""
        return any((exchange.id, exchange.at) == (record.id, record.closed) for exchange in self.exchanges)


def yet_to_note(folder: Path, closed: list[Record]) -> list[Record]:
    """Those after the last that a thread has. An earlier one may be missing only because that one displaced it."""
    for number, record in reversed(list(enumerate(closed, 1))):
        if record.message.thread and load_thread(folder, record.message.thread).has(record):
            return closed[number:]
    return closed


def note_exchange(folder: Path, record: Record) -> None:
    message = record.message
    if not message.thread:
        return
    thread = load_thread(folder, message.thread)
    if thread.has(record):
        return
    if message.new and (record.runs or record.outcome == "reply"):
        thread = Thread(began=record.runs[0].started if record.runs else message.received)
    good_run = _good_run_of(record)
    if good_run:
        thread = Thread(exchanges=thread.exchanges, last_run=good_run, began=thread.began)
    elif record.outcome in ("gave_up", "refused") and any(run.forked for run in record.runs):
        thread.failures += 1
    if record.agent:
        thread.seat = Seat(record.host, record.agent)
    is_in_conversation = bool(record.merged_into) or bool(good_run and record.outcome == "reply")
    asked = f"{message.author[:80] or 'They'}: {_shortened(message.content)}" if message.content else ""
    exchange = Exchange(record.id, record.closed, asked, _answer_in(record), is_in_conversation)
    thread.exchanges = [*thread.exchanges, exchange][-RECAP_EXCHANGES:]
    records.save(_file(folder, "thread", message.thread), thread)


def _good_run_of(record: Record) -> RunRecord | None:
    """A cancelled run is one too, so that the next knows what it touched. Only what a fork needs is kept of it."""
    candidates = {"reply": record.runs[-1:], "cancelled": record.runs}.get(record.outcome, ())
    run = next((run for run in reversed(candidates) if run.knows is not None), None)
    return run and RunRecord(run.id, run.started, run.model, transcript=run.transcript, knows=run.knows)


def _answer_in(record: Record) -> str:
    if record.outcome != "reply":
        return f"({record.outcome})"
    return _SENT + _shortened(record.reply) if record.reply and record.message.content else ""


def load_thread(folder: Path, name: str) -> Thread:
    path = _file(folder, "thread", name)
    if not path.exists() and (_forgotten(folder) / path.stem).exists():
        return Thread(was_forgotten=True)
    return _load(path)


def forget_conversation(folder: Path, name: str) -> None:
    thread = load_thread(folder, name)
    records.save(_file(folder, "thread", name), Thread(exchanges=thread.exchanges, began=thread.began))


def mark_forgotten(folder: Path, before: float) -> None:
    """Leave an empty file for each conversation that retention is about to delete, so that its thread can be told."""
    marks = _forgotten(folder)
    for path in folder.glob("thread-*.json"):
        with suppress(OSError, records.Damaged):
            if path.stat().st_mtime < before and (thread := records.load(path, Thread)) and thread.last_run:
                marks.mkdir(mode=0o700, exist_ok=True)
                (marks / path.stem).touch(mode=0o600)
    for mark in sorted(marks.glob("thread-*"), key=os.path.getmtime)[:-_FORGOTTEN_KEPT]:
        mark.unlink()


def _forgotten(folder: Path) -> Path:
    return folder.with_name("forgotten")  # Not inside it, where old files are deleted.


def live_sessions(folder: Path) -> set[str]:
    """Those that hold the conversations of the threads that were used last."""
    found = set()
    for path in sorted(folder.glob("thread-*.json"), key=os.path.getmtime)[-_LIVE_THREADS:]:
        with suppress(records.Damaged):
            if (thread := records.load(path, Thread)) and thread.last_run:
                found.add(thread.last_run.id)
    return found


def note_line(folder: Path, line: Line, closed: Iterable[Record]) -> None:
    """What a beat, job or task told a chat, or the reply to a message with no thread, such as a hook's."""
    asked = next((record.message for record in closed if record.id == line.reply_to), None)
    is_threadless = line.kind == "reply" and asked and asked.own_channel and asked.channel_id and not asked.thread
    is_from_the_tool = line.markdown and not line.reply_to
    is_news = line.kind == "alert" or line.state == "resolved" or line.task or is_from_the_tool or is_threadless
    text = "\n".join([line.content, *(f"(file: {file})" for file in line.files)]).strip()
    if not is_news or not text:
        return
    said = Exchange(line.id, time.time(), _UNASKED + _shortened(text))
    if line.thread:
        _add(_file(folder, "unasked", line.thread), said)
    is_shared = line.channel_id in ("inbox", pooled.unwrap(line.channel))  # By all senders who gave no channelId.
    if line.channel_id and not line.delegation and not (line.thread and is_shared):
        _add(_file(folder, "route", line.route), said)


class ForeignLineFollower:
    """Follows the outbox for the `send` lines that the agent appended itself."""

    def __init__(self, folder: Path, outbox: Path) -> None:
        self._folder = folder
        self._outbox = outbox
        self._place = folder.with_suffix(".json")  # Not inside it, where old files are deleted.
        self._position: follow.Position | None = None

    def note(self, at: float) -> None:
        """A failure holds up no message: the same lines are read again next time."""
        with suppress(OSError):
            position = self._position or self._saved_position()
            found: dict[str, list[Exchange]] = {}
            for raw, after in follow.lines_after(self._outbox, position):
                position = after
                if sent := _sent_in(raw):
                    route, text = sent
                    said = Exchange(file_name(decode(raw) + str(after)), at, _SENT + _shortened(text))
                    found[route] = [*found.get(route, []), said][-_KEPT - 1 :]  # One more shows the cut.
            for route, exchanges in found.items():
                _add(_file(self._folder, "route", route), *exchanges)
            if found:
                records.save(self._place, Reader(position=position))
            self._position = position

    def _saved_position(self) -> follow.Position:
        with suppress(records.Damaged):  # It costs only reading the outbox again.
            if saved := records.load(self._place, Reader):
                return saved.position
        return follow.Position(follow.generation(self._outbox))


def said_around(folder: Path, message: Message) -> list[Exchange]:
    """The last exchanges of a message's thread, and what else was sent to its place, oldest first."""
    thread = load_thread(folder, message.thread)
    sent = [each for route in _routes_of(message) for each in _load(_file(folder, "route", route)).exchanges]
    sent += [each for each in _load(_file(folder, "unasked", message.thread)).exchanges if each not in sent]
    # A reply that the agent appended itself is in its exchange already.
    answers = [f"{each.text}\n{each.reply}".rstrip("\n") for each in thread.exchanges]
    sent = [each for each in sent if not any(answer.endswith(f"\n{each.text}") for answer in answers)]
    said = [each for each in (*sent, *thread.exchanges) if each.at >= thread.began and each.text]
    return sorted(said, key=lambda each: each.at)


def _routes_of(message: Message) -> list[str]:
    """Every name under which the agent may have written to the message's chat."""
    if not message.channel_id:
        return [message.route]
    # People answer an alert to "slack:C1" in the thread under it, whose route is "slack:C1/170.1".
    ids = {message.channel_id, message.channel_id.partition("/")[0]}
    if message.own_channel == "slack" and message.channel_id.startswith("D"):  # What is sent to a user arrives there.
        user = (records.decode_line(message.extra.encode(), dict[str, Any]) or {}).get("userId")
        ids |= {user} if isinstance(user, str) else set()
    if message.own_channel == "telegram" and message.thread.startswith("telegram:"):  # A supergroup's id as a group.
        ids.add(message.thread.removeprefix("telegram:"))
    # Only the gateway's chats get lines with no channel. Elsewhere a sender could choose another chat's id.
    bare = [_route("", id) for id in ids if message.channel in _CHATS]
    return sorted([*bare, *(f"{message.channel}:{id}" for id in ids)])


def _route(channel: str, id: str) -> str:
    """No message's route lacks a colon, so none can pass for an id that had no channel."""
    return f"{channel}:{id}" if channel else id.replace(":", " ")


def _sent_in(raw: bytes) -> tuple[str, str] | None:
    """The route and the text of a `send` line that the daemon did not write, read as the gateway reads it."""
    if not (sent := as_foreign_line(raw)):
        return None
    channel, id, content = sent
    if not channel and Route(id).channel in _CHATS:
        channel = Route(id).channel
    channel = channel.lower() if channel.lower() in _CHATS else channel
    is_for_a_chat = id not in ("", "inbox", channel)  # Those stand for all senders who gave no channelId.
    return (_route(channel, id.removeprefix(f"{channel}:")), content) if is_for_a_chat and content else None


def _shortened(text: str) -> str:
    return shortened(text, RECAP_BYTES)


def _add(path: Path, *added: Exchange) -> None:
    exchanges = _load(path).exchanges
    if new := [each for each in added if all(other.id != each.id for other in exchanges)]:
        exchanges += new
        if dropped := exchanges[:-_KEPT]:
            exchanges = [Exchange("", dropped[-1].at, LEFT_OUT), *exchanges[-_KEPT:]]
        records.save(path, Thread(exchanges=exchanges))


def _load(path: Path) -> Thread:
    try:
        return records.load(path, Thread) or Thread()
    except records.Damaged:
        records.set_aside(path, path.parent.with_name("damaged"))
        lost = Exchange("", 0, "(Earlier exchanges of this thread could not be read.)")
        return Thread(exchanges=[lost], was_damaged=True)


def _file(folder: Path, kind: str, name: str) -> Path:
    return folder / f"{kind}-{file_name(name)}.json"
