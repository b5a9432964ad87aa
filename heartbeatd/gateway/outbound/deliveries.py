"""Deliveries on disk, one file each.

Invariant: a delivery is in exactly one folder, and moves by one rename. Anyone may put one in `incoming`; the gateway
moves it to `queue`, and from there deletes it or moves it to `set-aside`. Its file says how many chunks have arrived,
and is saved after each, so a crash repeats at most the chunk in flight.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.routes import Route
from heartbeatd.base.text import DAY
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.mail.message import new_id
from heartbeatd.store import durable, records

UNKNOWN_CHANNEL = "?"  # Of an outbox line that names none, until the settings say which is meant.
_SET_ASIDE_KEPT = 10_000
_SET_ASIDE_SECONDS = 90 * DAY


class Delivery(records.Versioned):
    """A text and its files on their way to one route, and how far they have come."""

    route: str
    content: str
    id: str = msgspec.field(default_factory=new_id)
    agent: str = ""
    kind: str = "notice"
    line: str = ""  # The id of its outbox line.
    reply_to: str = ""
    reason: str = ""
    job: str = ""
    state: str = ""
    files: tuple[str, ...] = ()
    approval: str = ""  # The permission request that it asks about.
    literal: bool = False  # Shown exactly as it is, not as Markdown.
    queued: float = msgspec.field(default_factory=time.time)
    sent: int = 0
    failures: int = 0
    not_before: float = 0
    error: str = ""
    retried: float = 0
    back_off: float = 0  # How far off `not_before` was. It bounds the wait if the clock is set back.
    waited: float = 0  # Seconds in the queue of a running gateway, by a clock that cannot be set.
    reached: dict[str, int] = {}  # Where a route has several recipients, how many chunks each has.

    def __post_init__(self) -> None:
        self.route = str(self.route)  # msgspec cannot encode a Route.

    @property
    def channel(self) -> str:
        return Route(self.route).channel

    @property
    def address(self) -> str:
        return Route(self.route).address

    def advance(self) -> None:
        """One more chunk is done with, and the next starts with no failures."""
        self.sent += 1
        self.failures, self.not_before, self.error = 0, 0, ""

    @property
    def markdown(self) -> str:
        fence = "```"
        while self.literal and fence in self.content:
            fence += fence
        return f"{fence}\n{self.content}\n{fence}" if self.literal else self.content


def file_of(folder: Path, id: str) -> Path:
    return folder / f"{id}.json"


def save(folder: Path, delivery: Delivery) -> None:
    records.save(file_of(folder, delivery.id), delivery)


def ids_in(folder: Path) -> list[str]:
    names = os.listdir(folder) if folder.is_dir() else []
    return [name.removesuffix(".json") for name in names if name.endswith(".json")]


def newest_first(folder: Path) -> list[Path]:
    found = []
    for id in ids_in(folder):
        with suppress(FileNotFoundError):
            found.append(((path := file_of(folder, id)).stat().st_mtime, path))
    return [path for _, path in sorted(found, reverse=True)]


def readable(paths: list[Path]) -> Iterator[Delivery]:
    """For showing only. The gateway deals with damaged files when it is given them."""
    for path in paths:
        with suppress(HeartbeatError):
            if delivery := records.load(path, Delivery):
                yield delivery


def retry(paths: GatewayPaths, ids: list[str]) -> None:
    for id in ids:
        durable.rename(file_of(paths.set_aside, id), file_of(paths.incoming, id))


def prune(paths: GatewayPaths, now: float) -> int:
    """Delete the oldest of what was set aside, and say how many."""
    files = newest_first(paths.set_aside)
    oldest = now - _SET_ASIDE_SECONDS
    surplus = [path for at, path in enumerate(files) if at >= _SET_ASIDE_KEPT or path.stat().st_mtime < oldest]
    for path in surplus:
        path.unlink(missing_ok=True)
    return len(surplus)
