"""The tools `schedule`, `jobs` and `unschedule`."""

import time
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import count, mend, one_line, span
from heartbeatd.mail.history import REMEMBER_IDS
from heartbeatd.mail.message import Message, new_id
from heartbeatd.plugins.schedule import repeats, when
from heartbeatd.plugins.schedule.added import AddedJob, Receipt, owners_for
from heartbeatd.plugins.schedule.state import ScheduleState, listing
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.tools import Arguments, Tool

_RECEIPTS_KEPT = 200


class _Schedule(Arguments, frozen=True):
    """What `schedule` takes."""

    text: Annotated[str, Meta(description="Sent as it is")] = ""
    prompt: Annotated[str, Meta(description="Work for a run that will not see this conversation")] = ""
    delay: Annotated[str, Meta(description="20m, 1h30m, 2d")] = msgspec.field(default="", name="in")
    at: Annotated[str, Meta(description="Local: 17:30 or 2027-01-04T09:00")] = ""
    every: Annotated[str, Meta(description="2h")] = ""
    cron: Annotated[str, Meta(description="Local: 30 8 * * mon-fri")] = ""
    name: str = ""


class _Unschedule(Arguments, frozen=True):
    """What `unschedule` takes."""

    name: str


class JobTools:
    """Each acts for the chat of the message that the run answers."""

    def __init__(self, services: Services, state: ScheduleState) -> None:
        self._services = services
        self._state = state
        use = (
            "Set a reminder (text) or later or recurring work (prompt) for this chat. Give one of in, at, every, cron."
        )
        self.all: list[Tool[Any]] = [
            Tool("schedule", use, _Schedule, self._schedule),
            Tool("jobs", "List what is scheduled for this chat.", Arguments, self._list),
            Tool("unschedule", "Cancel one of this chat's jobs.", _Unschedule, self._unschedule),
        ]

    def made_earlier(self, run: Run) -> str:
        """For the brief of a run that is tried again."""
        same_request = self._services.queue.history.ids_of(run.message)
        jobs = {receipt.job.id: receipt.job for receipt in self._receipts(run, same_request)}
        return "\n".join(f"- {job.name} ({job.when.asked}): {one_line(job.words)}" for job in jobs.values())

    async def _schedule(self, run: Run, given: _Schedule) -> str:
        job, same_request = self._job_for(run.message, given), self._services.queue.history.ids_of(run.message)
        earlier = repeats.repeated(job, run.id, same_request, self._receipts(run, same_request))
        if not earlier:
            job.check(self._services.settings)
            self._check_limits(job)
        with self._state.added.change() as added:
            if not earlier:
                added.add(job)
            added.receipts = [*added.receipts, Receipt(run.message.id, run.id, earlier or job)][-_RECEIPTS_KEPT:]
        return self._made_already(earlier) if earlier else self._confirmation(job)

    async def _list(self, run: Run, given: Arguments) -> str:
        jobs = self._state.added.value.owned_by(owners_for(run.message))
        return listing(jobs, self._state.timetable.value, self._services.settings)

    async def _unschedule(self, run: Run, given: _Unschedule) -> str:
        own = self._state.added.value.owned_by(owners_for(run.message))
        if not (job := next((job for job in own if job.name == given.name.strip()), None)):
            names = ", ".join(job.name for job in own) or "none"
            raise HeartbeatError(f"This chat has no job named {one_line(given.name, 80)}. It has: {names}")
        self._state.remove(job)
        return f"Removed {job.name}."

    def _job_for(self, message: Message, given: _Schedule) -> AddedJob:
        """Nobody may be watching the place that a sender with no chat wrote from, so `notify` comes before it."""
        now, id = time.time(), new_id()
        times = {"in": given.delay, "at": given.at, "every": given.every, "cron": given.cron}
        has_a_chat = bool(message.channel_id) and message.own_channel != "http"
        return AddedJob(
            id=id,
            name=given.name.strip() or f"job-{id[:6]}",
            when=when.parse(times, self._services.settings, now),
            created=now,
            prompt=mend(given.prompt).strip(),
            text=mend(given.text) if given.text.strip() else "",
            owner=owners_for(message)[0],
            route=str(message.route) if has_a_chat else "",
            last_resort=str(message.route),
            thread=message.thread,
        )

    def _check_limits(self, job: AddedJob) -> None:
        limits = self._services.settings.tools
        if (gap := job.when.shortest_gap(job.created)) < limits.min_every:
            raise HeartbeatError(
                f"cannot add the job: its runs would be {span(gap)} apart, and [tools] min_every is "
                f"{span(limits.min_every)}. Have it run less often"
            )
        if sum(1 for other in self._state.added.value.jobs if other.owner) >= limits.max_jobs:
            raise HeartbeatError(
                f"cannot add the job: [tools] max_jobs allows {count(limits.max_jobs, 'job')} in all chats together. "
                "See `jobs`, and ask which to unschedule"
            )

    def _confirmation(self, job: AddedJob) -> str:
        settings = self._services.settings
        if job.route:
            where = "It goes to this chat"
        elif settings.notify:
            where = f"It goes to {settings.notify}"
        else:
            where = "There is no chat to send it to: it goes to the outbox, and shows in an open `heartbeatctl chat`"
        timing = job.timing(job.first_run(settings), settings, job.created)
        return ". ".join(filter(None, (f"Scheduled {job.name}: {timing}", job.when.remark, where))) + "."

    def _made_already(self, job: AddedJob) -> str:
        if self._state.added.value.get(job.key):
            state = listing([job], self._state.timetable.value, self._services.settings)
        else:
            state = f"{job.name} has run, on {when.in_words(job.when.at, self._services.settings)}: {job.words}"
        return f"Scheduled already for this request, so nothing was added.\n{state}\nIf you mean another, call again."

    def _receipts(self, run: Run, same_request: list[str]) -> list[Receipt]:
        """A sender may use an id again once it is forgotten."""
        ids, owners = {run.entry.id, *run.record.messages, *same_request}, owners_for(run.message)
        since = 0 if run.message.retry_of else run.entry.message.received - REMEMBER_IDS / 2
        receipts = (each for each in self._state.added.value.receipts if each.message in ids)
        return [each for each in receipts if each.job.owner in owners and each.job.created > since]
