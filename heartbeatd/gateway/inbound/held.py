"""Chat messages that cannot go to an inbox at once. They wait on disk, in a line for each chat.

Invariant: a message is in `held` before its service is acknowledged, and stays until it is in an inbox or needs none.
"""

import time
from pathlib import Path

import msgspec

from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.gateway.services.messages import Attachment
from heartbeatd.mail.failed import file_name
from heartbeatd.mail.message import Message
from heartbeatd.store import durable, records


class HeldMessage(records.Versioned):
    """A message with what is still to be fetched for it."""

    agent: str
    user: str
    message: Message
    attachments: tuple[Attachment, ...] = ()
    since: float = msgspec.field(default_factory=time.time)


class HeldMessages:
    """The waiting lines, by route."""

    def __init__(self, paths: GatewayPaths) -> None:
        self._folder = paths.held
        self._lines: dict[str, dict[str, HeldMessage]] = {}
        found = [paths.load(path, HeldMessage, "Its message is not passed on") for path in self._folder.glob("*.json")]
        for held in sorted(filter(None, found), key=lambda held: held.since):
            self._lines.setdefault(held.message.route, {})[held.message.id] = held

    @property
    def routes(self) -> list[str]:
        return list(self._lines)

    def line(self, route: str) -> list[HeldMessage]:
        """Oldest first."""
        return list(self._lines.get(route, {}).values())

    def has(self, route: str, id: str) -> bool:
        return id in self._lines.get(route, {})

    def add(self, held: HeldMessage) -> None:
        records.save(self._file(held), held)
        self._lines.setdefault(held.message.route, {})[held.message.id] = held

    def remove(self, held: HeldMessage) -> None:
        if self.has(route := held.message.route, held.message.id):
            durable.remove(self._file(held))
            del self._lines[route][held.message.id]
            if not self._lines[route]:
                del self._lines[route]

    def _file(self, held: HeldMessage) -> Path:
        return self._folder / f"{file_name(held.message.id)}.json"
