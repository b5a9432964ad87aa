"""The last few exchanges of each thread, and what else the agent last said on each route, for a message's recap.

Invariant: a file holds copies of what history and the outbox have, each once. A repeat after a crash changes nothing.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from heartbeatd.base.routes import Route
from heartbeatd.base.text import decode, head, tail
from heartbeatd.mail.failed import file_name
from heartbeatd.mail.history import Record
from heartbeatd.mail.message import Message
from heartbeatd.mail.outbox import Line, Reader, as_foreign_line
from heartbeatd.store import follow, records

RECAP_BYTES = 6000
_EXCHANGES = 10
_TEXT_BYTES = 1400
_CHATS = ("discord", "slack", "telegram")
_UNASKED = "You, unasked: "
_SENT = "You: "


class _Exchange(msgspec.Struct, frozen=True):
    """A message with its reply, or a line that was sent unasked, as a recap shows it."""

    id: str
    at: float
    text: str


class _Thread(records.Versioned):
    """The file of one thread or route."""

    exchanges: list[_Exchange] = []


def note_exchange(folder: Path, record: Record) -> None:
    if record.message.thread:
        asked = f"{record.message.author[:80] or 'They'}: {_shortened(record.message.content)}"
        answered = f"You: {_shortened(record.reply)}" if record.outcome == "reply" else f"({record.outcome})"
        exchange = _Exchange(record.id, record.closed, f"{asked}\n{answered}")
        _add(_file(folder, "thread", record.message.thread), exchange)


def note_line(folder: Path, line: Line, closed: Iterable[Record]) -> None:
    """An alert, its end, or the reply to a message with no thread, such as a hook's, which the chat never saw."""
    asked = next((record.message for record in closed if record.id == line.reply_to), None)
    is_threadless = line.kind == "reply" and asked and asked.channel and asked.channel_id and not asked.thread
    if (line.kind == "alert" or line.state == "resolved" or is_threadless) and line.channel_id and line.content:
        said = _Exchange(line.id, time.time(), _UNASKED + _shortened(line.content))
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
            found: dict[str, list[_Exchange]] = {}
            for raw, after in follow.lines_after(self._outbox, position):
                position = after
                if sent := _sent_in(raw):
                    route, text = sent
                    said = _Exchange(file_name(decode(raw) + str(after)), at, _SENT + _shortened(text))
                    found[route] = [*found.get(route, []), said][-_EXCHANGES:]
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


def recap(folder: Path, message: Message) -> str:
    """The newest exchanges that fit, oldest first."""
    if not message.thread:
        return ""
    exchanges = _load(_file(folder, "thread", message.thread))
    said = [each for route in _routes_of(message) for each in _load(_file(folder, "route", route))]
    # A reply that the agent appended itself is in its exchange already.
    said = [each for each in said if not any(other.text.endswith(f"\n{each.text}") for other in exchanges)]
    kept: list[str] = []
    room = RECAP_BYTES
    for exchange in reversed(sorted(said + exchanges, key=lambda each: each.at)[-_EXCHANGES:]):
        if (room := room - len(exchange.text.encode()) - 2) < 0:
            break
        kept.append(exchange.text)
    return "\n\n".join(reversed(kept))


def _routes_of(message: Message) -> list[str]:
    """Every name under which the agent may have written to the message's chat."""
    if not message.channel_id:
        return [message.route]
    # People answer an alert to "slack:C1" in the thread under it, whose route is "slack:C1/170.1".
    ids = {message.channel_id, message.channel_id.partition("/")[0]}
    if message.channel == "slack" and message.channel_id.startswith("D"):  # What is sent to a user arrives there.
        user = (records.decode_line(message.extra.encode(), dict[str, Any]) or {}).get("userId")
        ids |= {user} if isinstance(user, str) else set()
    if message.channel == "telegram" and message.thread.startswith("telegram:"):  # A supergroup's id as a group.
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
    """Keeps the end too, since that is where a question to be answered "yes" stands."""
    fits = len(text.encode()) <= _TEXT_BYTES
    return text if fits else f"{head(text, _TEXT_BYTES // 2)} […] {tail(text, _TEXT_BYTES // 2)}"


def _add(path: Path, *added: _Exchange) -> None:
    exchanges = _load(path)
    if new := [each for each in added if all(other.id != each.id for other in exchanges)]:
        records.save(path, _Thread(exchanges=[*exchanges, *new][-_EXCHANGES:]))


def _load(path: Path) -> list[_Exchange]:
    try:
        return thread.exchanges if (thread := records.load(path, _Thread)) else []
    except records.Damaged:
        records.set_aside(path, path.parent.with_name("damaged"))
        return [_Exchange("", 0, "(Earlier exchanges of this thread could not be read.)")]


def _file(folder: Path, kind: str, name: str) -> Path:
    return folder / f"{kind}-{file_name(name)}.json"
