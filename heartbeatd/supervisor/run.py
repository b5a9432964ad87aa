"""A run: one attempt at one entry. It owns its session, its approvals and what the plug-ins know of it."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from heartbeatd.base.errors import describe
from heartbeatd.base.events import Event
from heartbeatd.base.text import one_line
from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.claude.events import Progress
from heartbeatd.claude.launch import CannotLaunch
from heartbeatd.claude.session import Session
from heartbeatd.mail.history import RunRecord
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.status import RunStatus
from heartbeatd.mail.unusable import cause_of
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor import brief
from heartbeatd.supervisor.approvals import Approvals
from heartbeatd.supervisor.brief import Request, Section
from heartbeatd.supervisor.events import RunEnded, RunStarted
from heartbeatd.supervisor.plugin import Plugin
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.sessions import Sessions, usage_in

log = logging.getLogger(__name__)

_WAKE_EVERY = 60  # To show the watchdog that it has not hung.


class Run:
    """Plug-ins read its attributes and `progress`, and act on it through `advise` and `hand_over`."""

    def __init__(
        self, services: Services, entry: Entry, request: Request, session: Session, plugins: Sequence[Plugin]
    ) -> None:
        self.id = session.id
        self.entry = entry
        self.message = request.message  # Whole, where the entry's may be cut.
        self.launch = session.launch
        self.day = services.today
        self.record = RunRecord(session.id, time.time(), session.launch.model)
        self.approvals = Approvals(services, entry, session)
        self.log_fields = {"message_id": entry.id, "run_id": session.id}
        self.hands_over = False
        self.woke = time.monotonic()
        self._services = services
        self._request = request
        self._session = session
        self._bell = Bell()
        self._stop_by = float("inf")
        self._unwritable: OSError | None = None
        self._plugins = [part for plugin in plugins if (part := plugin.begin(self))]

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
        sections, limits = await self._sections(), self._services.settings.limits
        if self._session.ended:  # It died while the workspace was read.
            return
        text, files = brief.compose(sections, self._request.sender, self._request.text, self._session.brief_folder)
        try:
            self._session.release(text, files, limits.stall, limits.deadline)
        except OSError as error:
            self._unwritable = error
            self._session.interrupt()
        else:
            attempt = self.status.attempt
            log.info("Started attempt %d at %s %s", attempt, self.entry.source, self.entry.id, extra=self.log_fields)

    async def follow(self, sessions: Sessions) -> Ending:
        """Wait for the session's end, and complete the record."""
        while not self._session.ended:
            self.woke = time.monotonic()
            if self._services.queue.ledger.entry(self.entry.id).cancelling or self.woke >= self._stop_by:
                self._session.interrupt()
            else:
                await self._bell.wait(min(self._stop_by - self.woke, _WAKE_EVERY))
        self.approvals.close()
        ending = await sessions.finish(self._session)
        if self._unwritable and ending.cause is not Cause.FOLDER_DELETED:
            ending = Ending(Cause.DISK, f"{self._services.paths.runtime}: {self._unwritable.strerror}")
        self.record = self._completed_record(ending)
        self._services.events.publish(RunEnded(ending))
        for part in self._plugins:
            self.record = await part.finish(self.record)
        return ending

    def revised(self, reply: str) -> str:
        for part in self._plugins:
            reply = part.revise(reply)
        return reply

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
            started=self.record.started,
            attempt=self.entry.attempts + 1,
            hops=message.hops,
            tool=progress.tool,
            tool_calls=sum(progress.tools.values()),
        )

    def _on_event(self, event: Event) -> None:
        self._bell.ring()
        self.approvals.on_event(event)
        for part in self._plugins:
            part.on_event(event)

    async def _sections(self) -> list[Section]:
        settings = self._services.settings
        sections = [Section("Standing instruction", settings.claude.prompt)]
        for part in self._plugins:
            sections += await part.sections()
        if any(earlier.result != Cause.UNUSED for earlier in self.entry.runs):
            sections.append(brief.RETRIED)
        if self.entry.source == PEOPLE and settings.reply == "final":
            sections.append(brief.HOW_TO_ANSWER)
        return sections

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
        )
