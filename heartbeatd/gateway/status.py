"""The gateway's part of `heartbeatctl status`. It reads files only, and is quick to import."""

import time
from contextlib import suppress

import msgspec

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import clip, count, one_line, span
from heartbeatd.gateway import moves
from heartbeatd.gateway.health import Published, Trouble, is_running
from heartbeatd.gateway.outbound import deliveries
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.store import records

_LISTED = 100
_NOTED = 3


class SetAside(msgspec.Struct, frozen=True):
    """A delivery that was given up, as `status` shows it."""

    id: str
    agent: str
    route: str
    error: str
    content: str
    queued: float
    file: str


class Report(msgspec.Struct, kw_only=True):
    """The gateway's state, as `status` shows it."""

    running: bool
    pid: int | None = None
    version: str | None = None
    queued: int = 0
    failing: dict[str, Trouble] = {}
    set_aside_count: int = 0
    set_aside: list[SetAside] = []  # The newest.
    moved: list[str] = []  # What to change in the settings, for chats that have a new id.
    damaged: str | None = None  # The folder, if damaged files are in it.

    @property
    def notes(self) -> list[str]:
        notes = []
        if not self.running:
            waiting = f"; {self.queued:,} to deliver" if self.queued else ""
            notes.append(f"gateway: stopped{waiting}\n  systemctl --user start heartbeat-gateway")
        for what, trouble in self.failing.items():
            how_long = f"{count(trouble.failures, 'failure')} in {span(time.time() - trouble.since)}"
            notes.append(f"gateway: {what} is failing ({how_long}): {trouble.error}")
        for each in self.set_aside[:_NOTED]:
            notes.append(
                f"gateway: set aside for {one_line(each.route)}: {each.error}\n  {one_line(each.content, 76)}\n"
                f"  heartbeatctl gateway retry {each.id}"
            )
        if self.set_aside_count > _NOTED:
            notes.append(
                f"gateway: {self.set_aside_count - _NOTED:,} more set aside\n"
                "  heartbeatctl gateway status; heartbeatctl gateway retry --all"
            )
        notes += [f"gateway: {each}" for each in self.moved]
        if self.damaged:
            notes.append(f"gateway: damaged files were set aside in {self.damaged}\n  Read them, then delete them.")
        return notes


def report(agent: str | None) -> Report | None:
    """For one agent or for all. None if no gateway is configured."""
    paths = GatewayPaths()
    if not paths.settings.exists():
        return None
    found = Report(running=is_running(paths))
    found.queued = len(deliveries.ids_in(paths.queue)) + len(deliveries.ids_in(paths.incoming))
    with suppress(HeartbeatError):
        if found.running and (published := records.load(paths.health, Published)):
            found.pid, found.version, found.failing = published.pid, published.version, published.troubles
    for each in deliveries.readable(deliveries.newest_first(paths.set_aside)):
        if agent in (None, each.agent):
            found.set_aside_count += 1
            if found.set_aside_count <= _LISTED:
                text, path = clip(each.content, 4000), str(deliveries.file_of(paths.set_aside, each.id))
                found.set_aside.append(SetAside(each.id, each.agent, each.route, each.error, text, each.queued, path))
    found.moved = list(moves.advice(paths))
    if any(paths.damaged.glob("*")):
        found.damaged = str(paths.damaged)
    return found
