"""What `beat`, and the `job` and `task` verbs do. Each is safe to repeat after a crash."""

import time
from collections.abc import Callable

import msgspec

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.config.agent import Settings
from heartbeatd.mail.control import Handler
from heartbeatd.plugins.schedule.added import AddedJob, no_such_job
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
        if is_in_settings(job):
            return ask_for(key_of(job))
        if not (found := state.added.value.find(job)):
            names = [each.name for each in settings().jobs] + [each.name for each in state.added.value.jobs]
            raise HeartbeatError(f"{no_such_job('run', job, names)} A new job counts once the agent is reloaded")
        enter_in_timetable(found)
        return ask_for(found.key)

    def is_in_settings(name: str) -> bool:
        return any(each.name == name for each in settings().jobs)

    def enter_in_timetable(job: AddedJob) -> None:
        """There may be no daemon to do it."""
        with state.timetable.change() as timetable:
            timetable.progress[job.key] = timetable.progress_of(job, settings())

    def add_job(job: str) -> str:
        new = msgspec.json.decode(job, type=AddedJob)
        if is_in_settings(new.name):
            raise HeartbeatError(f"cannot add the job: the settings have one named {new.name}. Give another name")
        with state.added.change() as added:
            if not added.get(new.key):
                added.add(new)
        enter_in_timetable(new)
        return new.id

    def remove_job(job: str) -> str:
        found = state.added.value.find(job)
        if is_in_settings(job) and (not found or found.owner):
            raise HeartbeatError(f"cannot remove the job {job}: it is in the settings. Delete it there, and reload")
        if not found:
            raise HeartbeatError(no_such_job("remove", job, [each.name for each in state.added.value.jobs]))
        state.remove(found)
        return f"Removed {found.name}."

    def add_task(
        id: str, title: str, priority: str = "0", after: str = "", route: str = "", second_hand: str = ""
    ) -> str:
        with state.tasks.change() as tasks:
            tasks.add(id, title, int(priority), after.split(), time.time(), route, bool(second_hand))
        return id

    def finish_task(id: str) -> str:
        with state.tasks.change() as tasks:
            tasks.finish(task := tasks.find(id), "Marked as done.", time.time())
        return task.id

    def answer_task(id: str, text: str) -> str:
        with state.tasks.change() as tasks:
            tasks.answer(task := tasks.find(id), text, time.time())
        return task.id

    def remove_task(id: str) -> str:
        with state.tasks.change() as tasks:
            tasks.remove(task := tasks.find(id))
        return f"Removed the task {task.id}."

    return {
        "beat": lambda: ask_for(BEAT),
        "run a job": run_job,
        "add a job": add_job,
        "remove a job": remove_job,
        "add a task": add_task,
        "finish a task": finish_task,
        "answer a task": answer_task,
        "remove a task": remove_task,
    }
