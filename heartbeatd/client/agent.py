"""Working with an agent from another process, through its files alone.

`status` and `send` start with this module, so what they do not need of a running agent is imported where it is used.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from heartbeatd.base.errors import HeartbeatError, UsageError, describe, suggest
from heartbeatd.base.paths import AgentPaths, agent_names
from heartbeatd.base.text import mend
from heartbeatd.config.values import day_in
from heartbeatd.mail.history import REMEMBER_IDS, History, Record, Usage
from heartbeatd.mail.message import MAX_LINE, TOO_LARGE, new_id, objection, parse, time_stamp
from heartbeatd.mail.status import RunStatus, Status, live_status
from heartbeatd.store import durable, records

if TYPE_CHECKING:
    from heartbeatd.config.agent import Settings
    from heartbeatd.mail.ledger import Entry, Ledger

_POLL = 0.025
_COMMAND_TIMEOUT = 30


class Client:
    """Sends an agent or a pool messages and commands, and reads its state, whether or not its daemon runs."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.paths = AgentPaths(name)
        self.history = History(self.paths.history)

    @classmethod
    def existing(cls, name: str) -> "Client":
        """A misspelt name must not swallow a message."""
        client = cls(name)
        if not client.paths.settings.exists() and not live_status(client.paths.status) and not client.is_pool:
            from heartbeatd.config.pools import pool_names

            hint = suggest(name, [*agent_names(), *pool_names()])
            raise HeartbeatError(
                f"cannot find the agent {name}: there is no {client.paths.settings}.{hint} "
                f"To make it, run `heartbeatctl init {name}`"
            )
        return client

    @cached_property
    def is_pool(self) -> bool:
        """A pool has an agent's files, and the gateway for its daemon."""
        if self.paths.settings.exists():
            return False
        from heartbeatd.config.pools import pool_names

        return self.name in pool_names()

    @property
    def members(self) -> tuple[str, ...]:
        """A pool's agents on this host. An agent has none."""
        if not self.is_pool:
            return ()
        from heartbeatd.config.pools import pools

        return pools().get(self.name, ())

    def workers(self) -> "list[Client]":
        """The agents on this host that run its messages: a pool's members, or the agent itself."""
        found = map(Client, self.members if self.is_pool else [self.name])
        return [each for each in found if each.paths.settings.exists()]

    def need_an_agent(self, verb: str) -> None:
        """For what a pool does not have, such as a heartbeat or a memory."""
        if self.is_pool:
            members = f"one of its members: {', '.join(self.members)}" if self.members else "an agent"
            raise UsageError(f"cannot use {verb} with {self.name}: it is a pool. Name {members}")

    @property
    def unit(self) -> str:
        """The systemd unit that has to run for messages to be answered."""
        return "heartbeat-gateway" if self.is_pool else f"heartbeat@{self.name}"

    @cached_property
    def settings(self) -> "Settings":
        return self.read_settings()

    def read_settings(self) -> "Settings":
        if self.is_pool:
            from heartbeatd.config.pools import pool_settings

            return pool_settings(self.name)
        from heartbeatd.config.agent import load_settings

        return load_settings(self.paths)

    @property
    def io_dir(self) -> Path:
        """A running daemon knows best: it keeps its last good settings."""
        live = live_status(self.paths.status)
        return Path(live.io_dir) if live and live.io_dir else self.settings.io_dir_of(self.paths)

    def ledger(self) -> "Ledger":
        from heartbeatd.mail.ledger import Ledger

        return records.load(self.paths.ledger, Ledger) or Ledger()

    def send(self, content: str, **fields: Any) -> str:
        """Append a message durably, and return its id. The fields are those of an inbox object."""
        id, line = self.line_for(content, **fields)
        self.append(line)
        return id

    def line_for(self, content: str, **fields: Any) -> tuple[str, bytes]:
        given = {name: mend(value) if isinstance(value, str) else value for name, value in fields.items() if value}
        id = str(given.pop("id", None) or new_id())
        line = records.encode_lines([{"id": id, "ts": time_stamp(), **given, "content": mend(content)}])
        why = TOO_LARGE if len(line) >= MAX_LINE else objection(parse(line.decode(), 0))
        if why:
            raise HeartbeatError(f"cannot send to {self.name}: {why}")
        return id, line

    def append(self, lines: bytes) -> None:
        try:
            durable.append(self.io_dir / "inbox.jsonl", lines)
        except OSError as error:
            raise HeartbeatError(f"cannot send to {self.name}: {describe(error)}. Nothing was queued") from None

    def wait(self, id: str, timeout: float | None = None, on_tick: Callable[[], None] = lambda: None) -> Record | None:
        """The message's outcome, also if it came earlier, or None after `timeout` seconds.

        One that was answered together with a later one gets the joint answer.
        """
        record = self._wait_for_record(id, timeout, on_tick)
        if record and record.merged_into and (joint := self._wait_for_record(record.merged_into, 5, on_tick)):
            return msgspec.structs.replace(record, reply=joint.reply, runs=joint.runs)
        return record

    def _wait_for_record(self, id: str, timeout: float | None, on_tick: Callable[[], None]) -> Record | None:
        give_up = time.monotonic() + (float("inf") if timeout is None else timeout)
        since = time.time() - REMEMBER_IDS
        sizes: dict[Path, int] = {}
        while True:
            before, sizes = sizes, {path: records.size_of(path) for path in self.history.files(since)}
            for path in (path for path, size in sizes.items() if size != before.get(path)):
                if (record := self.history.find_in(path, id, before.get(path, 0))) and record.closed >= since:
                    return record
            on_tick()
            if time.monotonic() >= give_up:
                return None
            time.sleep(_POLL)

    def notice_about(self, id: str) -> str:
        """The last notice that went to a message's sender, if it is near the end of the outbox."""
        from heartbeatd.mail.outbox import Line

        path = self.io_dir / "outbox.jsonl"
        found = records.lines_backwards(path, b'"kind":"notice"', down_to=records.size_of(path) - (1 << 20))
        lines = (records.decode_line(line, Line) for line in found)
        return next((line.content for line in lines if line and line.reply_to == id and not line.approval), "")

    def command(self, verb: str, **arguments: str) -> str:
        """Have a command applied: by the daemon, or here if there is none."""
        from heartbeatd.mail import control

        if verb in ("approve", "deny") and not live_status(self.paths.status) and self.is_pool:
            why = f"the gateway does not run {self.name} now. `heartbeatctl status` names the member that asks"
            raise HeartbeatError(f"cannot {verb} through the pool: {why}")
        path = control.submit(self.paths, control.Command(verb=verb, args={k: mend(v) for k, v in arguments.items()}))
        give_up = time.monotonic() + _COMMAND_TIMEOUT
        while not (result := control.collect(path)):
            if not live_status(self.paths.status):
                from heartbeatd.client.offline import apply_commands

                apply_commands(self.paths, lambda: self.settings, path)
            if time.monotonic() > give_up:
                why = f"{self.name} does not answer"
                raise HeartbeatError(f"cannot {verb} yet: {why}. The command waits for it in {path}")
            time.sleep(_POLL / 5)
        if not result.ok:
            raise HeartbeatError(result.text)
        return result.text

    def status(self) -> Status:
        if not (status := live_status(self.paths.status)):
            from heartbeatd.client.stopped import status_of

            return status_of(self)
        if status.day != (today := day_in(status.timezone, time.time())):
            status.day, status.today = today, Usage()
        return status

    def needs_reload(self, status: Status) -> bool:
        return bool(status.settings_edited) and status.settings_edited != self.paths.settings_edited

    def waiting(self) -> "Iterator[Entry]":
        """The messages that have not ended, as far as they can be told without the daemon."""
        from heartbeatd.client.backlog import unread
        from heartbeatd.mail.spool import Spool

        ledger = self.ledger()
        yield from ledger.entries
        yield from Spool(self.paths.spool).waiting(ledger)
        with suppress(OSError):
            yield from unread(self.io_dir / "inbox.jsonl", ledger.inbox)


def runs_in(status: Status | None) -> list[RunStatus]:
    """An agent has one run at most, and a pool one for each member."""
    return (status.running or [status.current]) if status and status.current else []
