"""Follows one agent's outbox, and turns its lines into deliveries.

Invariant: a line's delivery is on disk before the cursor passes it, and is not sent before then. Its id comes from its
place in the outbox, so after a crash in between the same line gives the same file again.
"""

import asyncio
import json
import logging
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heartbeatd.config.gateway import CHANNELS, GatewaySettings
from heartbeatd.gateway.access import Access
from heartbeatd.gateway.agents import Link
from heartbeatd.gateway.anchors import Cursor, anchored
from heartbeatd.gateway.commands import sign_for
from heartbeatd.gateway.courier import Courier
from heartbeatd.gateway.deliveries import Delivery
from heartbeatd.gateway.places import Places
from heartbeatd.gateway.presence import Presence
from heartbeatd.gateway.questions import how_to_answer
from heartbeatd.mail.failed import file_name
from heartbeatd.mail.outbox import Reader, parse
from heartbeatd.paths import state_home
from heartbeatd.store import follow, records
from heartbeatd.store.follow import Position
from heartbeatd.store.watch import Bell, Watcher
from heartbeatd.text import mend

log = logging.getLogger(__name__)

_BATCH = 20
_MOST_WAITING = 10_000  # Past this, lines wait in the outbox.
_MOST_FILES = 20
_LOOK_AGAIN = 0.2


class _FirstStart(records.Versioned):
    agents: list[str]


def agents_at_first_start(places: Places) -> list[str]:
    """Only these can have lines from before the gateway."""
    if not (first := places.load(places.first_start, _FirstStart, "No old lines are replayed")):
        first = _FirstStart(agents=sorted(path.name for path in state_home().glob("*")))
        records.save(places.first_start, first)
    return first.agents


class Follower:
    def __init__(
        self,
        link: Link,
        is_newcomer: bool,
        settings: GatewaySettings,
        places: Places,
        access: Access,
        courier: Courier,
        presence: Presence,
    ) -> None:
        self.link = link
        self.bell = Bell()
        self._settings = settings
        self._access = access
        self._courier = courier
        self._presence = presence
        self._file = places.cursors / f"{link.name}.json"
        self._registered: Position | None = None
        self._register_at = 0.0
        self._places = places
        self._is_newcomer = is_newcomer

    async def run(self, watcher: Watcher) -> None:
        while True:
            is_watched = self._watch(watcher)
            while self._has_room and await self._courier.patiently(self.take):
                await asyncio.sleep(0)
            self._presence.notice_work(self.link)
            is_settled = self._register() and is_watched and self._has_room and not self._was_emptied
            await self.bell.wait(None if is_settled else _LOOK_AGAIN)

    def take(self) -> bool:
        """Commit one batch, and say whether there was one."""
        outbox = self.link.client.io_dir / "outbox.jsonl"
        cursor = self._cursor
        if cursor.outbox != str(outbox):
            cursor = Cursor(outbox=str(outbox), position=follow.end_of(outbox), taken=cursor.taken)
        cursor = anchored(outbox, cursor)
        batch = list(islice(self._lines(outbox, cursor.position), _BATCH))
        if batch and anchored(outbox, cursor) != cursor:
            return True  # It was edited just now, and so was read from its start.
        made: list[Delivery] = []
        for raw, position in batch:
            cursor, is_new = cursor.past(raw, position)
            line = parse(raw) if is_new else {}
            if line is None and raw.strip():
                log.warning("Passed over a line that is no JSON object, before byte %d of %s", position.offset, outbox)
            id = file_name(f"{self.link.name} {outbox} {position} {cursor.taken} {raw!r}")[:12]
            made += self._deliveries_for(line or {}, id)
        if has_moved := cursor != self._cursor:
            for delivery in made:
                self._courier.store(delivery)
            records.save(self._file, cursor)
            self._cursor = cursor
            for delivery in made:
                self._courier.release(delivery)
        return has_moved

    @cached_property
    def _cursor(self) -> Cursor:
        outbox = self.link.client.io_dir / "outbox.jsonl"
        # An io_dir may be an adopted one, with a past.
        is_all_new = self._is_newcomer and not self._file.exists() and outbox.parent == self.link.paths.state
        if not (cursor := self._places.load(self._file, Cursor, f"Lines that are in {outbox} now are not delivered")):
            cursor = Cursor(outbox=str(outbox), position=Position() if is_all_new else follow.end_of(outbox))
            records.save(self._file, cursor)
        return cursor

    @property
    def _has_room(self) -> bool:
        return self._courier.waiting[self.link.name] < _MOST_WAITING

    @property
    def _was_emptied(self) -> bool:
        """If it stays so, its old lines are forgotten, and no event tells of that."""
        outbox, position = Path(self._cursor.outbox), self._cursor.position
        with suppress(OSError):
            return (
                bool(position.offset) and not outbox.stat().st_size and position.generation == follow.generation(outbox)
            )
        return False

    def _watch(self, watcher: Watcher) -> bool:
        """The folders are the agent's to make, so they may not be there yet."""
        try:
            for folder in {self.link.paths.state, (self.link.client.io_dir / "outbox.jsonl").resolve().parent}:
                watcher.watch(folder, self._on_event)
        except OSError:
            return False
        return True

    def _on_event(self, name: str, deleted: bool) -> None:
        if not name.startswith(("inbox.", "ledger.", ".")):
            self.bell.ring()

    def _register(self) -> bool:
        """Makes rotation wait for us, and says whether that is done. It waits a little, to delay no delivery."""
        if self._registered == self._cursor.position or not self.link.paths.state.is_dir():
            return True
        self._register_at = self._register_at or time.monotonic() + _LOOK_AGAIN
        if time.monotonic() >= self._register_at:
            self._registered, self._register_at = self._cursor.position, 0
            with suppress(OSError):  # Rotated files are followed too.
                records.save(self.link.paths.readers / "gateway.json", Reader(position=self._cursor.position))
        return not self._register_at

    def _lines(self, outbox: Path, position: Position) -> Iterator[tuple[bytes, Position]]:
        for raw, after in follow.lines_after(outbox, position):
            yield raw, (position := after)
        # A whole object is a whole line, even if its writer left out the newline.
        with suppress(FileNotFoundError), outbox.open("rb") as file:
            live = follow.generation(outbox)
            is_in_place = position.generation == live and follow.mark(file.fileno(), position.offset) == position.mark
            file.seek(position.offset if is_in_place else 0)
            if not (rest := file.readline()).endswith(b"\n") and parse(rest):
                yield rest, Position(live, file.tell(), follow.mark(file.fileno(), file.tell()))

    def _deliveries_for(self, line: dict[str, Any], id: str) -> list[Delivery]:
        action, kind, reply_to = _text(line, "action"), _text(line, "kind"), _text(line, "reply_to")
        if kind in ("reply", "failure"):
            for bell, wanted in self.link.waiters.items():
                if wanted == reply_to:
                    bell.ring()
        if action not in ("send", "typing") or not (route := self._route_of(line)):
            return []
        if action == "typing":
            self._presence.type_once(self.link, route)
            return []
        content, approval = _text(line, "content"), _text(line, "approval")
        if approval and route.partition(":")[0] in self._settings.chat_sections:
            sign = sign_for(route)
            content += f"\nOr answer here: {sign}approve {approval} or {sign}deny {approval}"
        if kind == "alert" and route.partition(":")[0] in self._settings.chat_sections:
            content += how_to_answer(content, sign_for(route))
        delivery = Delivery(id=id, agent=self.link.name, route=route, content=content, kind=kind or "message")
        delivery.line, delivery.reply_to, delivery.reason = _text(line, "id"), reply_to, _text(line, "reason")
        delivery.job, delivery.state = _text(line, "job"), _text(line, "state")
        # These quote commands, and whoever approves one must see every character of it.
        delivery.literal = bool(approval or (kind == "notice" and reply_to))
        given = line.get("files") or []
        names = [_as_text(name) for name in (given if isinstance(given, list) else [given])]
        if not names:
            return [delivery]
        # Files that cannot be sent go in a delivery of their own, to be set aside without holding back the rest.
        workspace = self.link.workspace(self._settings.delivery.max_file)
        delivery.files = tuple(name for name in names if not workspace.objection_to(name))[:_MOST_FILES]
        left = tuple(name for name in names if name not in delivery.files)
        return [delivery, *[replace(delivery, id=file_name(id)[:12], content="", files=left)] * bool(left)]

    def _route_of(self, line: dict[str, Any]) -> str:
        """Or "" for a line that is meant for some other reader of the outbox."""
        channel, address = _text(line, "channel").lower(), (_text(line, "channelId") or _text(line, "channel_id"))
        if not (address := address.strip()[:200]) or address.lower() == channel:
            return ""
        if channel:
            route = f"{channel}:{address.removeprefix(f'{channel}:')}"
            is_ours = channel in self._settings.channels or (channel in CHANNELS and route in self.link.routes)
            return route if is_ours else ""
        if len(meant := self._access.resolve(self.link.name, self.link.routes, address)) == 1:
            return meant[0]
        looks_like_a_chat = self._settings.chat_sections and re.fullmatch(r"-?\d+|[CDG][A-Z0-9]{8,}", address)
        is_named = address in self._settings.webhooks or address in self._settings.apprise
        return f"?:{address}" if meant or is_named or (looks_like_a_chat and not line.get("kind")) else ""


def _text(line: dict[str, Any], name: str) -> str:
    return "" if line.get(name) is None else _as_text(line[name])


def _as_text(value: object) -> str:
    with suppress(RecursionError):
        return mend(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return ""
