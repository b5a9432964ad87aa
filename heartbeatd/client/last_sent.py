"""The last message that `send` or `chat` sent, for `send --continue`. It is a hint, not state, and is never synced."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.store import records


class Sent(msgspec.Struct, frozen=True):
    """What a follow-up needs to know of a message."""

    id: str
    thread: str = ""
    model: str = ""


def note(paths: AgentPaths, sent: Sent) -> None:
    """The message is queued already, so a failure here must not look like a failure to send."""
    for path in _files(paths):
        scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
        with suppress(OSError):
            path.parent.mkdir(0o700, exist_ok=True)
            scratch.touch(0o600)
            scratch.write_bytes(records.encode_lines([sent]))
            scratch.replace(path)


def load(paths: AgentPaths) -> Sent:
    for path in _files(paths):
        if path.is_file() and (sent := records.decode_line(path.read_bytes(), Sent)):
            return sent
    raise HeartbeatError(f"cannot continue: no message was sent to {paths.name} from here yet. Leave out --continue")


def _files(paths: AgentPaths) -> list[Path]:
    """A person has one more, so that a script which sends in between does not take their follow-up."""
    anyones = paths.terminal / "last-sent.json"
    return [paths.terminal / "last-typed.json", anyones] if os.isatty(0) or os.isatty(2) else [anyones]
