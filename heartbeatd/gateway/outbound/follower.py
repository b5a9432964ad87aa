"""Follows one agent's outbox, and turns its lines into deliveries.

Invariant: a line's delivery is on disk before the cursor passes it, and is not sent before then. Its id comes from its
place in the outbox, so after a crash in between the same line gives the same file again.
"""

import asyncio
import json
import logging
import re
import time
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec.structs import replace

from heartbeatd.base.paths import state_home
from heartbeatd.base.routes import Route
from heartbeatd.base.text import mend
from heartbeatd.config.gateway import CHANNELS, GatewaySettings
from heartbeatd.gateway.access import Access
from heartbeatd.gateway.agents import AgentHandle
from heartbeatd.gateway.inbound.commands import sign_for
from heartbeatd.gateway.inbound.questions import how_to_answer
from heartbeatd.gateway.outbound.blocked import BlockWatch
from heartbeatd.gateway.outbound.bookmark import Bookmark
from heartbeatd.gateway.outbound.courier import Courier
from heartbeatd.gateway.outbound.cursor import Reading
from heartbeatd.gateway.outbound.deliveries import UNKNOWN_CHANNEL, Delivery
from heartbeatd.gateway.outbound.presence import Presence
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.mail import pooled
from heartbeatd.mail.failed import file_name
from heartbeatd.mail.outbox import Reader, parse
from heartbeatd.plugins.schedule import check_result
from heartbeatd.store import records
from heartbeatd.store.follow import Position
from heartbeatd.store.watch import Bell, Watcher

log = logging.getLogger(__name__)

_BATCH = 20
_BATCH_IN_AN_EDIT = 500  # Most of these are old, and cost nothing.
_MOST_WAITING = 10_000  # Past this, lines wait in the outbox.
_MOST_FILES = 20
_POOL_GOES_FIRST = 0.025
_LOOK_AGAIN = 0.2
# A Discord id does not show whether it is a direct chat.
_GROUP = re.compile(r"telegram:-|slack:[CG]|discord:")


class _FirstStart(records.Versioned):
    """What `first-start.json` holds."""

    agents: list[str]


def agents_at_first_start(paths: GatewayPaths) -> list[str]:
    """Only these can have lines from before the gateway."""
    if not (first := paths.load(paths.first_start, _FirstStart, "No old lines are replayed")):
        first = _FirstStart(agents=sorted(path.name for path in state_home().glob("*")))
        records.save(paths.first_start, first)
    return first.agents


class Follower:
    """Reads one agent's outbox, and hands the courier what is to be sent."""

    def __init__(
        self,
        agent: AgentHandle,
        is_newcomer: bool,
        settings: GatewaySettings,
        paths: GatewayPaths,
        access: Access,
        courier: Courier,
        presence: Presence,
    ) -> None:
        self.agent = agent
        self.bell = Bell()
        self._settings = settings
        self._access = access
        self._courier = courier
        self._presence = presence
        self._bookmark = Bookmark(agent, is_newcomer, paths)
        self._blocks = BlockWatch(agent, paths, courier)
        self._registered: Position | None = None
        self._register_at = 0.0
        self._is_a_member = any(agent.name in pool.agents for pool in settings.pools.values())

    async def run(self, watcher: Watcher) -> None:
        blocks = asyncio.create_task(self._blocks.run())  # Apart, since a broken outbox holds up the loop below.
        try:
            await self._follow(watcher)
        finally:
            blocks.cancel()

    def take(self) -> bool:
        """Commit one batch, and say whether there was one."""
        lines, cursor = self._bookmark.lines(), self._bookmark.cursor
        batch = list(islice(lines, _BATCH_IN_AN_EDIT if cursor.ahead else _BATCH))
        if not batch:
            self._bookmark.end_edit()
            return False
        if not self._bookmark.is_unbroken(batch):
            return True
        reading, outbox = Reading(cursor), cursor.outbox
        made: list[Delivery] = []
        for raw, position in batch:
            line = parse(raw) if reading.is_new(raw, position) else {}
            if line is None and raw.strip():
                log.warning("Passed over a line that is no JSON object, before byte %d of %s", position.offset, outbox)
            id = file_name(f"{self.agent.name} {outbox} {position} {reading.taken} {raw!r}")[:12]
            made += self._deliveries_for(line or {}, id)
            if len(made) >= _BATCH:
                break
        for delivery in made:
            self._courier.store(delivery)
        self._bookmark.save(reading.cursor)
        for delivery in made:
            self._courier.release(delivery)
        return True

    async def _follow(self, watcher: Watcher) -> None:
        what = f"copying from the outbox of {self.agent.name} to the disk"
        while True:
            is_watched = self._watch(watcher)
            self._blocks.bell.ring()
            self.agent.ring_progress()  # Its folder may only just have been made.
            while self._has_room and await self._courier.patiently(self.take, what):
                await asyncio.sleep(0)
            with suppress(OSError):  # Reported by whoever needs the status.
                self._presence.notice_work(self.agent)
            is_settled = self._register() and is_watched and self._has_room and not self._bookmark.is_in_an_edit
            await self.bell.wait(None if is_settled else _LOOK_AGAIN)

    @property
    def _has_room(self) -> bool:
        return self._courier.waiting[self.agent.name] < _MOST_WAITING

    def _watch(self, watcher: Watcher) -> bool:
        """The folders are the agent's to make, so they may not be there yet."""
        try:
            for folder in {self.agent.paths.state, (self.agent.client.io_dir / "outbox.jsonl").resolve().parent}:
                watcher.watch(folder, self._on_event)
        except OSError:
            return False
        return True

    def _on_event(self, name: str, deleted: bool) -> None:
        if name == self.agent.paths.progress.name:
            self.agent.ring_progress()
        elif name.startswith(("inbox.", "ledger.", ".")):
            return
        elif self._is_a_member or (self.agent.name in self._settings.pools and not name.startswith("outbox.")):
            # The pool shares this loop, and has a message to pass on before we write to the disk.
            asyncio.get_running_loop().call_later(_POOL_GOES_FIRST, self._ring)
        else:
            self._ring()

    def _ring(self) -> None:
        self.bell.ring()
        self._blocks.bell.ring()

    def _register(self) -> bool:
        """Makes rotation wait for us, and says whether that is done. It waits a little, to delay no delivery."""
        position = self._bookmark.cursor.position
        if self._registered == position or not self.agent.paths.state.is_dir():
            return True
        self._register_at = self._register_at or time.monotonic() + _LOOK_AGAIN
        if time.monotonic() >= self._register_at:
            self._registered, self._register_at = position, 0
            with suppress(OSError):  # Rotated files are followed too.
                records.save(self.agent.paths.readers / "gateway.json", Reader(position=position))
        return not self._register_at

    def _deliveries_for(self, line: dict[str, Any], id: str) -> list[Delivery]:
        action, kind, reply_to = _text(line, "action"), _text(line, "kind"), _text(line, "reply_to")
        if kind in ("reply", "failure"):
            for bell, wanted in self.agent.waiters.items():
                if wanted == reply_to:
                    bell.ring()
        if action not in ("send", "typing") or not (route := self._route_of(line)):
            return []
        if line.get("merged_into") and not line.get("content"):  # A later message's reply answers this one too.
            return []
        if action == "typing":
            self._presence.type_once(self.agent, route)
            return []
        content, approval = _text(line, "content"), _text(line, "approval")
        if _GROUP.match(route) and _asks_for_silence(content):
            log.info("%s said NO_REPLY, so no text goes to %s", self.agent.name, route, extra={"message_id": reply_to})
            content = ""
        if approval and route.channel in self._settings.chat_sections:
            sign = sign_for(route)
            content += f"\nOr answer here: {sign}approve {approval} or {sign}deny {approval}"
        if kind == "alert" and route.channel in self._settings.chat_sections:
            content += how_to_answer(content, sign_for(route))
        delivery = Delivery(id=id, agent=self.agent.name, route=route, content=content, kind=kind or "message")
        delivery.line, delivery.reply_to, delivery.reason = _text(line, "id"), reply_to, _text(line, "reason")
        delivery.job, delivery.state = _text(line, "job"), _text(line, "state")
        delivery.approval = approval if re.fullmatch(r"[\w-]{1,40}", approval, re.ASCII) else ""
        # These quote commands, and whoever approves one must see every character of it.
        delivery.literal = bool(approval or (kind == "notice" and reply_to and not line.get("markdown")))
        given = line.get("files") or []
        names = [_as_text(name) for name in (given if isinstance(given, list) else [given])]
        if not names:
            return [delivery]
        # Files that cannot be sent go in a delivery of their own, to be set aside without holding back the rest.
        workspace = self.agent.workspace(self._settings.delivery.max_file)
        delivery.files = tuple(name for name in names if not workspace.objection_to(name))[:_MOST_FILES]
        left = tuple(name for name in names if name not in delivery.files)
        return [delivery, replace(delivery, id=file_name(id)[:12], content="", files=left)] if left else [delivery]

    def _route_of(self, line: dict[str, Any]) -> Route | None:
        """None for a line that is meant for some other reader of the outbox."""
        channel, address = _text(line, "channel").lower(), (_text(line, "channelId") or _text(line, "channel_id"))
        if (via := pooled.via_of(_text(line, "channel"))) and via.pool not in self._settings.pools:
            channel = pooled.unwrap(channel)  # No pool relays it any more, so it goes as the agent's own.
        if not (address := address.strip()[:200]) or address.lower() == channel:
            return None
        if channel:
            route = Route.of(channel, address.removeprefix(f"{channel}:"))
            is_ours = channel in self._settings.channels or (channel in CHANNELS and route in self.agent.routes)
            return route if is_ours else None
        if len(meant := self._access.resolve(self.agent.name, self.agent.routes, address)) == 1:
            return meant[0]
        looks_like_a_chat = self._settings.chat_sections and re.fullmatch(r"-?\d+|[CDG][A-Z0-9]{8,}", address)
        is_named = address in self._settings.webhooks or address in self._settings.apprise
        is_ours = bool(meant or is_named or (looks_like_a_chat and not line.get("kind")))
        return Route.of(UNKNOWN_CHANNEL, address) if is_ours else None


def _asks_for_silence(content: str) -> bool:
    return bool(re.search(r"(?i)NO\\?_REPLY", content)) and check_result.judge(content).outcome == check_result.OK


def _text(line: dict[str, Any], name: str) -> str:
    return "" if line.get(name) is None else _as_text(line[name])


def _as_text(value: object) -> str:
    with suppress(RecursionError):
        return mend(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return ""
