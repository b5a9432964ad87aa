"""What `beat`, `job run` and the `task` verbs do. Each is safe to repeat after a crash."""

import time
from collections.abc import Callable

from heartbeatd.base.errors import HeartbeatError, suggest
from heartbeatd.config.agent import Settings
from heartbeatd.mail.control import Handler
from heartbeatd.plugins.schedule.schedule import BEAT, key_of
from heartbeatd.plugins.schedule.state import Progress, ScheduleState


def schedule_commands(state: ScheduleState, settings: Callable[[], Settings]) -> dict[str, Handler]:
    def ask_for(key: str) -> str:
        """Returns what the schedule's `served` will reach."""
        with state.timetable.change() as timetable:
            progress = timetable.progress.setdefault(key, Progress())
            progress.asked = max(time.time(), progress.asked + 0.001)
        return repr(progress.asked)

    def run_job(job: str) -> str:
        if job not in (names := [each.name for each in settings().jobs]):
            raise HeartbeatError(
                f"cannot run the job {job}: the agent has none of that name.{suggest(job, names)} "
                "A new job counts once the agent is reloaded"
            )
        return ask_for(key_of(job))

    def add_task(id: str, title: str, priority: str = "0", after: str = "", route: str = "") -> str:
        with state.tasks.change() as tasks:
            tasks.add(id, title, int(priority), after.split(), time.time(), route)
        return id

    def finish_task(id: str) -> str:
        with state.tasks.change() as tasks:
            tasks.finish(task := tasks.find(id), "Marked as done.", time.time())
        return task.id

    def answer_task(id: str, text: str) -> str:
        with state.tasks.change() as tasks:
            tasks.answer(task := tasks.find(id), text, time.time())
        return task.id

    return {
        "beat": lambda: ask_for(BEAT),
        "run a job": run_job,
        "add a task": add_task,
        "finish a task": finish_task,
        "answer a task": answer_task,
    }
