"""The last few exchanges of each thread, and the last alerts to each route, for a message's recap.

Invariant: a file holds copies of what history and the outbox have, each once. A repeat after a crash changes nothing.
"""

import time
from pathlib import Path

import msgspec

from heartbeatd.mail.failed import file_name
from heartbeatd.mail.history import Record
from heartbeatd.mail.message import Message
from heartbeatd.mail.outbox import Line
from heartbeatd.store import records
from heartbeatd.text import head, tail

RECAP_BYTES = 6000
_EXCHANGES = 10
_TEXT_BYTES = 1400


class _Exchange(msgspec.Struct, frozen=True):
    id: str
    at: float
    text: str


class _Thread(records.Versioned):
    exchanges: list[_Exchange] = []


def note_exchange(folder: Path, record: Record) -> None:
    if record.message.thread:
        asked = f"{record.message.author[:80] or 'They'}: {_shortened(record.message.content)}"
        answered = f"You: {_shortened(record.reply)}" if record.outcome == "reply" else f"({record.outcome})"
        _add(
            _file(folder, "thread", record.message.thread), _Exchange(record.id, record.closed, f"{asked}\n{answered}")
        )


def note_alert(folder: Path, line: Line) -> None:
    if line.kind == "alert" and line.channel_id:
        alert = _Exchange(line.id, time.time(), f"You, unasked: {_shortened(line.content)}")
        _add(_file(folder, "route", f"{line.channel}:{line.channel_id}"), alert)


def recap(folder: Path, message: Message) -> str:
    """The newest exchanges that fit, oldest first."""
    if not message.thread:
        return ""
    # People answer an alert to "slack:C1" in the thread under it, whose route is "slack:C1/170.1".
    routes = {message.route, message.route.partition("/")[0]}
    files = _file(folder, "thread", message.thread), *(_file(folder, "route", route) for route in routes)
    kept: list[str] = []
    room = RECAP_BYTES
    for exchange in sorted((each for path in files for each in _load(path)), key=lambda each: -each.at)[:_EXCHANGES]:
        if (room := room - len(exchange.text.encode()) - 2) < 0:
            break
        kept.append(exchange.text)
    return "\n\n".join(reversed(kept))


def _shortened(text: str) -> str:
    """Keeps the end too, since that is where a question to be answered "yes" stands."""
    fits = len(text.encode()) <= _TEXT_BYTES
    return text if fits else f"{head(text, _TEXT_BYTES // 2)} […] {tail(text, _TEXT_BYTES // 2)}"


def _add(path: Path, exchange: _Exchange) -> None:
    exchanges = _load(path)
    if all(other.id != exchange.id for other in exchanges):
        records.save(path, _Thread(exchanges=[*exchanges, exchange][-_EXCHANGES:]))


def _load(path: Path) -> list[_Exchange]:
    try:
        return thread.exchanges if (thread := records.load(path, _Thread)) else []
    except records.Damaged:
        records.set_aside(path, path.parent.with_name("damaged"))
        return [_Exchange("", 0, "(Earlier exchanges of this thread could not be read.)")]


def _file(folder: Path, kind: str, name: str) -> Path:
    return folder / f"{kind}-{file_name(name)}.json"
