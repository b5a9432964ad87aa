"""Plugs the beat, jobs and tasks into a daemon."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from heartbeatd.base.events import Event
from heartbeatd.base.text import clip
from heartbeatd.claude.launch import LaunchPlan
from heartbeatd.mail.control import Handler
from heartbeatd.mail.events import Closed
from heartbeatd.mail.history import Record
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.message import SUMMARY
from heartbeatd.mail.status import Status
from heartbeatd.plugins.schedule.added import AddedJob
from heartbeatd.plugins.schedule.check_result import ALERT, COULD_NOT_CHECK, OK
from heartbeatd.plugins.schedule.commands import schedule_commands
from heartbeatd.plugins.schedule.cycle import Cycle
from heartbeatd.plugins.schedule.dispatch import Dispatcher, entry_for
from heartbeatd.plugins.schedule.gate import Gates, RunGate
from heartbeatd.plugins.schedule.job_tools import JobTools
from heartbeatd.plugins.schedule.ping import Pinger
from heartbeatd.plugins.schedule.report_tool import REPORT
from heartbeatd.plugins.schedule.schedule import BEAT
from heartbeatd.plugins.schedule.scheduler import Occasion, OccasionResult, Scheduler
from heartbeatd.plugins.schedule.sources import Beats, Jobs, TaskRuns
from heartbeatd.plugins.schedule.state import ScheduleState
from heartbeatd.plugins.schedule.tasks import Tasks
from heartbeatd.store.watch import Bell, on_clock_jump
from heartbeatd.supervisor.brief import Section
from heartbeatd.supervisor.events import Announced, SettingsChanged, StateLost
from heartbeatd.supervisor.plugin import Plugin, RunPlugin, Source
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.state_file import Saved
from heartbeatd.supervisor.tools import Tool

_EVENTS = {OK: "ok", ALERT: "alert", COULD_NOT_CHECK: "failed"}


class SchedulePlugin(Plugin):
    """Queues the beat, jobs and tasks when they are due, and says what their runs mean."""

    def __init__(self, services: Services, maintain_memory: Callable[[], Awaitable[None]], run_gate: RunGate) -> None:
        super().__init__(services)
        self.state = state = ScheduleState(services.queue)
        self._beats = Beats(services, state)
        self._jobs = Jobs(services, state)
        self._job_tools = JobTools(services, state)
        self._pinger = Pinger(services)
        self._dispatcher = Dispatcher(services, state.timetable, self.sources(), Gates(services, run_gate))
        self._maintain_memory = maintain_memory
        self._scheduler = Scheduler(services, state, self._perform)
        self._tasks_changed = Bell()
        services.events.subscribe(Event, self._on_event)
        with suppress(OSError):  # So that the first status has the next beat. The loop tries again, and reports it.
            self._scheduler.follow_settings()

    def reconsider(self) -> None:
        """The settings, the clock or a request has changed what is due."""
        self._scheduler.alarm.ring()
        self._dispatcher.alarm.ring()

    def prepare(self, entry: Entry | None, plan: LaunchPlan) -> LaunchPlan:
        if self.services.settings.sandbox.enabled:
            return plan
        name = self.services.paths.name
        return plan.allowing(*(f"Bash(heartbeatctl task {verb} {name} *)" for verb in ("add", "list")))

    def tools(self, entry: Entry | None) -> Sequence[Tool[Any]]:
        """Only a person can have something scheduled, so that work never breeds work."""
        if entry is None or (entry.source == PEOPLE and entry.message.is_a_persons):
            return self._job_tools.all
        return [REPORT] if entry.source in self.sources() else []

    def begin(self, run: Run) -> RunPlugin | None:
        return _Hints(self.services, run, self._job_tools)

    def sources(self) -> Mapping[str, Source]:
        return {BEAT: self._beats, "job": self._jobs, "task": TaskRuns(self.services, self.state)}

    def describe(self, status: Status) -> None:
        self.state.timetable.value.describe(status)
        status.questions = self.state.tasks.value.questions()

    def commands(self) -> dict[str, Handler]:
        return schedule_commands(self.state, lambda: self.services.settings)

    async def run(self) -> None:
        on_clock_jump(self.reconsider)
        await self.services.retry_until_written(self._beats.take_over_last_alert)
        async with asyncio.TaskGroup() as group:
            for loop in (self._scheduler.run(), self._pinger.run(), self._announce_tasks()):
                group.create_task(loop)

    async def _perform(self, occasion: Occasion) -> OccasionResult:
        if occasion.key == BEAT:
            cycle = Cycle(self.services, self.state, self._dispatcher, self._pinger)
            return await cycle.run(occasion, self._maintain_memory)
        if not (job := self._jobs.find(occasion.key, occasion.key.removeprefix("job:"))):
            return OccasionResult("skipped", "the job was removed", time.time(), time.time())
        if isinstance(job, AddedJob):
            entry = entry_for(occasion, "job", f"{job.name}: {job.words}", job.name)
            entry.chat, entry.asked_in = job.chat, job.thread
            return await self._dispatcher.run(entry, due=occasion.at)
        entry = entry_for(occasion, "job", f"{job.name}: {job.prompt}", job.name, job.model)
        return await self._dispatcher.run(entry, job.gate)

    def _on_event(self, event: Event) -> None:
        match event:
            case Closed(record):
                self._announce(record)
            case Saved(kind) if kind is Tasks:
                self._tasks_changed.ring()
            case Saved() | SettingsChanged():
                self.reconsider()
            case StateLost():
                self.state.store_again()

    def _announce(self, record: Record) -> None:
        if record.source in (BEAT, "job") and record.outcome in _EVENTS:
            kind = "heartbeat" if record.source == BEAT else "job"
            more = {} if record.source == BEAT else {"name": record.subject or record.message.extra}
            context = {"id": record.id, "content": clip(record.reply, SUMMARY), **more}
            self.services.events.publish(Announced(f"{kind}:{_EVENTS[record.outcome]}", context))

    async def _announce_tasks(self) -> None:
        def announce() -> None:
            with self.state.tasks.change() as tasks:
                events, tasks.unannounced = tasks.unannounced, []
            for event in events:
                self.services.events.publish(Announced(*event))

        while True:
            await self.services.retry_until_written(announce)
            await self._tasks_changed.wait()


class _Hints(RunPlugin):
    """Tells a run how to leave work for a later one, and what its earlier attempts have scheduled."""

    def __init__(self, services: Services, run: Run, job_tools: JobTools) -> None:
        self._name = services.paths.name
        # Tasks are added by a command, which does not work in a sandbox.
        self._can_add_tasks = bool(services.settings.heartbeat.every) and not services.settings.sandbox.enabled
        self._can_schedule = run.has_tool("schedule")
        self._made_earlier = job_tools.made_earlier(run) if self._can_schedule else ""

    async def sections(self) -> list[Section]:
        made = Section("Scheduled for this request already", self._made_earlier)
        return [Section("Tasks", self._about_tasks(), holds=True), made] if self._can_add_tasks else [made]

    def _about_tasks(self) -> str:
        hint = (
            f"To leave work for a later run: `heartbeatctl task add {self._name} 'TITLE'`, on one line. "
            "Keep the single quotes, and write an apostrophe inside them as `'\\''`. "
            f"To see what is waiting: `heartbeatctl task list {self._name}`"
        )
        return (
            f"{hint}. A task has no set time: for that, or a reminder, use `schedule`." if self._can_schedule else hint
        )
