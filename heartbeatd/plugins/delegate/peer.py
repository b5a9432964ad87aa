"""Another agent or a pool, as the one that delegates to it sees it: an inbox, an outbox and a status."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import Settings, load_settings
from heartbeatd.config.pools import names_a_pool, pool_settings
from heartbeatd.mail.outbox import Reader
from heartbeatd.mail.status import live_status
from heartbeatd.store import durable, records
from heartbeatd.store.follow import Position

_WAIT_FOR_LOCK = 1  # The daemon's loop stands still meanwhile.


class Peer:
    """Good for one look, since the other agent may be started, moved or removed at any time."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.paths = AgentPaths(name)
        self._status = live_status(self.paths.status)

    @property
    def has_settings(self) -> bool:
        return self.paths.settings.exists() or self._is_pool

    @property
    def exists(self) -> bool:
        return self.has_settings or bool(self._status)

    @property
    def outbox(self) -> Path:
        return self._io_dir / "outbox.jsonl"

    @property
    def hops(self) -> int | None:
        """Its `[limits] hops`, if that can be read. Its daemon holds the limit too."""
        with suppress(HeartbeatError):
            return self._settings().limits.hops
        return None

    @property
    def delay(self) -> str:
        """Why it takes no work just now, or ""."""
        if not self._status:
            return "stopped"
        if self._status.paused:
            return "paused"
        return f"blocked ({self._status.reason})" if self._status.state == "blocked" else ""

    def send(self, line: str) -> None:
        durable.append(self._io_dir / "inbox.jsonl", line.encode(), _WAIT_FOR_LOCK)

    def hold_rotation(self, reader: str, position: Position | None) -> None:
        """Have its outbox kept from there on, for as long as the reader may be stopped. None lets go."""
        path = self.paths.readers / f"agent-{reader}.json"
        with suppress(OSError):  # Rotated files are followed too.
            if position is None:
                path.unlink()
            elif self.exists:
                records.save(path, Reader(position=position))

    @cached_property
    def _is_pool(self) -> bool:
        return not self.paths.settings.exists() and names_a_pool(self.name)

    def _settings(self) -> Settings:
        return pool_settings(self.name) if self._is_pool else load_settings(self.paths)

    @cached_property
    def _io_dir(self) -> Path:
        """A running daemon knows best: it keeps its last good settings."""
        if self._status and self._status.io_dir:
            return Path(self._status.io_dir)
        return self._settings().io_dir_of(self.paths)
