"""An agent's jobs and tasks: listing them, and adding a job."""

import math
import time
from typing import NamedTuple

from heartbeatd.base.errors import UsageError
from heartbeatd.base.routes import Route
from heartbeatd.base.text import mend
from heartbeatd.client.agent import Client
from heartbeatd.mail.message import new_id
from heartbeatd.plugins.schedule import when
from heartbeatd.plugins.schedule.added import AddedJob
from heartbeatd.plugins.schedule.schedule import key_of, next_slot, schedules
from heartbeatd.plugins.schedule.state import Progress, load_added, load_timetable
from heartbeatd.plugins.schedule.tasks import Task, Tasks
from heartbeatd.store import records


class Listed(NamedTuple):
    """A job of the settings, or one that was added, which has an `id`."""

    name: str
    schedule: str
    reading: str
    next: float | None  # One in the past waits to be caught up on.
    progress: Progress
    route: str
    prompt: str
    text: str = ""
    id: str = ""
    owner: str = ""
    is_once: bool = False


def jobs(client: Client) -> list[Listed]:
    settings, timetable, found = client.settings, load_timetable(client.paths), []
    wanted = schedules(settings)
    for job in settings.jobs:
        text, schedule = wanted[key_of(job.name)]
        progress = timetable.progress.get(key_of(job.name), Progress())
        through = schedule.resume(progress.through if progress.schedule == text else None, time.time())
        due = next_slot(schedule, through)
        found.append(
            Listed(
                name=job.name,
                schedule=job.when,
                reading=(job.cron and job.cron.reading) or "",
                next=due if due < math.inf else None,
                progress=progress,
                route=str(job.notify or settings.notify or ""),
                prompt=job.prompt,
                is_once=bool(job.at),
            )
        )
    for added in load_added(client.paths).jobs:
        progress = timetable.progress_of(added, settings)
        found.append(
            Listed(
                name=added.name,
                schedule=f"at {local_time(client, added.when.at)}" if added.when.at else added.when.asked,
                reading=added.when.remark,
                next=progress.next,
                progress=progress,
                route=str(added.destination(settings)),
                prompt=added.prompt,
                text=added.text,
                id=added.id,
                owner=added.owner,
                is_once=bool(added.when.at),
            )
        )
    return found


def add_job(
    client: Client, name: str, times: dict[str, str], prompt: str, text: str, notify: str | None
) -> tuple[AddedJob, str]:
    """`times` has one of `in`, `at`, `every` and `cron`. Returns the job, and words on when it runs."""
    settings, now = client.settings, time.time()
    try:
        route = "" if notify is None else str(Route.parse(mend(notify)))
    except ValueError as error:
        raise UsageError(f"cannot add the job: {error}") from None
    job = AddedJob(new_id(), name, when.parse(times, settings, now), now, mend(prompt), mend(text), route=route)
    job.check(settings)
    client.command("add a job", job=records.encoder.encode(job).decode())
    timing, where = job.timing(job.first_run(settings), settings, now), job.destination(settings) or "the outbox only"
    return job, ". ".join(filter(None, (f"Added {job.name}: {timing}", job.when.remark, f"It goes to {where}.")))


def in_order(tasks: Tasks) -> list[Task]:
    """The open ones first, by priority."""
    return sorted(tasks.tasks, key=lambda task: (task.has_ended, -task.priority))


def obstacle(client: Client) -> str:
    """Why a beat or job that was asked for does not run yet, or ""."""
    status = client.status()
    if status.state not in ("stopped", "paused", "blocked"):
        return ""
    return " ".join(filter(None, (f"{client.name} is {status.state}, so the run waits.", status.reason)))


def local_time(client: Client, moment: float | None) -> str | None:
    """In the agent's zone."""
    return client.settings.local(moment).isoformat(timespec="seconds") if moment and moment < math.inf else None
