"""Decides what runs next, and runs the queue's entries one at a time, each in a session of its own."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice

from heartbeatd.base.errors import describe
from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.claude.session import Session
from heartbeatd.mail import outbox, pooled
from heartbeatd.mail.events import QueueChanged
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.unusable import cause_of
from heartbeatd.store.watch import Bell, on_clock_jump
from heartbeatd.supervisor import brief, policy
from heartbeatd.supervisor.blocks import Blocks
from heartbeatd.supervisor.brief import Request
from heartbeatd.supervisor.events import PlanChanged, RuntimeLost, SettingsChanged, StatusChanged
from heartbeatd.supervisor.outcomes import Outcomes
from heartbeatd.supervisor.plugin import Conclusion, Plugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.sessions import PlanAgain, Sessions, StartSession, Stopping

# No single wait of a busy supervisor is nearly this long, so one that is has hung.
_HUNG_AFTER = 600
_UNDER_WAY_AFTER = 0.5  # By then a run waits for the model, and another start does not slow it.


class Supervisor:
    """An agent's main loop. `current` is the only place that holds the run under way."""

    def __init__(
        self, services: Services, plugins: Sequence[Plugin], start: StartSession, is_attached: Callable[[], bool]
    ) -> None:
        self.current: Run | None = None
        self._services = services
        self._queue = services.queue
        self._plugins = plugins
        self._sources = {name: source for plugin in plugins for name, source in plugin.sources().items()}
        self._bell = Bell()
        self._busy_since: float | None = None
        self.sessions = Sessions(services, plugins, start, self._bell)
        self.blocks = Blocks(services, self.sessions, self._bell, is_attached)
        self._outcomes = Outcomes(services, self.sessions, self.blocks, self._sources)
        for kind in (QueueChanged, SettingsChanged, PlanChanged, RuntimeLost):
            services.events.subscribe(kind, self._bell.ring)

    @property
    def is_alive(self) -> bool:
        if self._busy_since is None or self._services.troubles.block:
            return True
        last_sign = self.current.woke if self.current else self._busy_since
        return time.monotonic() - last_sign < _HUNG_AFTER

    def stop(self) -> None:
        """Let a short run finish. When told again, requeue it at once."""
        if self.current:
            is_at_once = self.sessions.stopping or self.current.entry.is_chore
            self.current.stop_within(0 if is_at_once else self._services.settings.limits.stop_grace)
        self.sessions.stopping = True
        self._bell.ring()

    async def run(self) -> None:
        on_clock_jump(self._bell.ring)
        await self._services.retry_until_written(self._outcomes.recover)
        while not self.sessions.stopping:
            self._busy_since = time.monotonic()
            try:
                await self._step()
            except CannotLaunch as error:
                await self.blocks.begin(self.blocks.describe(error.cause, str(error)))
            except OSError as error:  # A plug-in's file, before the attempt was counted.
                await self.blocks.begin(self.blocks.describe(cause_of(error), describe(error)))
            except PlanAgain:
                continue
            except Stopping:
                break

    async def _step(self) -> None:
        try:
            self._queue.flush()
        except OSError:  # The daemon reports it and tries again. Its success, or a stop, rings the bell.
            return await self._rest()
        for plugin in self._plugins:
            await plugin.between_runs()
        if (block := self._queue.ledger.blocked) and not self._queue.ledger.paused:
            return await self.blocks.wait_out(block)
        if entry := await self._services.retry_until_written(self._next):
            return await self._serve(entry)
        return await self._idle()

    def _next(self) -> Entry | None:
        return None if self._queue.ledger.paused else self._queue.next(time.time())

    async def _serve(self, entry: Entry) -> None:
        if not await self._services.retry_until_written(partial(self._request_or_close, entry)):
            return
        if spent := policy.over_budget(self._services.spent_today, self._services.settings.limits):
            await self.blocks.begin(self.blocks.describe("budget", spent))
            return
        if not all(plugin.is_ready(entry) for plugin in self._plugins):
            await self._rest()
            return
        try:
            launch = self.sessions.launch_for(entry)
            session = await self.sessions.parked(
                launch, unless=lambda: self._queue.ledger.is_in_the_way(entry, time.time())
            )
        except CannotLaunch as error:
            if not entry.is_chore:
                raise
            await self._outcomes.put_off(entry.id, str(error))
            return
        async with self._services.workspace_lock:
            # While the session started, the entry may have been cancelled or overtaken, or its job edited.
            if run := await self._services.retry_until_written(partial(self._run_of, entry.id, session)):
                await self._perform(run)

    def _run_of(self, id: str, session: Session) -> Run | None:
        entry = self._next()
        if not entry or entry.id != id or self.sessions.stopping or not (request := self._request_or_close(entry)):
            return None
        joining = [message for plugin in self._plugins for message in plugin.answer_together(entry)]
        return Run(self._services, entry, [request, *map(brief.request_of, joining)], session, self._plugins)

    async def _perform(self, run: Run) -> None:
        self.current = run
        try:
            with run.listening():
                await run.start(self.sessions)
                with self._starting_next_early(run.entry):
                    ending = await run.follow(self.sessions)
                await self._outcomes.settle(run, ending)
        finally:
            self.current = None
            self._services.events.publish(StatusChanged())

    def _request_or_close(self, entry: Entry) -> Request | None:
        """What to ask of the model. An entry that needs no run, or can have none, is closed instead."""
        if entry.source != PEOPLE:
            source = self._sources[entry.source]
            request = source.request(entry)
            if not isinstance(request, Conclusion):
                return Request(entry.message, request, source.route(entry) or "")
            with self._queue.change() as ledger:
                ledger.close(entry, time.time(), *request)
            return None
        if not (message := self._queue.whole(entry)):
            with self._queue.change() as ledger:
                self._queue.fail(ledger, entry, "gave_up", "Gave up: the queue's copy of this message is damaged.")
            return None
        for plugin in self._plugins:
            if (reply := plugin.answer_in_turn(message)) is not None:
                with self._queue.change() as ledger:
                    ledger.close(entry, time.time(), "reply", reply, [outbox.answer(message, "reply", reply)])
                return None
        return brief.request_of(message)

    @contextmanager
    def _starting_next_early(self, running: Entry) -> Iterator[None]:
        """In a backlog or a chore, the next session starts while this one works.

        A pool keeps its backlog to itself, perhaps on another host, so its members assume one once a run has lasted.
        """
        with ExitStack() as stack:
            if self._queue.ledger.backlog or running.is_chore:
                self._start_next(running)
            elif pooled.ticket_in(running.id):
                later = asyncio.get_running_loop().call_later(_UNDER_WAY_AFTER, self._start_next, running)
                stack.callback(later.cancel)
            yield

    def _start_next(self, running: Entry) -> None:
        if self._services.settings.claude.warm and not self.sessions.stopping:
            with suppress(OSError):  # A spool that cannot be read is reported when its message is taken.
                self.sessions.keep_ahead_of(self._upcoming(running) if self._queue.ledger.backlog else [None])

    def _upcoming(self, running: Entry) -> list[Entry]:
        """The first two of the backlog, short of one that goes on from one that has not ended."""
        upcoming: list[Entry] = []
        for entry in islice(self._queue.spool.waiting(self._queue.ledger), 2):
            if any(plugin.goes_on_from(entry, each) for plugin in self._plugins for each in (running, *upcoming)):
                break
            upcoming.append(entry)
        return upcoming

    async def _idle(self) -> None:
        claude = self._services.settings.claude
        waits = [self._queue.ledger.next_retry(time.time())]
        if not claude.warm or self._queue.ledger.paused:
            self.sessions.discard_spare()
        elif left := self.sessions.spare_is_good_for():
            waits.append(self.sessions.renew_ahead(left))
        else:
            await self.sessions.parked(self.sessions.launch_for(None), unless=self._has_work)
            return  # That wait may have used up a ring.
        await self._rest(min(filter(None, waits), default=None))

    def _has_work(self) -> bool:
        ledger, now = self._queue.ledger, time.time()
        return bool(ledger.ready(now)) or ledger.wants_backlog(now)

    async def _rest(self, seconds: float | None = None) -> None:
        self._busy_since = None
        await self._bell.wait(seconds)
