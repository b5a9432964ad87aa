"""One agent as its pool's crew sees it: a status, an inbox, an outbox and a folder for commands."""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.client.agent import Client
from heartbeatd.client.offline import apply_commands
from heartbeatd.gateway.pools.talk import Standing
from heartbeatd.mail import control
from heartbeatd.mail.history import REMEMBER_IDS, Record
from heartbeatd.mail.message import MAX_LINE, Message
from heartbeatd.mail.outbox import Reader
from heartbeatd.mail.progress import ProgressFollower
from heartbeatd.mail.status import State, Status, live_status
from heartbeatd.store import durable, follow, records
from heartbeatd.store.files import stamp_from
from heartbeatd.store.watch import Watcher

log = logging.getLogger(__name__)

_SHUNNED_FOR = 5
_LOCK_SECONDS = 0.05


class Member:
    """What is known of it is as of the last `look`."""

    def __init__(self, name: str, is_listed: bool, patience: float, ring: Callable[[], None]) -> None:
        self.name = name
        self.client = Client(name)
        self.is_listed = is_listed  # One that has left the pool is still followed, for what it promised earlier.
        self.status: Status | None = None
        self.exists = False
        self.last_used = 0.0
        self.progress = ProgressFollower(self.client.paths.progress)
        self._patience = patience
        self._ring = ring
        self._io_dir: Path | None = None
        self._away_since: float | None = None
        self._shunned_until = 0.0
        self._outbox_as_read: object = None
        self._held_from: follow.Position | None = None

    def look(self, watcher: Watcher) -> None:
        paths, before = self.client.paths, self.status
        try:
            self.status = live_status(paths.status)
        except OSError:
            self.status = None
        if self.status and _is_frozen(self.status.pid):
            self.status = None
        if (status := self.status) and status.current and status.current.is_chore and not status.approvals:
            status.current, status.state = None, "busy" if status.queued else "idle"
        self.exists = bool(self.status) or paths.settings.exists()
        self._away_since = None if self.is_usable else self._away_since or time.monotonic()
        if self.status and self.status.io_dir:
            self._io_dir = Path(self.status.io_dir)
        elif not self._io_dir and self.exists:
            with suppress(HeartbeatError, OSError):
                self._io_dir = self.client.io_dir
        if not (before and self.status and before.pid == self.status.pid):
            for folder in (paths.state, paths.control, *([self._outbox.resolve().parent] if self._outbox else [])):
                with suppress(OSError):  # Its daemon makes them.
                    watcher.watch(folder, self._on_event)

    @property
    def state(self) -> State:
        return self.status.state if self.status else "stopped"

    @property
    def is_usable(self) -> bool:
        is_working = self.status is not None and self.state in ("idle", "busy") and not self.status.paused
        return self.is_listed and is_working and time.monotonic() >= self._shunned_until

    @property
    def is_gone(self) -> bool:
        is_overdue = self._away_since is not None and time.monotonic() - self._away_since > self._patience
        return is_overdue or not self.exists or not self.is_listed

    @property
    def why_gone(self) -> str:
        if not self.exists:
            return "no longer exists"
        return f"is {self.state}" if self.is_listed else "has left the pool"

    def standing(self, has_work: bool, is_giving_back: bool) -> Standing:
        is_usable = self.is_usable and not is_giving_back
        return Standing(
            self.name, self.state, is_usable, is_usable and self.state == "idle" and not has_work, self.is_gone
        )

    def send(self, message: Message) -> None:
        """A repeat does no harm, since the member drops an id that it has seen."""
        if len(line := _line_of(message)) >= MAX_LINE:
            line = _line_of(msgspec.structs.replace(message, recap=""))
        durable.append((self._io_dir or self.client.io_dir) / "inbox.jsonl", line, _LOCK_SECONDS)

    def shun(self, error: Exception) -> None:
        log.warning("%s gets no work for %d s: %s", self.name, _SHUNNED_FOR, describe(error))
        self._shunned_until = time.monotonic() + _SHUNNED_FOR
        self._ring()

    async def command(self, verb: str, **arguments: str) -> Path:
        """Have it applied: by the daemon, or here if there is none. `control.collect` gives the result."""
        client = Client(self.name)
        path = control.submit(client.paths, control.Command(verb=verb, args=arguments))
        await self.apply_if_stopped(path)
        return path

    async def apply_if_stopped(self, path: Path) -> None:
        if self.exists and not live_status(self.client.paths.status):
            client = Client(self.name)  # With today's settings.
            await asyncio.to_thread(apply_commands, client.paths, lambda: client.settings, path)
            self._ring()

    def end_of_outbox(self) -> follow.Position | None:
        return follow.end_of(self._outbox) if self._outbox else None

    def lines_after(self, position: follow.Position) -> Iterator[tuple[bytes, follow.Position]]:
        if not self._outbox:
            return
        with suppress(OSError):  # Its daemon reports a broken outbox.
            version = stamp_from(self._outbox.stat())
            if self._outbox_as_read != (version, position):
                for raw, position in follow.lines_after(self._outbox, position):  # noqa: B020
                    yield raw, position
                self._outbox_as_read = version, position

    def record_of(self, id: str) -> Record | None:
        """It looks in the order in which a record travels, so that one which moves on meanwhile is still found."""
        with suppress(HeartbeatError, OSError):
            unrecorded = (record for record in self.client.ledger().unrecorded if record.id == id)
            recorded = self.client.history.find(id, time.time() - REMEMBER_IDS, whole=True)
            return next(unrecorded, None) or next(recorded, None)
        return None

    def hold_rotation(self, pool: str, position: follow.Position) -> None:
        if position != self._held_from and self.client.paths.state.is_dir():
            with suppress(OSError):  # Rotated files are followed too.
                records.save(self.client.paths.readers / f"gateway-pool-{pool}.json", Reader(position=position))
                self._held_from = position

    @property
    def _outbox(self) -> Path | None:
        return self._io_dir / "outbox.jsonl" if self._io_dir else None

    def _on_event(self, name: str, deleted: bool) -> None:
        if name == "status.json" and not self.status:  # A daemon that starts takes its lock after it has written.
            asyncio.get_running_loop().call_later(0.05, self._ring)
        if (
            name in ("", "status.json", "progress.jsonl")
            or name.startswith("outbox.")
            or (deleted and name[:1].isdigit())
        ):
            self._ring()


def _line_of(message: Message) -> bytes:
    fields = msgspec.to_builtins(msgspec.structs.replace(message, received=0, extra=""))
    extra = {}
    with suppress(ValueError, TypeError, RecursionError):
        extra = dict(json.loads(message.extra or "{}"))
    return records.encode_lines([fields | {name: value for name, value in extra.items() if name not in fields}])


def _is_frozen(pid: int | None) -> bool:
    """A daemon that got SIGSTOP keeps its lock, and does nothing."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T")
    return False
