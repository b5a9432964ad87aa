"""The agents as the gateway sees them: their settings, and the way into their inboxes.

Invariant: `AgentHandle.accept` returns only when the message is on disk. Messages that arrive together share one fsync.
"""

import asyncio
import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import msgspec

from heartbeatd.base.errors import HeartbeatError, SettingsError, UsageError, describe, suggest
from heartbeatd.base.paths import agent_names
from heartbeatd.base.routes import Route
from heartbeatd.base.text import DAY, mend, one_line
from heartbeatd.client.agent import Client
from heartbeatd.config.agent import Settings
from heartbeatd.config.pools import pool_names, the_only_one
from heartbeatd.config.salvage import salvaged_settings
from heartbeatd.config.values import Size
from heartbeatd.gateway.access import routes_in
from heartbeatd.gateway.files import Workspace
from heartbeatd.mail.history import REMEMBER_IDS
from heartbeatd.mail.message import MAX_LINE, TOO_LARGE, Message, objection, parse, time_stamp
from heartbeatd.plugins.schedule.added import AddedJobs
from heartbeatd.plugins.schedule.state import load_added
from heartbeatd.store import durable, records
from heartbeatd.store.watch import Bell

log = logging.getLogger(__name__)

_IDS_KEPT = 10_000  # Only to keep repeats out of the inbox. The daemon drops any that get past.
_LOCK_SECONDS = 2
_RECALLED_BYTES = 1024 * 1024


class NoAgent(HeartbeatError):
    """No agent has that name, or none was named."""


class _Taken(msgspec.Struct):
    """The part of an inbox line that tells a repeat."""

    id: str


class AgentHandle:
    """One agent or pool: its settings, its routes and the way into its inbox."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.client = Client(name)
        self.paths = self.client.paths
        self._routes_in_settings: set[Route] = set()
        self._added_jobs = AddedJobs()
        self._jobs_read: tuple[int, int] | None = None
        self.waiters: dict[Bell, str] = {}  # Each is rung when the message with that id closes.
        self._progress_bells: set[Bell] = set()
        self._batch: dict[str, bytes] = {}
        self._written: asyncio.Future[str] | None = None
        self.read_settings()

    def read_settings(self) -> None:
        try:
            self.client.settings, self._routes_in_settings = self.client.read_settings(), set()
        except SettingsError:  # Its daemon says what is wrong. Replies, and the notice that it failed, must still go.
            salvaged = salvaged_settings(self.paths)
            self.client.settings = Settings(notify=salvaged.notify) if self.client.is_pool else salvaged
        self._routes_in_settings.update(routes_in(self.client.settings))

    @property
    def routes(self) -> set[Route]:
        """Those that its own settings name, or `job add --notify` did."""
        with suppress(HeartbeatError, OSError):  # Its daemon reports a damaged file.
            status = self.paths.jobs.stat()
            if (version := (status.st_ino, status.st_mtime_ns)) != self._jobs_read:
                self._added_jobs, self._jobs_read = load_added(self.paths), version
        return self._routes_in_settings | self._added_jobs.operators_routes(time.time())

    def workspace(self, max_file: Size) -> Workspace:
        settings, paths = self.client.settings, self.paths
        return Workspace(settings.workspace_of(paths), max_file, paths.outgoing, settings.fence_of(paths))

    @contextmanager
    def progress_bell(self) -> Iterator[Bell]:
        """A bell that rings when the agent may have taken a step."""
        self._progress_bells.add(bell := Bell())
        try:
            yield bell
        finally:
            self._progress_bells.remove(bell)

    def ring_progress(self) -> None:
        for bell in self._progress_bells:
            bell.ring()

    def has_seen(self, id: str) -> bool:
        return self._seen.get(id, 0) > time.time() - REMEMBER_IDS

    async def accept(self, message: Message) -> bool:
        """Says whether the message is new. A UsageError is the message's fault; any other is the disk's."""
        if self.has_seen(message.id):
            return False
        is_new = message.id not in self._batch
        self._batch.setdefault(message.id, _line_of(message))
        if not self._written:
            self._written = asyncio.get_running_loop().create_future()
            asyncio.get_running_loop().call_soon(self._write, self._written, time.monotonic() + _LOCK_SECONDS)
        if error := await asyncio.shield(self._written):
            raise HeartbeatError(error)
        return is_new

    def _write(self, written: "asyncio.Future[str]", give_up: float) -> None:
        batch, self._batch, self._written = self._batch, {}, None
        try:
            durable.append(self.client.io_dir / "inbox.jsonl", b"".join(batch.values()), patience=0)
        except OSError as error:
            if isinstance(error, BlockingIOError) and time.monotonic() < give_up:  # The loop must not wait for a lock.
                self._batch, self._written = batch, written
                asyncio.get_running_loop().call_later(0.01, self._write, written, give_up)
            else:
                written.set_result(f"cannot send to {self.name}: {describe(error)}. Nothing was queued")
            return
        self._seen.update(dict.fromkeys(batch, time.time()))
        if len(self._seen) > 2 * _IDS_KEPT:
            self._seen = dict(list(self._seen.items())[-_IDS_KEPT:])
        written.set_result("")

    @cached_property
    def _seen(self) -> dict[str, float]:
        """After a restart, the end of the inbox tells what was written but perhaps not acknowledged."""
        path = self.client.io_dir / "inbox.jsonl"
        with suppress(OSError):
            status = path.stat()
            found = records.read_lines(path, _Taken, max(0, status.st_size - _RECALLED_BYTES))
            return {each.id: min(status.st_mtime, time.time() - REMEMBER_IDS + DAY) for each in found}
        return {}


class Agents:
    """All of the user's agents and pools."""

    def __init__(self) -> None:
        self.by_name: dict[str, AgentHandle] = {}
        self.changed = Bell()

    def refresh(self) -> None:
        pools = pool_names()
        names = [*agent_names(), *pools]
        self.by_name = {
            name: agent
            for name, agent in self.by_name.items()
            if name in names and agent.client.is_pool == (name in pools)
        }
        for agent in self.by_name.values():
            agent.read_settings()
        self.by_name |= {name: AgentHandle(name) for name in names if name not in self.by_name}

    def get(self, name: str | None) -> AgentHandle:
        """With no name, the only agent or pool."""
        name = name or the_only_one()
        if name and name not in self.by_name and name in (*agent_names(), *pool_names()):
            self.refresh()
            self.changed.ring()
        if name in self.by_name:
            return self.by_name[name]
        if name is None:
            raise NoAgent("cannot tell which agent is meant: gateway.toml names none for this. Set `agent` there")
        raise NoAgent(
            f"cannot find the agent {one_line(name, 80)}.{suggest(name[:80], self.by_name)} "
            "`heartbeatctl init NAME` makes one"
        )


def _line_of(message: Message) -> bytes:
    given = msgspec.to_builtins(message)
    fields = {name: mend(value) if type(value) is str else value for name, value in given.items()}
    fields.setdefault("ts", time_stamp())
    extra = json.loads(fields.pop("extra", "{}"))
    line = records.encode_lines([fields | {name: value for name, value in extra.items() if name not in fields}])
    read_back = parse(line.decode(), 0) if len(line) < MAX_LINE else None
    if why := objection(read_back) if read_back else TOO_LARGE:
        raise UsageError(f"cannot take the message: {why}")
    # A second spelling of a label, left among the unknown fields, must not stand in for the one that we checked.
    if extra and read_back and _labels(read_back) != _labels(message):
        raise UsageError("cannot take the message: it has two spellings of one field. Give each once")
    return line


def _labels(message: Message) -> tuple[str, ...]:
    return message.id, message.route, message.thread, message.retry_of
