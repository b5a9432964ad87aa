"""`progress.jsonl`: the steps of the latest runs, for other processes to follow.

It is a hint, not state. It is never synced, a crash may lose its end, and a full one is deleted and begun anew.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal

import msgspec

from heartbeatd.base.errors import describe
from heartbeatd.mail.message import time_stamp
from heartbeatd.mail.status import live_status
from heartbeatd.store import records
from heartbeatd.store.files import is_still_at, open_regular, open_to_read

log = logging.getLogger(__name__)

_FULL_BETWEEN_RUNS = 256 * 1024
_FULL = 4 * 1024 * 1024


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    """One line of `watch --json`. `id` is the entry's: of several messages that share a run, the first."""

    event: Literal["started", "text", "tool", "tool_done", "approval", "finished"]
    id: str
    ts: str = ""
    text: str = ""
    tool: str = ""
    summary: str = ""
    failed: bool = False
    approval: str = ""
    outcome: str = ""  # As in history; or `requeued`, if the entry will run again.
    merged_into: str = ""
    source: str = ""
    route: str = ""
    messages: tuple[str, ...] = ()  # All that the run answers, if they are several.
    steered: bool = False  # It carries on from a run that a new message ended.
    agent: str = ""  # In a pool: the member.
    host: str = ""  # With NATS: that member's host.


class ProgressWriter:
    """The daemon's end. It starts afresh, since the daemon before it may have died in mid-run."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._is_failing = False
        with suppress(OSError):
            path.unlink()

    def write(self, step: Step) -> None:
        limit = _FULL_BETWEEN_RUNS if step.event == "started" and not step.steered else _FULL
        try:
            if records.size_of(self._path) > limit:
                self._path.unlink()
            with open(open_regular(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), "ab") as file:
                file.write(records.encode_lines([msgspec.structs.replace(step, ts=time_stamp())]))
        except OSError as error:
            if not self._is_failing:
                log.warning("Progress cannot be shown: %s", describe(error))
            self._is_failing = True
        else:
            self._is_failing = False


class ProgressFollower:
    """A reader's end. It never waits: call `read` a few dozen times a second, or when the state folder changes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: IO[bytes] | None = None
        self._partial = b""
        so_far = self._read_new()
        self._pending = _of_the_open_run(so_far) if live_status(path.with_name("status.json")) else []

    def read(self) -> list[Step]:
        """The new steps. The first call also gives those that the current run had taken already."""
        pending, self._pending = self._pending, []
        return pending + self._read_new()

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._partial = None, b""

    def _read_new(self) -> list[Step]:
        steps = []
        if self._file and not is_still_at(self._path, self._file.fileno()):
            steps = self._read_to_end(self._file)
            self.close()
        with suppress(OSError):
            self._file = self._file or open_to_read(self._path)
            steps += self._read_to_end(self._file)
        return steps

    def _read_to_end(self, file: IO[bytes]) -> list[Step]:
        *lines, self._partial = (self._partial + file.read()).split(b"\n")
        return [step for line in lines if (step := records.decode_line(line, Step))]


def _of_the_open_run(steps: list[Step]) -> list[Step]:
    runs: dict[tuple[str, str], list[Step]] = {}  # A pool has one for each member.
    for step in steps:
        run = runs.setdefault((step.host, step.agent), [])
        if step.event == "finished":
            if run and run[0].id == step.id:
                run.clear()
        elif step.event == "started" and not step.steered:
            run[:] = [step]
        else:
            run.append(step)
    return [step for run in runs.values() for step in run]
