"""One pool's loop. Each turn looks at everything, decides on a copy of the ledger, commits it, and then acts.

Invariant: the desk and the crew share that one commit, and nothing leaves the process before it. A turn that fails has
changed nothing, and the next one finds the same work again.
"""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

from heartbeatd import __version__
from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.text import count
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.gateway.agents import AgentHandle, Agents
from heartbeatd.gateway.health import Health
from heartbeatd.gateway.pools.backlog import Backlog
from heartbeatd.gateway.pools.board import Board
from heartbeatd.gateway.pools.crew import Crew
from heartbeatd.gateway.pools.desk import Desk
from heartbeatd.gateway.pools.dispatch import Dispatcher
from heartbeatd.gateway.pools.mailroom import Mailroom
from heartbeatd.gateway.pools.roster import Roster
from heartbeatd.gateway.pools.talk import Answer, Call
from heartbeatd.mail import failed
from heartbeatd.mail.commands import queue_commands
from heartbeatd.mail.events import Announcing, Closed
from heartbeatd.mail.history import Usage
from heartbeatd.mail.ledger import Ledger
from heartbeatd.mail.message import new_id
from heartbeatd.mail.pool_book import HERE, Book, Seat
from heartbeatd.mail.queue import Queue
from heartbeatd.mail.status import Member, Status, StatusFile
from heartbeatd.store import records
from heartbeatd.store.locks import Lock
from heartbeatd.store.watch import Bell, Watcher

log = logging.getLogger(__name__)

# A daemon that is killed changes no file, and patience runs out with no event.
_LOOK_AGAIN, _LOOK_AGAIN_WHEN_IDLE = 1, 3
_NO_MEMBER = "no member"


class Pool:
    """Make it with the pool's lock held. Other hosts reach it through `hear`, `obey` and `claim`."""

    def __init__(
        self, agent: AgentHandle, lock: Lock, settings: GatewaySettings, agents: Agents, health: Health
    ) -> None:
        paths = agent.paths
        self.name, self.paths = agent.name, paths
        self.bell = Bell()
        self.after_turn: Callable[[], None] = lambda: None
        self.serves_itself = True  # While NATS hands out the work, this host's members wait their turn there.
        self.troubles: dict[str, str] = {}  # From outside: each lasting one, with the text of its one notice.
        self.failure = ""
        self._agent, self._lock, self._health = agent, lock, health
        self._host = settings.nats.host_name if settings.nats else ""
        self._patience = settings.pools[self.name].patience
        self._queue = queue = Queue(paths, paths.state)
        queue.ledger.pool = queue.ledger.pool or Book(new_id())
        self.roster = Roster(is_complete=not settings.nats)
        self.crew = Crew(paths, settings.pools[self.name], settings.delivery, agents, self.bell.ring)
        self.dispatcher = Dispatcher(queue, self.roster, self._host)
        self.board = Board(paths, self.roster, self._host)
        self._desk = Desk(queue, self.roster, self.board, self._host)
        self._mailroom = Mailroom(queue, not settings.nats, self.bell.ring)
        self._status = StatusFile(paths.status)
        self._calls: list[tuple[str, Call, asyncio.Future[Answer | None]]] = []
        self._answers: list[tuple[str, Answer, asyncio.Future[None]]] = []
        self._claims: list[tuple[str, asyncio.Future[None]]] = []
        self._started, self._is_stopping = time.time(), False
        self._tidy_at = 0.0
        self._has_a_member = True
        self._first_in_line: tuple[str, float] | None = None  # The message that waits for any member, and since when.
        queue.events.subscribe(Closed, lambda event: self.board.on_closed(event.record))
        queue.events.subscribe(Announcing, lambda _: self._publish())

    @property
    def ledger(self) -> Ledger:
        return self._queue.ledger

    @property
    def book(self) -> Book:
        assert self.ledger.pool
        return self.ledger.pool

    def hear(self, host: str, call: Call) -> "asyncio.Future[Answer | None]":
        """The answer comes once the call's effect is on disk. None means that it could not be stored."""
        self._calls.append((host, call, answered := asyncio.get_running_loop().create_future()))
        self.bell.ring()
        return answered

    def obey(self, origin: str, answer: Answer) -> "asyncio.Future[None]":
        self._answers.append((origin, answer, done := asyncio.get_running_loop().create_future()))
        self.bell.ring()
        return done

    def claim(self, member: str) -> "asyncio.Future[None]":
        """It has drawn an offer of this host's own."""
        self._claims.append((member, done := asyncio.get_running_loop().create_future()))
        self.bell.ring()
        return done

    def stop(self) -> None:
        """Not by cancelling, since a thread may be at work on the queue."""
        self._is_stopping = True
        self.bell.ring()

    def open(self, watcher: Watcher) -> None:
        """From here on, commands are left to this process."""
        self.crew.look(self.book, watcher)
        self.roster.note(HERE, self.crew.standings(self.book))
        self._publish()

    async def run(self, watcher: Watcher) -> None:
        with closing(self._lock), closing(self._status), closing(self.crew), closing(self._mailroom.inbox):
            await asyncio.to_thread(self._queue.has_seen, "", 0)  # It reads the whole backlog, once.
            while not self._is_stopping:
                await self._try_a_turn(watcher)
                self.after_turn()
                is_idle = not self.ledger.entries and not self.book.jobs and not self.failure
                await asyncio.sleep(_LOOK_AGAIN / 2 if self.failure else 0)
                await self.bell.wait(
                    self._mailroom.inbox.look_again or (_LOOK_AGAIN_WHEN_IDLE if is_idle else _LOOK_AGAIN)
                )

    async def _try_a_turn(self, watcher: Watcher) -> None:
        calls, answers, claims = self._calls, self._answers, self._claims
        self._calls, self._answers, self._claims = [], [], []
        try:
            if is_time_to_tidy := time.monotonic() >= self._tidy_at:
                self._tidy_at = time.monotonic() + _LOOK_AGAIN
                self._keep_the_folder()
                self._mailroom.watch(watcher)
            await self._take_in()
            members = [member for member, _ in claims]
            await self._turn(watcher, [each[:2] for each in calls], [each[:2] for each in answers], members)
            for host, call, answered in calls:
                if not answered.done():
                    answered.set_result(self._desk.answer(self.ledger, self.book, host, call))
            if is_time_to_tidy:  # Last, so that no message waits for it.
                self.crew.hold_rotation(self.book)
                await self._mailroom.tidy(self._agent.client.settings)
        except (OSError, HeartbeatError) as error:
            self.failure = describe(error)
            self._health.failing(f"the pool {self.name}", self.failure)
            self.dispatcher.backlog, self._tidy_at = Backlog(self._queue.spool, self.ledger.head), 0
        else:
            self.failure = ""
            self._health.working(f"the pool {self.name}")
        futures: list[asyncio.Future[Any]] = [*(each[2] for each in calls), *(each[2] for each in answers)]
        for waiting in (*futures, *(done for _, done in claims)):
            if not waiting.done():
                waiting.set_result(None)
        self._publish()

    async def _take_in(self) -> None:
        queue, settings = self._queue, self._agent.client.settings
        queue.notify = settings.notify
        handlers = queue_commands(queue, daemon_runs=True)
        del handlers["withdraw"]
        handlers |= {"approve": partial(self._decide, True), "deny": partial(self._decide, False)}
        await self._mailroom.take_mail(settings)
        await self._mailroom.apply_commands(
            settings, {verb: partial(self._apply, each) for verb, each in handlers.items()}
        )
        queue.flush()

    async def _turn(
        self, watcher: Watcher, calls: list[tuple[str, Call]], answers: list[tuple[str, Answer]], claims: list[str]
    ) -> None:
        crew, desk, day = self.crew, self._desk, self._agent.client.settings.day(time.time())
        crew.look(self.book, watcher)
        ledger = records.copy(self.ledger)
        book = ledger.pool
        assert book
        for origin, answer in answers:
            crew.obey(book, origin, answer)
        crew.collect(book)
        free = [each.agent for each in crew.standings(book) if each.is_free]
        own = crew.call(book, HERE, [name for name in free if self.serves_itself or name in claims])
        for host, call in ((HERE, own), *calls):
            desk.hear(ledger, book, host, call, day)
        desk.review(ledger)
        self.board.end_those_taken_back(ledger)
        seats = [Seat(host, name) for host, call in (*calls, (HERE, own)) for name in call.claims]
        await self.dispatcher.dispatch(ledger, seats)
        answer = desk.answer(ledger, book, HERE, own)
        crew.obey(book, HERE, answer)
        self.roster.note(HERE, crew.standings(book))
        self._tell_of_troubles(ledger, book)
        if ledger != self.ledger:
            self._queue.commit(ledger)
        if answer.has_more or HERE in book.owed or ledger.unrecorded or self.dispatcher.backlog.is_behind(ledger):
            self.bell.ring()
        await crew.act(self.book)
        self._queue.flush()

    def _tell_of_troubles(self, ledger: Ledger, book: Book) -> None:
        """Each once, for as long as it lasts."""
        self._has_a_member = any(self.roster.is_usable(seat) for seat, _ in self.roster)
        is_waiting = not ledger.paused and (self.dispatcher.wanted or not self._has_a_member)
        if not (first := next((entry for entry in ledger.entries if is_waiting and not entry.posting), None)):
            self._first_in_line = None
            book.told.discard(_NO_MEMBER)
        elif not self._first_in_line or self._first_in_line[0] != first.id:
            self._first_in_line = first.id, time.monotonic()
        elif time.monotonic() - self._first_in_line[1] > self._patience and _NO_MEMBER not in book.told:
            book.told.add(_NO_MEMBER)
            why = f"No member of {self.name} {'is free' if self._has_a_member else 'can work'}, so its messages wait"
            ledger.unsent += self._queue.notices_about(first, f"{why}. See `heartbeatctl status {self.name}`.")
        for trouble, text in self.troubles.items():
            if not text:
                book.told.discard(trouble)
            elif trouble not in book.told:
                book.told.add(trouble)
                self._queue.notice(ledger, text)
        if damaged := self.dispatcher.backlog.damaged:
            self.dispatcher.backlog.damaged = 0
            where = f"{self.paths.spool} is damaged, and {count(damaged, 'waiting message')} cannot run"
            self._queue.notice(
                ledger, f"{where}. Send again what has had no reply: the lines are in {self._queue.inbox}."
            )

    def _keep_the_folder(self) -> None:
        """Someone may have deleted it."""
        if not self._lock.take():
            raise HeartbeatError(f"another process holds {self._lock.path}")
        self._status.reopen_if_gone()
        if self._lock.was_lost:
            lost = count(self._queue.drop_lost_backlog(), "waiting message")
            self.dispatcher.backlog = Backlog(self._queue.spool, self.ledger.head)
            with self._queue.change() as ledger:
                self._queue.notice(ledger, f"Files in {self.paths.state} were deleted. Lost with them: {lost}.")
            self._lock.was_lost = False

    def _apply(self, handler: Callable[..., str], **arguments: str) -> str:
        """When heartbeatctl returns, the outbox and the status already show what it did."""
        result = handler(**arguments)
        with suppress(OSError):  # The turn tries again, and reports it.
            self._queue.flush()
        self._publish()
        return result

    def _decide(self, allow: bool, id: str) -> str:
        return self.board.decide(self.ledger, allow, id)

    def _publish(self) -> None:
        with suppress(OSError):
            self._status.publish(self.status())

    def status(self) -> Status:
        ledger, settings = self.ledger, self._agent.client.settings
        running, day = self.board.running(ledger), settings.day(time.time())
        status = Status(
            agent=self.name,
            state="busy" if ledger.entries or ledger.backlog else "idle",
            queued=ledger.backlog + len(ledger.entries) - len(running),
            failed=failed.count(self.paths.failed),
            paused=ledger.paused,
            current=running[0] if running else None,
            running=running,
            members=[Member(seat.agent, each.state, seat.host or self._host) for seat, each in self.roster],
            approvals=self.board.approvals(ledger),
            today=ledger.usage.get(day, Usage()),
            day=day,
            timezone=str(settings.timezone or ""),
            pid=os.getpid(),
            version=__version__,
            started=self._started,
            io_dir=str(self.paths.state),
        )
        if self.failure:
            status.state, status.cause, status.reason = "blocked", "disk", self.failure
            status.remedy = "Mend that. The pool goes on by itself"
        elif ledger.paused and not running:
            status.state, status.reason = "paused", "paused by the operator"
        elif status.approvals:
            status.reason = f"waiting for approval of {status.approvals[0].id}"
        elif self._first_in_line and not self._has_a_member:
            status.reason = "no member can work"
        return status
