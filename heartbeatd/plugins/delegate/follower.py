"""Follows the outboxes of the agents that owe this one an answer. While none does, it watches nothing."""

import logging
import time
from contextlib import closing, suppress
from pathlib import Path

from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.paths import config_home
from heartbeatd.mail import outbox
from heartbeatd.mail.outbox import Line
from heartbeatd.plugins.delegate.book import Book
from heartbeatd.plugins.delegate.peer import Peer
from heartbeatd.store import follow, records
from heartbeatd.store.watch import Bell, Watcher

log = logging.getLogger(__name__)

_LOOK_AGAIN = 2  # While something cannot be watched or read. Also how long an editor may take to put a file back.


class Follower:
    """Turns the other agents' closing lines into messages."""

    def __init__(self, book: Book) -> None:
        self.bell = Bell()
        self._book = book
        self._missing_since: dict[str, float] = {}
        self._troubles: dict[str, str] = {}  # So that each is logged once.

    async def run(self) -> None:
        while True:
            if not self._agents:
                await self.bell.wait()
                continue
            try:
                with closing(Watcher()) as watcher:
                    await self._follow(watcher)
            except HeartbeatError as error:  # The host has no inotify instance left.
                self._complain("other agents", str(error))
                await self._follow(None)

    @property
    def _agents(self) -> set[str]:
        return {awaited.question.agent for awaited in self._book.state.awaited.values()}

    async def _follow(self, watcher: Watcher | None) -> None:
        while True:
            settled = [self._look(name, watcher) for name in self._agents]
            if not self._agents:
                return
            await self.bell.wait(None if all(settled) else _LOOK_AGAIN)

    def _look(self, name: str, watcher: Watcher | None) -> bool:
        """Says whether inotify will tell of the next change. Another agent's broken file must not block this one."""
        try:
            peer = Peer(name)
            is_watched = bool(watcher and self._watch(peer, watcher))
            if peer.exists:
                self._missing_since.pop(name, None)
                self._send_unsent(peer)
                self._read(peer)
            else:
                self._give_up_on(peer)
        except (OSError, HeartbeatError) as error:
            self._complain(name, describe(error))
            return False
        self._troubles.pop(name, None)
        return is_watched and peer.has_settings  # A daemon that outlives its settings ends with no event.

    def _watch(self, peer: Peer, watcher: Watcher) -> bool:
        try:
            for folder in (config_home(), peer.paths.settings.parent, peer.paths.state, peer.outbox.parent):
                watcher.watch(folder, self._on_event)
            watcher.watch_path(peer.outbox, self.bell.ring)
        except (OSError, HeartbeatError):
            return False
        return True

    def _on_event(self, name: str, deleted: bool) -> None:
        if name in ("", "status.json", "outbox.jsonl") or Path(name).suffix == ".toml":
            self.bell.ring()

    def _send_unsent(self, peer: Peer) -> None:
        for id in self._book.waiting_for(peer.name):
            if self._book.state.awaited[id].unsent:
                self._book.send(id, peer)

    def _read(self, peer: Peer) -> None:
        if not (start := self._book.position_in(peer.name)):
            return
        position = start
        for raw, after in follow.lines_after(peer.outbox, start):
            position = after
            line = records.decode_line(raw, Line)
            if not line or line.kind not in ("reply", "failure"):
                continue
            if (id := line.delegation or line.reply_to) in self._book.waiting_for(peer.name):
                self._book.take(id, line, peer)
        if position != start:
            self._book.advance(peer, position)

    def _give_up_on(self, peer: Peer) -> None:
        if time.monotonic() - self._missing_since.setdefault(peer.name, time.monotonic()) < _LOOK_AGAIN:
            return
        with suppress(HeartbeatError):  # It may have answered before it went.
            self._read(peer)
        line = outbox.announce(None, "failure", f"The agent {peer.name} was removed.", reason="removed")
        for id in self._book.waiting_for(peer.name):
            self._book.take(id, replace(line, id="removed"), peer)
        del self._missing_since[peer.name]

    def _complain(self, name: str, why: str) -> None:
        if self._troubles.get(name) != why:
            log.warning("Cannot follow %s for answers, and will keep trying: %s", name, why)
        self._troubles[name] = why
