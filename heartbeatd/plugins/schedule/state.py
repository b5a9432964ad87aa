"""What the schedule stores: how far each schedule has got, the alerts that were sent, added jobs, and the tasks.

Invariant: a schedule moves past a slot only after that slot's run has closed. The run's id follows from the slot, so
after a crash the same slot leads to the same run, which is then found rather than repeated.
"""

import math
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import one_line
from heartbeatd.config.agent import Settings
from heartbeatd.mail.status import Status
from heartbeatd.plugins.schedule.added import AddedJob, AddedJobs
from heartbeatd.plugins.schedule.alerts import Alerts
from heartbeatd.plugins.schedule.schedule import BEAT, Schedule, schedules
from heartbeatd.plugins.schedule.tasks import Tasks
from heartbeatd.store import records
from heartbeatd.supervisor.state_file import StateFile

if TYPE_CHECKING:
    from heartbeatd.mail.queue import Queue


class Finding(msgspec.Struct, frozen=True):
    """What a run came to."""

    at: float
    outcome: str
    text: str


class Progress(msgspec.Struct):
    """Of the beat, or of one job."""

    name: str = ""  # Of an added job, whose key has its id.
    schedule: str = ""
    salt: str = ""  # Keeps the ids of its runs from being guessed, and used up, by a sender.
    through: float = 0
    next: float | None = None
    asked: float = 0  # When a person last asked for a run.
    served: float = 0  # The last such request that has had its run.
    last: float | None = None
    outcome: str = ""
    text: str = ""
    missed: int = 0
    gate_errors: str = ""
    before_skips: Finding | None = None  # Kept while the outcome is "skipped".

    @property
    def finding(self) -> Finding | None:
        """Of the last occasion that was not skipped."""
        if self.last is None or self.outcome in ("skipped", "missed"):
            return self.before_skips
        return Finding(self.last, self.outcome, self.text)


class Timetable(Alerts):
    """How far each schedule has got, by key, with the alerts."""

    progress: dict[str, Progress] = {}
    phases: dict[str, str] = {}  # How each phase of the last cycle went.
    last_alert: str = ""  # Only in a file from before `alerts`, until the daemon has started.

    def describe(self, status: Status) -> None:
        beat = self.progress.get(BEAT, Progress())
        status.last_beat, status.next_beat = beat.last, None if status.state == "stopped" else beat.next
        status.beat_result = ": ".join(filter(None, (beat.outcome, one_line(beat.text)))) or None
        coming = [(each.next, self.name_of(key)) for key, each in self.progress.items() if each.next and key != BEAT]
        status.jobs = len(coming)
        status.next_job, status.next_job_name = min(coming) if coming else (None, None)

    def name_of(self, key: str) -> str:
        return self.progress.get(key, Progress()).name or key.removeprefix("job:")

    def progress_of(self, job: AddedJob, settings: Settings) -> Progress:
        """An added job counts from when it was made, however much later a daemon first sees it."""
        if (known := self.progress.get(job.key)) and known.schedule:
            return known
        first = job.first_run(settings)
        due = None if first == math.inf else first
        return Progress(job.name, job.when.asked, salt=job.id, through=job.created, next=due)


def listing(jobs: Iterable[AddedJob], timetable: Timetable, settings: Settings) -> str:
    """A chat's jobs in words, the next first."""
    coming = [(timetable.progress_of(job, settings).next or math.inf, job) for job in jobs]
    lines = [
        f"{job.name}: {job.timing(due, settings, time.time())}: {one_line(job.words)}"
        for due, job in sorted(coming, key=lambda each: each[0])
    ]
    return "\n".join(lines) or "Nothing is scheduled for this chat."


def load_added(paths: AgentPaths) -> AddedJobs:
    return records.load(paths.jobs, AddedJobs) or AddedJobs()


def load_timetable(paths: AgentPaths) -> Timetable:
    return records.load(paths.timetable, Timetable) or Timetable()


def load_tasks(paths: AgentPaths) -> Tasks:
    return records.load(paths.tasks, Tasks) or Tasks()


class ScheduleState:
    """The timetable, the added jobs and the tasks, for whoever holds the agent's lock."""

    def __init__(self, queue: "Queue") -> None:
        self.timetable = StateFile(queue.paths.timetable, Timetable, queue)
        self.tasks = StateFile(queue.paths.tasks, Tasks, queue)
        self.added = StateFile(queue.paths.jobs, AddedJobs, queue)
        self._paths = queue.paths

    def schedules(self, settings: Settings) -> dict[str, tuple[str, Schedule]]:
        """Those of the settings, and those of the added jobs."""
        zone = settings.zone
        return schedules(settings) | {
            job.key: (job.when.asked, job.when.schedule(zone)) for job in self.added.value.jobs
        }

    def remove(self, job: AddedJob) -> None:
        with self.added.change() as added:
            added.remove(job)
        with self.timetable.change() as timetable:
            timetable.progress.pop(job.key, None)

    def store_again(self) -> None:
        records.save(self._paths.jobs, self.added.value)
        records.save(self._paths.timetable, self.timetable.value)
        records.save(self._paths.tasks, self.tasks.value)
