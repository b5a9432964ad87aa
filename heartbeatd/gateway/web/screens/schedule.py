"""What an agent does unasked: its heartbeat, jobs, reminders and tasks."""

import heapq
from itertools import islice

from heartbeatd.base.errors import HeartbeatError, UsageError
from heartbeatd.client import checklist, history_search, schedule
from heartbeatd.client.agent import Client
from heartbeatd.client.api import Agent
from heartbeatd.client.history import Filter
from heartbeatd.gateway.web.bounds import excerpt, number_in, part_of
from heartbeatd.gateway.web.screen import Done, Page, Routes, Visit, path
from heartbeatd.mail.history import Record
from heartbeatd.plugins.schedule.schedule import BEAT
from heartbeatd.plugins.schedule.state import Progress, load_tasks, load_timetable

routes = Routes()

_SIZE = 10
_STRIP = 12


@routes.page("/agents/{agent}/schedule")
def overview(visit: Visit) -> Page:
    client = _agent(visit)
    jobs = part_of(schedule.jobs(client), number_in(visit, "jobs"), _SIZE)
    tasks = load_tasks(client.paths)
    in_order = sorted(schedule.in_order(tasks), key=lambda task: task.status != "blocked")
    recent = (_last(client, Filter(source=source)) for source in ("job", "task"))
    try:
        items, unreadable = checklist.items(client), ""
    except HeartbeatError as error:
        items, unreadable = "", str(error)
    return Page(
        "schedule.html",
        cycle=client.settings.heartbeat,
        notify=client.settings.notify,
        beat=load_timetable(client.paths).progress.get(BEAT, Progress()),
        beats=_last(client, Filter(source=BEAT)),
        checklist=excerpt(items.strip(), 1500),
        unreadable=unreadable,
        jobs=jobs,
        runs_of={job.name: _last(client, Filter(source="job", subject=job.name)) for job in jobs.items},
        tasks=part_of(in_order, number_in(visit, "tasks"), _SIZE),
        waits_for=tasks.waits_for,
        recent=list(islice(heapq.merge(*recent, key=lambda record: -record.closed), 5)),
        excerpt=excerpt,
    )


@routes.action("/agents/{agent}/schedule/beat")
def beat(visit: Visit) -> Done:
    _agent(visit).command("beat")
    return Done(schedule.obstacle(visit.client) or "The heartbeat is queued.")


@routes.action("/agents/{agent}/schedule/jobs/run")
def run_job(visit: Visit) -> Done:
    _agent(visit).command("run a job", job=visit.form.get("job", ""))
    return Done(schedule.obstacle(visit.client) or "The job is queued.")


@routes.action("/agents/{agent}/schedule/jobs/add")
def add_job(visit: Visit) -> Done:
    name, kind, when, words, notify = (
        visit.form.get(field, "").strip() for field in ("name", "kind", "when", "prompt", "notify")
    )
    if kind not in ("in", "at", "every", "cron") or not when:
        raise UsageError("cannot add the job: say when it is to run, like 20m or 17:30")
    if not words:
        raise UsageError("cannot add the job: its prompt is empty")
    prompt, text = ("", words) if "as_it_is" in visit.form else (words, "")
    return Done(schedule.add_job(_agent(visit), name, {kind: when}, prompt, text, notify or None)[1])


@routes.action("/agents/{agent}/schedule/jobs/remove")
def remove_job(visit: Visit) -> Done:
    return Done(_agent(visit).command("remove a job", job=visit.form.get("job", "")))


@routes.action("/agents/{agent}/schedule/tasks/add")
def add_task(visit: Visit) -> Done:
    id = Agent(visit.client.name).memory.add_task(visit.form.get("title", ""), visit.form.get("priority", "0"))
    return Done(f"Added the task {id}. Each heartbeat runs one task.")


@routes.action("/agents/{agent}/schedule/tasks/done")
def finish_task(visit: Visit) -> Done:
    return Done(f"Task {Agent(visit.client.name).memory.complete_task(visit.form.get('task', ''))} is done.")


@routes.action("/agents/{agent}/schedule/tasks/remove")
def remove_task(visit: Visit) -> Done:
    return Done(_agent(visit).command("remove a task", id=visit.form.get("task", "")))


@routes.action("/agents/{agent}/schedule/tasks/answer")
def answer_task(visit: Visit) -> Done:
    if not (answer := visit.form.get("answer", "")).strip():
        raise UsageError("cannot answer the task: the text is empty")
    id = Agent(visit.client.name).memory.answer_task(visit.form.get("task", ""), answer)
    return Done(f"Task {id} is pending again.")


@routes.page("/agents/{agent}/schedule/checklist")
def edit_checklist(visit: Visit) -> Page:
    return Page("checklist.html", edited=checklist.read(_agent(visit)), theirs=None)


@routes.action("/agents/{agent}/schedule/checklist")
def save_checklist(visit: Visit) -> Done | Page:
    edited = checklist.Checklist(visit.form.get("text", ""), visit.form.get("version", ""))
    try:
        checklist.save(_agent(visit), edited)
    except checklist.Conflict:
        theirs = checklist.read(_agent(visit))
        return Page("checklist.html", edited=edited._replace(version=theirs.version), theirs=theirs.text)
    return Done("Saved HEARTBEAT.md.", path("agents", visit.client.name, "schedule"))


def _agent(visit: Visit) -> Client:
    return visit.agent_for("a schedule")


def _last(client: Client, wanted: Filter) -> list[Record]:
    return list(islice(history_search.newest(client, wanted), _STRIP))
