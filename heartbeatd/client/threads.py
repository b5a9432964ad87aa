"""An agent's threads as a person reads them: which there are, and what was said in one.

Invariant: the queue is read before history, in the order in which a message travels, so none is missed as it closes.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice
from typing import Any, Literal

from heartbeatd.base.text import mend
from heartbeatd.client.agent import Client
from heartbeatd.mail import outbox
from heartbeatd.mail.history import Record, day_file
from heartbeatd.mail.ledger import PEOPLE
from heartbeatd.mail.message import THREAD_AFTER, Message
from heartbeatd.store import follow, records

NOW = float("inf")
_WAITING_READ = 500
_RECORDS_READ = 1500
_THREADS_LISTED = 30
_MESSAGES_SHOWN = 25
_LINES_READ = 200
_CHARACTERS_SHOWN = 50_000
LONGEST_SHOWN = 30_000


@dataclass
class Summary:
    """A thread in a list."""

    name: str
    first: Message  # As far back as was read.
    at: float
    last_words: str
    outcome: str  # Of its last message; "" while one is open.
    open_ids: list[str]


@dataclass
class Said:
    """One thing in a thread. A `line` is whatever the agent sent beside its replies."""

    kind: Literal["message", "reply", "failure", "line"]
    id: str  # The message's, or the line's.
    at: float
    text: str
    message: Message | None = None  # Of a line: the one that it is about.
    record: Record | None = None
    files: tuple[str, ...] = ()
    is_markdown: bool = True


@dataclass
class Transcript:
    """A stretch of one thread, oldest first."""

    said: list[Said]
    open: list[Message]
    earlier: float | None  # What to pass as `before` for the stretch before this.


def thread_of(message: Message) -> str:
    """A message with no thread begins the one that goes on from it."""
    return message.thread or THREAD_AFTER + message.id


def open_messages(client: Client) -> list[Message]:
    return [each.message for each in islice(client.waiting(), _WAITING_READ) if each.source == PEOPLE]


def summaries(client: Client, before: float = NOW) -> tuple[list[Summary], float | None]:
    """The threads that were used last, and the `before` that gives older ones."""
    found: dict[str, Summary] = {}
    for message in reversed(open_messages(client)) if before == NOW else ():
        if message.thread or message.received:  # Else it may have no id until the daemon reads it.
            name = thread_of(message)
            if name in found or len(found) < _THREADS_LISTED:
                at = message.received or time.time()
                summary = found.setdefault(name, Summary(name, message, at, message.content, "", []))
                summary.first = message
                summary.open_ids.append(message.id)
    older = None
    for number, record in enumerate(_closed(client, b'"source":"%b"' % PEOPLE.encode(), before)):
        name = thread_of(record.message)
        if name not in found and len(found) < _THREADS_LISTED:
            found[name] = Summary(name, record.message, record.closed, record.reply, record.outcome, [])
        elif name in found and number < _RECORDS_READ:
            found[name].first = record.message
        else:
            older = record.closed + 1e-6
            break
    return list(found.values()), older


def transcript(client: Client, thread: str, address: str, before: float = NOW) -> Transcript:
    """`address` is a `channelId` whose lines belong here, beside those of the thread's own messages."""
    waiting = [each for each in open_messages(client) if thread_of(each) == thread] if before == NOW else []
    closed, earlier = _last_records(client, thread, before)
    ended = {record.id for record in closed}
    waiting = [each for each in waiting if each.id not in ended]
    said = [Said("message", m.id, m.received or time.time(), m.content, m) for m in waiting[-_MESSAGES_SHOWN:]]
    for record in reversed(closed):
        message = record.message
        said.append(Said("message", record.id, message.received or record.closed, message.content, message, record))
        if not record.merged_into:
            kind: Literal["reply", "failure"] = "reply" if record.outcome == "reply" else "failure"
            said.append(Said(kind, record.id, record.closed, record.reply, message, record))
    said += _lines(client, thread, address, said, earlier or 0, before)
    said.sort(key=lambda each: each.at)
    if cut := _too_many_lines_before(said):
        kept = {each.id for each in waiting} | {record.id for record in closed if record.closed >= cut}
        said, earlier = [each for each in said if (each.message.id in kept if each.message else each.at >= cut)], cut
    return Transcript(said, waiting, earlier)


def sent_files(client: Client) -> Iterator[str]:
    """Every file that a line in its outbox names, newest first."""
    return (name for _, line in _outbox_lines(client, b'"files"') for name in _files_in(line))


def _too_many_lines_before(said: list[Said]) -> float | None:
    """A job that runs often can fill a thread with no message in between."""
    room, last = _CHARACTERS_SHOWN // 2, NOW
    for number, line in enumerate(each for each in reversed(said) if not each.message):
        room -= len(line.text)
        if number and line.at < last and (room < 0 or number >= _MESSAGES_SHOWN):
            return last
        last = line.at
    return None


def _closed(client: Client, containing: bytes, before: float) -> Iterator[Record]:
    unrecorded = client.ledger().unrecorded if before == NOW else []
    last_file = day_file(before)
    files = (path for path in reversed(client.history.files()) if path.name <= last_file)
    lines = (line for path in files for line in records.lines_backwards(path, containing))
    recorded = (record for line in lines if (record := records.decode_line(line, Record)) and record not in unrecorded)
    return (each for each in chain(reversed(unrecorded), recorded) if each.source == PEOPLE and each.closed < before)


def _last_records(client: Client, thread: str, before: float) -> tuple[list[Record], float | None]:
    found: list[Record] = []
    room = _CHARACTERS_SHOWN
    for record in _closed(client, _as_json(thread.removeprefix(THREAD_AFTER))[1:], before):
        if thread_of(record.message) == thread:
            room -= len(record.message.content) + min(len(record.reply), LONGEST_SHOWN)
            if found and (room < 0 or len(found) == _MESSAGES_SHOWN):
                return found, found[-1].closed
            found.append(record)
            if not record.message.thread:  # The thread began with it.
                break
    return found, None


def _lines(client: Client, thread: str, address: str, said: list[Said], since: float, before: float) -> list[Said]:
    """Files and updates from a run, reminders, and notices."""
    asked = {each.id: each for each in said if each.kind == "message" and each.message}
    messages = [each.message for each in asked.values() if each.message]
    own = {address, *(each.channel_id for each in messages if each.channel_id and each.is_from_a_chat)}
    replies = {each.text for each in said if each.kind == "reply"}
    if not since and messages and not messages[0].thread:
        since = min(each.at for each in asked.values()) - 1
    found: list[Said] = []
    for each_address in {address, *(each.address for each in messages)}:
        at = time.time()
        for raw, line in _outbox_lines(client, _as_json(each_address)):
            ours = records.decode_line(raw, outbox.Line)
            at = _seconds(ours.ts) if ours else at  # The agent's own lines come just before one that has a time.
            if at < since - 1 or len(found) >= _LINES_READ:
                break
            if not ours:
                if each_address in own and at < before and (sent := outbox.as_foreign_line(raw)):
                    text = "" if sent.content in replies else sent.content
                    if sent.channel_id == each_address and (text or _files_in(line)):
                        found.append(Said("line", "", at, text, files=_files_in(line)))
            elif ours.kind in ("alert", "notice") and ours.channel_id == each_address and not ours.approval:
                is_markdown = ours.markdown or ours.kind == "alert"
                told = Said("line", ours.id, at + 0.999, ours.content, files=ours.files, is_markdown=is_markdown)
                if to := asked.get(ours.reply_to):  # A line's time is in whole seconds.
                    told.message = to.message
                    told.at = min(max(at, to.at + 1e-3), to.record.closed - 1e-3 if to.record else NOW)
                    found.append(told)
                elif since <= told.at < before and (ours.thread == thread or (each_address in own and not ours.thread)):
                    found.append(told)
    return found[::-1]


def _outbox_lines(client: Client, containing: bytes) -> Iterator[tuple[bytes, dict[str, Any]]]:
    path = client.io_dir / "outbox.jsonl"
    for file in (path, *reversed(follow.rotated(path).values())):
        yield from ((raw, line) for raw in records.lines_backwards(file, containing) if (line := outbox.parse(raw)))


def _files_in(line: dict[str, Any]) -> tuple[str, ...]:
    given = line.get("files")
    names: Iterable[object] = given if isinstance(given, list) else [given]
    return tuple(mend(name) for name in names if isinstance(name, str))


def _as_json(text: str) -> bytes:
    return records.encode_lines([text]).rstrip()


def _seconds(stamp: str) -> float:
    with suppress(ValueError):
        return datetime.fromisoformat(stamp).timestamp()
    return time.time()
