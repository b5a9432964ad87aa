"""Where the gateway keeps its files."""

import logging
from pathlib import Path
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from heartbeatd.base import xdg
from heartbeatd.base.paths import gateway_settings
from heartbeatd.store import durable, records

log = logging.getLogger(__name__)
T = TypeVar("T", bound=records.Versioned)
UNIT = "heartbeat-gateway.service"


class GatewayPaths:
    """The gateway's settings, and the files and folders of its state."""

    def __init__(self) -> None:
        self.settings = gateway_settings()
        self.environment = self.settings.with_suffix(".env")
        self.state = xdg.user_folder("state", "heartbeat-gateway")
        self.lock = self.state / "gateway.lock"
        self.health = self.state / "health.json"
        self.first_start = self.state / "first-start.json"
        self.cursors = self.state / "cursors"
        self.chats = self.state / "chats.json"
        self.discord = self.state / "discord.json"
        self.telegram = self.state / "telegram.json"
        self.moves = self.state / "moves.json"
        self.slack = self.state / "slack.json"
        self.progress = self.state / "progress.json"
        self.models = self.state / "models.json"
        self.buttons = self.state / "buttons.json"
        self.web = self.state / "web"
        self.held = self.state / "held"
        self.hooks = self.state / "hooks"
        self.incoming = self.state / "incoming"
        self.queue = self.state / "queue"
        self.set_aside = self.state / "set-aside"
        self.damaged = self.state / "damaged"

    def load(self, path: Path, kind: type[T], consequence: str) -> T | None:
        """A state file. A damaged one is moved to `damaged`, which `status` reports until a person empties it."""
        try:
            return records.load(path, kind)
        except records.Damaged:
            copy = records.set_aside(path, self.damaged)
            durable.remove(path)
            log.error("%s is damaged, and was set aside as %s. %s", path, copy, consequence)
            return None


class StateFile(Generic[T]):
    """A small file that is read once, and written whole. If it is missing or damaged, it starts empty."""

    def __init__(self, path: Path, kind: type[T], consequence: str) -> None:
        self._path = path
        self.value = GatewayPaths().load(path, kind, consequence) or kind()

    def update(self, **changes: Any) -> None:
        """The value changes only once the file has."""
        records.save(self._path, changed := replace(self.value, **changes))
        self.value = changed
