"""Starts the beat and each job when it is due or asked for, one occasion at a time, and records what was missed."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from heartbeatd.base.digests import blake2b
from heartbeatd.base.text import clip, count
from heartbeatd.mail.ledger import Entry
from heartbeatd.mail.message import Message, new_id
from heartbeatd.plugins.schedule.alarm import Alarm
from heartbeatd.plugins.schedule.schedule import BEAT, MOST_COUNTED, Once, Schedule, next_slot, slots_until
from heartbeatd.plugins.schedule.state import Progress, ScheduleState
from heartbeatd.supervisor.services import Services

log = logging.getLogger(__name__)


class Occasion(NamedTuple):
    """One time that the beat or a job is due, or asked for."""

    key: str
    id: str
    at: float
    asked: bool  # By a person, rather than by the schedule.


class OccasionResult(NamedTuple):
    """How an occasion ended."""

    outcome: str
    text: str
    began: float
    ended: float
    gate_errors: str = ""


class Scheduler:
    """Keeps the timetable, and has `perform` called for each occasion."""

    def __init__(
        self,
        services: Services,
        state: ScheduleState,
        perform: Callable[[Occasion], Awaitable[OccasionResult]],
    ) -> None:
        self.alarm = Alarm()
        self._services = services
        self._state = state
        self._timetable = state.timetable
        self._perform = perform
        self._under_way: set[str] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                await self._services.retry_until_written(self.follow_settings)
                now, wake = time.time(), math.inf
                for key, progress in self._timetable.value.progress.items():
                    if key in self._under_way:
                        continue
                    if occasion := _occasion(key, progress, now):
                        self._under_way.add(key)
                        group.create_task(self._serve(occasion))
                    else:
                        wake = min(wake, progress.next or math.inf)
                await self.alarm.wait(wake)

    def follow_settings(self) -> None:
        self._drop_finished_jobs()
        settings = self._services.settings
        wanted, now = self._state.schedules(settings), time.time()
        with self._timetable.change() as timetable:
            timetable.progress |= {
                job.key: timetable.progress_of(job, settings) for job in self._state.added.value.jobs
            }
            timetable.progress = {key: timetable.progress.get(key, Progress()) for key in wanted}
            for removed in timetable.alerts.keys() - wanted.keys():
                del timetable.alerts[removed]
                timetable.forget(removed)
            for key, (text, schedule) in wanted.items():
                progress = timetable.progress[key]
                if progress.schedule != text:
                    progress.schedule, progress.salt, progress.through = text, new_id(), schedule.resume(None, now)
                    if isinstance(schedule, Once) and key != BEAT and schedule.moment <= progress.through:
                        progress.outcome, progress.text = "missed", "its time had long passed when it was added"
                _go_on(progress, schedule, schedule.resume(progress.through, now))

    def _drop_finished_jobs(self) -> None:
        """An added job goes before its progress does, or a crash in between would have it run again."""
        for job in self._state.added.value.jobs:
            progress = self._timetable.value.progress.get(job.key)
            if job.when.at and progress and progress.through >= job.when.at:
                with self._state.added.change() as added:
                    added.finish(job, time.time())

    async def _serve(self, occasion: Occasion) -> None:
        result = await self._perform(occasion)
        await self._services.retry_until_written(partial(self._settle, occasion, result))
        self._under_way.remove(occasion.key)
        self.alarm.ring()

    def _settle(self, occasion: Occasion, result: OccasionResult) -> None:
        """One run stands for every slot that came while it waited, so nothing piles up behind a block."""
        if not (wanted := self._state.schedules(self._services.settings).get(occasion.key)):
            return
        text, schedule = wanted
        with self._timetable.change() as timetable:
            progress = timetable.progress.setdefault(occasion.key, Progress())
            progress.before_skips = progress.finding if result.outcome == "skipped" else None
            progress.gate_errors = result.gate_errors
            progress.last, progress.outcome, progress.text = result.ended, result.outcome, clip(result.text, 4000)
            if progress.asked <= result.began and result.outcome != "skipped":
                progress.served = progress.asked
            elif occasion.asked:
                progress.served = occasion.at
            if progress.schedule == text:
                until = result.began if occasion.asked else max(result.ended, occasion.at)
                slots, through = slots_until(schedule, progress.through, until)
                _go_on(progress, schedule, through)
                if slots > 1:
                    progress.missed += slots - 1
                    self._record_missed(occasion, slots - 1)

    def _record_missed(self, occasion: Occasion, slots: int) -> None:
        queue, now, id = self._services.queue, time.time(), f"{occasion.id}-missed"
        source, name = BEAT if occasion.key == BEAT else "job", self._timetable.value.name_of(occasion.key)
        or_more = " or more" if slots + 1 == MOST_COUNTED else ""
        text = f"{name}: {count(slots, 'slot')}{or_more} missed"
        if not queue.has_seen(id, now) and all(record.id != id for record in queue.ledger.unrecorded):
            with queue.change() as ledger:
                why = "The daemon was down, or the run before had not ended."
                ledger.close(Entry(Message(id, text, now), source=source), now, "missed", why, [])
            log.info("%s", text)


def _occasion(key: str, progress: Progress, now: float) -> Occasion | None:
    asked = progress.asked > progress.served
    at = progress.asked if asked else progress.next
    if at is None or (at > now and not asked):
        return None
    return Occasion(key, blake2b(f"{progress.salt} {key} {at}".encode(), digest_size=6).hexdigest(), at, asked)


def _go_on(progress: Progress, schedule: Schedule, through: float) -> None:
    slot = next_slot(schedule, through)
    progress.through, progress.next = through, None if slot == math.inf else slot
