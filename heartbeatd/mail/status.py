"""What a running daemon says about itself.

Invariant: the daemon holds a lock on `status.json` for as long as it lives, so the file is believed only while it is
locked. It is a hint, not state: it is overwritten in place, within blocks that it owns, which works on a full disk.
"""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from heartbeatd.mail.history import Usage
from heartbeatd.store import records
from heartbeatd.store.files import is_still_at, open_regular, open_to_read, try_lock

State = Literal["stopped", "starting", "idle", "busy", "paused", "blocked"]
INPUT_IN_STATUS = 300  # Characters of an approval's input.
_RESERVED = 16 * 1024


class RunStatus(msgspec.Struct, frozen=True):
    """The run that is under way."""

    id: str
    source: str
    text: str
    route: str
    started: float
    attempt: int
    hops: int = 0
    tool: str | None = None
    tool_calls: int = 0
    is_chore: bool = False  # It gives way to any message.
    agent: str = ""  # In a pool: the member.
    host: str = ""  # With NATS: that member's host.


class Approval(msgspec.Struct, frozen=True):
    """A permission request that waits for a person."""

    id: str
    message: str
    route: str
    tool: str
    input: str
    until: float
    agent: str = ""  # In a pool: the member.
    host: str = ""  # With NATS: that member's host.


class Member(msgspec.Struct, frozen=True):
    """An agent of a pool."""

    name: str
    state: State
    host: str = ""


class Status(msgspec.Struct, kw_only=True):
    """What `heartbeatctl status` shows of one agent."""

    agent: str
    state: State
    reason: str | None = None
    queued: int = 0
    failed: int = 0
    cause: str | None = None
    remedy: str | None = None
    paused: bool = False
    current: RunStatus | None = None
    running: list[RunStatus] = []  # Of a pool: all its runs, of which `current` is the first.
    members: list[Member] = []  # Of a pool.
    approvals: list[Approval] = []
    questions: dict[str, str] = {}  # Of the first few blocked tasks, by id.
    today: Usage = Usage()
    day: str = ""
    timezone: str = ""  # Of that day, if it is not the host's.
    model: str | None = None
    context: int | None = None
    last_beat: float | None = None
    next_beat: float | None = None
    beat_result: str | None = None
    jobs: int = 0  # Those with a run to come.
    next_job: float | None = None
    next_job_name: str | None = None
    settings_error: str | None = None
    settings_edited: float = 0  # As of when the daemon last read them.
    pid: int | None = None
    version: str | None = None
    started: float | None = None
    io_dir: str | None = None
    runtime: str | None = None


class StatusFile:
    """The daemon's side of `status.json`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._open()

    def _open(self) -> None:
        self._fd = open_regular(self._path, os.O_RDWR | os.O_CREAT)
        self._shown = b""
        self._length = max(_RESERVED, os.fstat(self._fd).st_size)

    def reopen_if_gone(self) -> bool:
        if is_still_at(self._path, self._fd):
            return False
        old = self._fd
        self._open()
        os.close(old)
        return True

    def is_anothers(self) -> bool:
        """Whether another daemon has put its status in the place of ours."""
        return not is_still_at(self._path, self._fd) and live_status(self._path) is not None

    def publish(self, status: Status) -> None:
        data = records.encoder.encode(status)
        if data != self._shown:
            self._length = max(self._length, len(data))
            os.pwrite(self._fd, data.ljust(self._length), 0)
            if not self._shown:
                fcntl.flock(self._fd, fcntl.LOCK_EX)
            self._shown = data

    def close(self) -> None:
        os.close(self._fd)


def live_status(path: Path) -> Status | None:
    """The running daemon's status, or None if none is running."""
    with suppress(FileNotFoundError), open_to_read(path, buffering=0) as file:
        for _ in range(50):
            if try_lock(file.fileno(), fcntl.LOCK_SH):
                return None
            file.seek(0)
            if status := records.decode_line(file.read(), Status):
                return status
            time.sleep(0.002)  # Caught in mid-write.
        return Status(agent=path.parent.name, state="starting", reason=f"{path} cannot be read")
    return None
