"""Where the gateway keeps its files."""

import logging
from pathlib import Path
from typing import TypeVar

import platformdirs

from heartbeatd.base.paths import gateway_settings
from heartbeatd.store import durable, records

log = logging.getLogger(__name__)
T = TypeVar("T")
UNIT = "heartbeat-gateway.service"


class GatewayPaths:
    def __init__(self) -> None:
        self.settings = gateway_settings()
        self.environment = self.settings.with_suffix(".env")
        self.state = platformdirs.user_state_path("heartbeat-gateway")
        self.lock = self.state / "gateway.lock"
        self.health = self.state / "health.json"
        self.first_start = self.state / "first-start.json"
        self.cursors = self.state / "cursors"
        self.chats = self.state / "chats.json"
        self.discord = self.state / "discord.json"
        self.telegram = self.state / "telegram.json"
        self.moves = self.state / "moves.json"
        self.slack = self.state / "slack.json"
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
            log.error("%s is damaged, and was set aside as %s. %s", path, self.keep_damaged(path), consequence)
            return None

    def keep_damaged(self, path: Path) -> Path:
        copy = records.set_aside(path, self.damaged)
        durable.remove(path)
        return copy
