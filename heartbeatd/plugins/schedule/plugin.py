"""Plugs the cycle, jobs and tasks into a daemon."""

import asyncio
import time
from contextlib import suppress

from heartbeatd.base.text import clip
from heartbeatd.mail.control import Handler
from heartbeatd.mail.history import Record
from heartbeatd.mail.ledger import Entry
from heartbeatd.mail.message import SUMMARY, Message
from heartbeatd.plugins.schedule.commands import cycle_commands
from heartbeatd.plugins.schedule.dispatch import Dispatcher, entry_for
from heartbeatd.plugins.schedule.phases import Cycle
from heartbeatd.plugins.schedule.ping import Pinger
from heartbeatd.plugins.schedule.schedule import BEAT
from heartbeatd.plugins.schedule.scheduler import Occasion, Result, Scheduler
from heartbeatd.plugins.schedule.sources import Beats, Jobs, TaskRuns
from heartbeatd.plugins.schedule.state import State
from heartbeatd.plugins.schedule.verdict import ALERT, COULD_NOT_CHECK, OK
from heartbeatd.store.watch import Bell, on_clock_jump
from heartbeatd.supervisor.brief import Section
from heartbeatd.supervisor.plugin import Companion
from heartbeatd.supervisor.services import Context

_EVENTS = {OK: "ok", ALERT: "alert", COULD_NOT_CHECK: "failed"}


class Routine(Companion):
    def __init__(self, context: Context) -> None:
        self.state = state = State(context.queue)
        self._context = context
        self._beats = Beats(context, state)
        self._jobs = Jobs(context, state)
        self._pinger = Pinger(context)
        self._dispatcher = Dispatcher(context, state.timetable)
        self._cycle = Cycle(context, state, self._dispatcher, self._pinger)
        self._scheduler = Scheduler(context, state.timetable, self._perform)
        self._tasks_changed = Bell()
        context.sources |= {BEAT: self._beats, "job": self._jobs, "task": TaskRuns(context, state)}
        context.queue.on_closed.append(self._announce)
        state.timetable.on_change += [self.reconsider, context.changed]
        state.tasks.on_change += [self._tasks_changed.ring, context.changed]
        with suppress(OSError):  # So that the first status has the next beat. The loop tries again, and reports it.
            self._scheduler.follow_settings()

    def reconsider(self) -> None:
        """The settings, the clock or a request has changed what is due."""
        self._scheduler.alarm.ring()
        self._dispatcher.alarm.ring()

    def rules(self) -> list[str]:
        name = self._context.paths.name
        return [f"Bash(heartbeatctl task {verb} {name} *)" for verb in ("add", "list")]

    async def sections(self, entry: Entry, message: Message) -> list[Section]:
        name = self._context.paths.name
        hint = (
            f"To leave work for a later run: `heartbeatctl task add {name} 'TITLE'`, on one line. "
            "Keep the single quotes, and write an apostrophe inside them as `'\\''`. "
            f"To see what is waiting: `heartbeatctl task list {name}`"
        )
        return [Section("Tasks", hint)] if self._context.settings.heartbeat.every else []

    def commands(self) -> dict[str, Handler]:
        return cycle_commands(self.state, lambda: self._context.settings)

    async def run(self) -> None:
        on_clock_jump(self.reconsider)
        await self._context.patiently(self._beats.take_over_last_alert)
        async with asyncio.TaskGroup() as group:
            for loop in (self._scheduler.run(), self._pinger.run(), self._announce_tasks()):
                group.create_task(loop)

    async def _perform(self, occasion: Occasion) -> Result:
        if occasion.key == BEAT:
            return await self._cycle.run(occasion)
        if not (job := self._jobs.find(occasion.key.partition(":")[2])):
            return Result("skipped", "the job was removed", time.time(), time.time())
        entry = entry_for(occasion, "job", f"{job.name}: {job.prompt}", job.name, job.model)
        return await self._dispatcher.run(entry, job.gate)

    def _announce(self, record: Record) -> None:
        if record.source in (BEAT, "job") and record.outcome in _EVENTS:
            kind, more = ("heartbeat", {}) if record.source == BEAT else ("job", {"name": record.message.extra})
            context = {"id": record.id, "content": clip(record.reply, SUMMARY), **more}
            self._context.emit(f"{kind}:{_EVENTS[record.outcome]}", context)

    async def _announce_tasks(self) -> None:
        def announce() -> None:
            with self.state.tasks.change() as tasks:
                events, tasks.unannounced = tasks.unannounced, []
            for event in events:
                self._context.emit(*event)

        while True:
            await self._context.patiently(announce)
            await self._tasks_changed.wait()
