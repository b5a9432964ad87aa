"""A run: one attempt at one entry. It owns its session, its approvals and what the plug-ins know of it."""

import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

from msgspec.structs import replace

from heartbeatd.base.errors import describe
from heartbeatd.base.events import Event
from heartbeatd.base.text import one_line
from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.claude.events import BetweenRequests, OwnToolCalled, Progress
from heartbeatd.claude.session import Session
from heartbeatd.mail.history import RunRecord
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.status import RunStatus
from heartbeatd.mail.unusable import cause_of
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor import brief
from heartbeatd.supervisor.approvals import Approvals
from heartbeatd.supervisor.brief import Draft, Request, Section
from heartbeatd.supervisor.events import RunEnded, RunStarted
from heartbeatd.supervisor.plugin import Plugin, attending, tools_for
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.sessions import Sessions, usage_in
from heartbeatd.supervisor.tools import Toolbox

log = logging.getLogger(__name__)

_WAKE_EVERY = 60  # To show the watchdog that it has not hung.


class Run:
    """Plug-ins read its attributes and `progress`, and act on it through `advise` and `hand_over`."""

    def __init__(
        self, services: Services, entry: Entry, requests: list[Request], session: Session, plugins: Sequence[Plugin]
    ) -> None:
        self.id = session.id
        self.entry = entry
        self.messages = [each.message for each in requests]  # All that it is to answer.
        self.message = requests[-1].message  # The one that gets the reply. It is whole, where an entry's may be cut.
        self.route = requests[-1].route  # Where its output goes, or empty for the outbox alone.
        self.launch = session.launch
        self.day = services.today
        self.record = RunRecord(
            id=session.id,
            started=time.time(),
            model=session.launch.model,
            messages=tuple(each.message.id for each in requests) if len(requests) > 1 else (),
            forked=session.launch.fork.session if session.launch.fork else "",
        )
        self.approvals = Approvals(services, entry, session)
        self.log_fields = {"message_id": entry.id, "run_id": session.id}
        self.hands_over = False
        self.gave_way = False
        self.woke = time.monotonic()
        self._services = services
        self._requests = requests
        self._is_between_requests = False
        self._session = session
        self._bell = Bell()
        self._stop_by = float("inf")
        self._file_error: OSError | None = None
        self._toolbox = Toolbox(self, tools_for(entry, plugins, services))
        self._tool_calls: deque[OwnToolCalled] = deque()
        self._plugins = [part for plugin in attending(entry, plugins) if (part := plugin.begin(self))]

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Meanwhile the session's events go on to the agent's stream, and the whole stream to the run's plug-ins."""
        events = self._services.events
        stop_passing_on = self._session.events.subscribe(Event, events.publish)
        stop_listening = events.subscribe(Event, self._on_event)
        try:
            yield
        finally:
            stop_passing_on()
            stop_listening()

    async def start(self, sessions: Sessions) -> None:
        """Count the attempt, and give the session its brief."""
        try:
            with self._services.queue.change() as ledger:
                ledger.begin(self.entry.id, self.record, self.day)
        except OSError as error:
            raise CannotLaunch(cause_of(error), describe(error)) from None
        sessions.activate(self._session)
        self._services.events.publish(RunStarted(self.entry))
        try:
            await self._release()
        except OSError as error:
            self._file_error = error
            self._session.interrupt()

    async def _release(self) -> None:
        draft, limits = await self._draft(), self._services.settings.limits
        if self._session.ended:  # It died while the workspace was read.
            return
        text, files = brief.compose(draft.sections, *brief.as_one(draft.requests), self._session.brief_folder)
        self._session.release(text, files, limits.stall, limits.deadline - self._seconds_before_steering())
        attempt = self.status.attempt
        log.info("Started attempt %d at %s %s", attempt, self.entry.source, self.entry.id, extra=self.log_fields)

    async def follow(self, sessions: Sessions) -> Ending:
        """Wait for the session's end, and complete the record."""
        while not self._session.ended:
            self.woke = time.monotonic()
            if self._services.queue.ledger.entry(self.entry.id).cancelling or self.woke >= self._stop_by:
                self._session.interrupt()
            elif self._services.queue.ledger.is_in_the_way(self.entry, time.time()):
                self.gave_way = True
                self._session.interrupt()
            elif self._tool_calls:
                await self._toolbox.answer(self._tool_calls.popleft())
            elif self._is_between_requests:
                await self._halt_or_go_on()
            else:
                next_retry = self._services.queue.ledger.next_retry(time.time()) if self.entry.is_chore else None
                await self._bell.wait(min(self._stop_by - self.woke, next_retry or _WAKE_EVERY, _WAKE_EVERY))
        self.approvals.close()
        ending = await sessions.finish(self._session)
        if self._file_error and ending.cause is not Cause.FOLDER_DELETED:
            where = self._file_error.filename or self._services.paths.runtime
            ending = Ending(Cause.DISK, f"{where}: {self._file_error.strerror}")
        self.record = self._completed_record(ending)
        self._services.events.publish(RunEnded(ending))
        for part in self._plugins:
            self.record = await part.finish(self.record)
        return ending

    async def wait_until_gone(self) -> None:
        """A session that has replied may still be on its way out."""
        await self._session.wait_until_gone()

    def revised(self, reply: str) -> str:
        for part in self._plugins:
            reply = part.revise(reply)
        return reply

    def has_tool(self, name: str) -> bool:
        return name in self._toolbox.tools

    def stop_within(self, seconds: float) -> None:
        self._stop_by = time.monotonic() + seconds
        self._bell.ring()

    def hand_over(self) -> None:
        """End the session, and run the entry again in a fresh one, for no attempt."""
        self.hands_over = True
        self._session.interrupt()

    def advise(self, text: str) -> None:
        """Have the next tool call's result carry this text to the model."""
        self._session.advise(text)

    @property
    def request(self) -> str:
        """What it is asked, as its brief puts it."""
        return brief.as_one(self._requests)[1]

    @property
    def has_ended(self) -> bool:
        return self._session.ended

    @property
    def advice_is_pending(self) -> bool:
        return self._session.advice_is_pending

    @property
    def progress(self) -> Progress:
        return self._session.progress

    @property
    def status(self) -> RunStatus:
        message, progress = self.entry.message, self.progress
        return RunStatus(
            id=message.id,
            source=self.entry.source,
            text=one_line(message.content),
            route=message.route,
            is_chore=self.entry.is_chore,
            started=self.record.started,
            attempt=self.entry.attempts + 1,
            hops=message.hops,
            tool=progress.tool,
            tool_calls=sum(progress.tools.values()),
        )

    def _on_event(self, event: Event) -> None:
        self._bell.ring()
        if isinstance(event, BetweenRequests):
            self._is_between_requests = True
        elif isinstance(event, OwnToolCalled):
            self._tool_calls.append(event)
        self.approvals.on_event(event)
        for part in self._plugins:
            part.on_event(event)

    async def _draft(self) -> Draft:
        settings = self._services.settings
        sections = [Section("Standing instruction", settings.claude.prompt, holds=True)]
        for part in self._plugins:
            sections += await part.sections()
        if any(earlier.result != Cause.UNUSED for earlier in self.entry.attempts_since_steering):
            sections.append(brief.RETRIED)
        if self.entry.source == PEOPLE and settings.reply == "final":
            sections.append(brief.HOW_TO_ANSWER)
        sections.append(brief.now(settings.local(time.time()), settings.zone_name))
        draft = Draft(sections, self._requests)
        for part in self._plugins:
            draft = part.edit(draft)
        return draft

    def _seconds_before_steering(self) -> float:
        """The runs that steering joins have one deadline between them."""
        return sum(run.seconds for run in takewhile(lambda run: run.result == Cause.STEERED, reversed(self.entry.runs)))

    async def _halt_or_go_on(self) -> None:
        self._is_between_requests = False
        for part in self._plugins:
            if await part.steers():
                return self._session.halt()
        return self._session.go_on()

    def _completed_record(self, ending: Ending) -> RunRecord:
        progress = self.progress
        return replace(
            self.record,
            seconds=round(time.time() - self.record.started, 3),
            result=ending.cause.value,
            detail="" if ending.cause is Cause.REPLIED else ending.text,
            transcript=str(progress.transcript or ""),
            tools=dict(progress.tools),
            denied=tuple(self.approvals.denied()),
            usage=usage_in(progress),
            context=progress.context_used,
            handed_over=self.hands_over,
        )
