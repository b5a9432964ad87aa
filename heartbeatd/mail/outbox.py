"""The outbox: what the agent has to say, one JSON object a line.

Invariant: each line of ours has an id, and is in the ledger before it is appended. After a crash the id shows whether
the append happened, so no line is written twice. A torn line is never valid JSON, and readers pass over it.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.routes import Route
from heartbeatd.base.text import decode, mend
from heartbeatd.mail.message import Message, new_id, time_stamp
from heartbeatd.store import follow, records
from heartbeatd.store.files import open_to_read

Kind = Literal["reply", "failure", "alert", "notice"]


class Line(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True, rename={"channel_id": "channelId"}):
    """A line that the daemon writes."""

    action: Literal["send", "done"]
    id: str
    ts: str
    kind: Kind
    reply_to: str = ""
    channel: str = ""
    channel_id: str = ""
    thread: str = ""  # Of a line that answers no message: the conversation that asked for it.
    content: str
    reason: str = ""
    retry_of: str = ""
    merged_into: str = ""  # The later message whose reply answers this one too.
    files: tuple[str, ...] = ()
    markdown: bool = False  # A notice in the model's words, which is shown as a reply is.
    branch: str = ""
    approval: str = ""
    job: str = ""  # The job, or `heartbeat`, that the line is about.
    state: str = ""  # What that job found.
    task: str = ""  # The id of the task whose outcome it tells.
    delegation: str = ""  # The one that this closing line is an answer to.
    more: bool = False  # Another answer to it will follow.
    limited: str = ""  # How a limit on delegating stopped part of its work.
    agent: str = ""  # In a pool: the member.
    host: str = ""  # With NATS: that member's host.

    @property
    def route(self) -> Route:
        return Route.of(self.channel, self.channel_id)


class Reader(records.Versioned):
    """What a program keeps in `readers/NAME.json` to make rotation wait for it."""

    position: follow.Position


class ForeignLine(NamedTuple):
    """A `send` line that the daemon did not write: the agent's own, or another program's."""

    channel: str
    channel_id: str
    content: str


def answer(message: Message, kind: Kind, content: str, **more: Any) -> Line:
    """A line for the sender of a message."""
    more |= {"reply_to": message.id, "retry_of": message.retry_of}
    return _line(kind, content, channel=message.channel, channel_id=message.address, **more)


def announce(route: str | None, kind: Kind, content: str, **more: Any) -> Line:
    """A line for a route, or for the outbox alone."""
    to = Route(route or ":")
    return _line(kind, content, channel=to.channel, channel_id=to.address, **more)


def _line(kind: Kind, content: str, action: Literal["send", "done"] = "send", **more: Any) -> Line:
    return Line(action=action, id=new_id(), ts=time_stamp(), kind=kind, content=content, **more)


def already_in(path: Path, lines: list[Line]) -> set[str]:
    """The ids of those that were appended before. They go in order, so without the first there are none."""
    if not any(records.decode_line(raw, Line) for raw in records.lines_backwards(path, lines[0].id.encode())):
        return set()
    return {line.id for line in lines} & {line.id for line in records.read_lines(path, Line)}


def foreign_lines(path: Path, offset: int) -> list[ForeignLine]:
    """Each `send` line after `offset` that the daemon did not write."""
    with suppress(OSError), open_to_read(path) as file:
        file.seek(offset if offset <= records.size_of(path) else 0)
        return [sent for raw in file if (sent := as_foreign_line(raw))]
    return []


def as_foreign_line(raw: bytes) -> ForeignLine | None:
    line = parse(raw)
    if not line or line.get("action") != "send" or records.decode_line(raw, Line):
        return None
    given = line.get("channel"), line.get("channelId") or line.get("channel_id"), line.get("content")
    return ForeignLine(*(mend(str(each)).strip() if isinstance(each, str | int) else "" for each in given))


def parse(raw: bytes) -> dict[str, Any] | None:
    """As tolerant as the inbox: agents and people write these lines by hand."""
    try:
        line = json.loads(decode(raw), strict=False)
    except (ValueError, RecursionError):
        return None
    return line if isinstance(line, dict) else None


def lagging_readers(paths: AgentPaths, path: Path, size: int) -> Iterator[str]:
    """Those short of `size`. A live reader is always a line behind just after a run, and follows a rotation."""
    far_enough = follow.Position(follow.generation(path), size)
    for file in sorted(paths.readers.glob("*.json")):
        reader = records.decode_line(file.read_bytes(), Reader) if file.is_file() else None
        if not reader or (reader.position < far_enough and next(follow.lines_after(path, reader.position), None)):
            yield file.stem
