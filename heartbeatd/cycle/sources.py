"""What a beat, a job and a task ask of the model, and what becomes of the reply."""

import time
from abc import ABC, abstractmethod

from heartbeatd.config.cycle import Job
from heartbeatd.cycle import checklist, tasks, verdict
from heartbeatd.cycle.dispatch import ASKED
from heartbeatd.cycle.state import State
from heartbeatd.cycle.tasks import Task
from heartbeatd.cycle.verdict import ALERT, COULD_NOT_CHECK, OK, Verdict
from heartbeatd.errors import HeartbeatError
from heartbeatd.mail import outbox
from heartbeatd.mail.history import Run
from heartbeatd.mail.ledger import Entry
from heartbeatd.supervisor.context import Context
from heartbeatd.supervisor.seams import Conclusion
from heartbeatd.text import clip, one_line, quoted

SUPPRESSED = "suppressed"
_TASKS_SHOWN = 20


class _Source:
    def __init__(self, context: Context, state: State) -> None:
        self._context = context
        self._state = state

    def _outside_hours(self, entry: Entry) -> Conclusion | None:
        hours = self._context.settings.heartbeat.active_hours
        if entry.message.author == ASKED or hours.cover(self._context.settings.local(time.time())):
            return None
        return Conclusion("skipped", f"outside the active hours, {hours}")


class _Checks(_Source, ABC):
    """Runs that stay silent when all is well."""

    def conclude(self, entry: Entry, reply: str, run: Run) -> Conclusion:
        return self._conclude(entry, verdict.judge(reply, run.denied))

    def give_up(self, entry: Entry, why: str) -> Conclusion:
        return self._conclude(entry, Verdict(COULD_NOT_CHECK, why=why))

    @abstractmethod
    def _conclude(self, entry: Entry, found: Verdict) -> Conclusion: ...

    def _tell(self, entry: Entry, found: Verdict, text: str, route: str | None, once: bool) -> Conclusion:
        """The model's words are an alert. Ours alone are a notice."""
        if found.outcome == OK:
            return Conclusion(OK, "HEARTBEAT_OK")
        if once:
            settings, now = self._context.settings, time.time()
            with self._state.timetable.change() as timetable:
                gist = f"{entry.key} {found.why.partition(':')[0]} {found.said}"  # A cause's details vary.
                if not verdict.is_news(timetable.sent, gist, entry.id, now, settings.heartbeat.repeat_after):
                    return Conclusion(SUPPRESSED if found.outcome == ALERT else found.outcome, text)
                if entry.source == "beat" and found.said:
                    timetable.last_alert = clip(found.said, 2000)
        return Conclusion(found.outcome, text, [outbox.announce(route, "alert" if found.said else "notice", text)])


class Beats(_Checks):
    _checklist = _soul = ""

    def skip(self, entry: Entry) -> Conclusion | None:
        if conclusion := self._outside_hours(entry):
            return conclusion
        try:
            self._checklist = checklist.read(self._context.workspace)
            is_given = any(companion.gives_soul() for companion in self._context.companions)
            self._soul = "" if is_given else checklist.soul(self._context.workspace)
        except HeartbeatError as error:
            return self.give_up(entry, str(error))
        return None if self._checklist else Conclusion("skipped", checklist.EMPTY)

    def request(self, entry: Entry) -> str:
        pending = [one_line(task.title) for task in self._state.tasks.value.pending()[:_TASKS_SHOWN]]
        local, last_alert = self._context.settings.local(time.time()), self._state.timetable.value.last_alert
        return checklist.request(self._checklist, local, pending, last_alert, entry.message.outside, self._soul)

    def _conclude(self, entry: Entry, found: Verdict) -> Conclusion:
        return self._tell(entry, found, found.text, self._context.settings.notify, once=True)


class Jobs(_Checks):
    def find(self, name: str) -> Job | None:
        return next((job for job in self._context.settings.jobs if job.name == name), None)

    def skip(self, entry: Entry) -> Conclusion | None:
        return None if self.find(entry.message.extra) else Conclusion("skipped", "the job was removed")

    def request(self, entry: Entry) -> str:
        name, local = entry.message.extra, self._context.settings.local(time.time())
        prompt = job.prompt if (job := self.find(name)) else entry.message.content
        parts = [
            f"This is the scheduled job {name!r}. The local time is {checklist.local_time(local)}.",
            quoted("job", prompt),
            checklist.gate_output(entry.message.outside),
            "Your final message is sent to me. If there is nothing to tell, answer with HEARTBEAT_OK alone.",
        ]
        return "\n\n".join(filter(None, parts))

    def _conclude(self, entry: Entry, found: Verdict) -> Conclusion:
        """A reminder reads the same every time, so only a job's failures are kept from repeating."""
        job = self.find(name := entry.message.extra)
        text = f"Job {name}: {found.text}" if found.why else found.text
        return self._tell(entry, found, text, (job and job.notify) or self._context.settings.notify, not found.said)


class TaskRuns(_Source):
    def skip(self, entry: Entry) -> Conclusion | None:
        task = self._state.tasks.value.get(entry.message.extra)
        if task and task.last_run == entry.id:  # A crash came between storing its outcome and closing its run.
            return self._news(task)
        if not task or task.status != "pending":
            return Conclusion("skipped", "the task is no longer pending")
        return self._outside_hours(entry)

    def request(self, entry: Entry) -> str:
        return tasks.request(self._state.tasks.value.get(entry.message.extra) or Task("", entry.message.content))

    def conclude(self, entry: Entry, reply: str, run: Run) -> Conclusion:
        return self._conclude(entry, reply, self._context.settings.limits.attempts)

    def give_up(self, entry: Entry, why: str) -> Conclusion:
        return self._conclude(entry, f"TASK_FAILED: {one_line(why, 500)}", attempts=0)

    def _conclude(self, entry: Entry, reply: str, attempts: int) -> Conclusion:
        with self._state.tasks.change() as known:
            if task := known.get(entry.message.extra):
                known.conclude(task, entry.id, reply, attempts, time.time())
        return self._news(task) if task else Conclusion("not_done", reply)

    def _news(self, task: Task) -> Conclusion:
        if task.status == "pending":
            return Conclusion("not_done", task.result)
        text, route = tasks.news(task, self._context.paths.name), self._context.settings.notify
        line = outbox.announce(route, "notice" if task.status == "done" else "alert", text)
        return Conclusion(task.status, task.result, [line])
