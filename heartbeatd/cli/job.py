"""`heartbeatctl job`: adding, listing and removing jobs, and running one at once."""

import math
import os
import time
from argparse import ArgumentParser, Namespace
from typing import Any

from heartbeatd.base.errors import HeartbeatError, UsageError
from heartbeatd.base.routes import Route
from heartbeatd.base.text import mend, one_line
from heartbeatd.cli import beat, common
from heartbeatd.client.agent import Client
from heartbeatd.mail.message import new_id
from heartbeatd.plugins.schedule import when
from heartbeatd.plugins.schedule.added import AddedJob
from heartbeatd.plugins.schedule.schedule import key_of, next_slot, schedules
from heartbeatd.plugins.schedule.state import Progress, load_added, load_timetable
from heartbeatd.store import records


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "Jobs are [[jobs]] in the agent's settings, or are added here or by the agent."
    actions = common.add_actions(
        parser,
        list="show the jobs and their next runs",
        run="run a job now",
        add="add a reminder or a job",
        remove="remove a job that was added",
    )
    for action in ("run", "add", "remove"):
        actions[action].add_argument("job", metavar="JOB", help="the job's name")
    what = actions["add"].add_mutually_exclusive_group(required=True)
    what.add_argument("--prompt", metavar="P", default="", help="what the agent is to do")
    what.add_argument("--text", metavar="T", default="", help="what to send as it is, with no model")
    times = actions["add"].add_mutually_exclusive_group(required=True)
    times.add_argument("--in", metavar="D", default="", help="once, after this long, like 20m")
    times.add_argument("--at", metavar="T", default="", help="once, like 17:30 or 2027-01-04T09:00")
    times.add_argument("--every", metavar="D", default="", help="again and again, like 2h")
    times.add_argument("--cron", metavar="C", default="", help="by a cron schedule, like '30 8 * * mon-fri'")
    actions["add"].add_argument("--notify", metavar="ROUTE", help="where its output goes; default: the agent's notify")
    for action in ("list", "add"):
        common.add_json(actions[action])
    beat.add_wait(actions["run"])


def run(arguments: Namespace) -> int:
    client = Client.existing(arguments.name)
    if arguments.action == "run":
        is_in_settings = any(job.name == arguments.job for job in client.settings.jobs)
        added = None if is_in_settings else load_added(client.paths).find(arguments.job)
        asked = float(client.command("run a job", job=arguments.job))
        return beat.follow(client, added.key if added else key_of(arguments.job), asked, arguments)
    if arguments.action == "list":
        _list(client, arguments.json)
    elif os.environ.get("HEARTBEAT_AGENT") and os.environ.get("CLAUDECODE"):  # The tools' limits would not hold.
        raise HeartbeatError(
            f"cannot {arguments.action} a job from inside an agent's run. Use the tools schedule and unschedule, "
            "which a person's message has if [tools] enabled is true"
        )
    elif arguments.action == "add":
        _add(client, arguments)
    else:
        common.say(client.command("remove a job", job=arguments.job))
    return 0


def _add(client: Client, arguments: Namespace) -> None:
    settings, now = client.settings, time.time()
    try:
        route = "" if arguments.notify is None else str(Route.parse(mend(arguments.notify)))
    except ValueError as error:
        raise UsageError(f"cannot add the job: {error}") from None
    times = when.parse({kind: getattr(arguments, kind) for kind in ("in", "at", "every", "cron")}, settings, now)
    job = AddedJob(new_id(), arguments.job, times, now, mend(arguments.prompt), mend(arguments.text), route=route)
    job.check(settings)
    client.command("add a job", job=records.encoder.encode(job).decode())
    first, where = job.first_run(settings), job.destination(settings) or "the outbox only"
    sentences = f"Added {job.name}: {job.timing(first, settings, now)}", times.remark, f"It goes to {where}."
    shown = {"id": job.id, "name": job.name, "next": settings.local(first).isoformat(timespec="seconds")}
    common.print_result(arguments.json, shown, ". ".join(filter(None, sentences)))
    if client.status().state == "stopped":
        common.warn(f"{client.name} is stopped, so the job waits until it is started.")


def _list(client: Client, as_json: bool) -> None:
    jobs = _jobs(client)
    if as_json:
        common.print_json(jobs)
    elif jobs:
        rows = [
            (job["name"], job["schedule"], (job["next"] or "-")[:16].replace("T", " "), job["outcome"] or "-")
            for job in jobs
        ]
        common.print_table(("JOB", "SCHEDULE", "NEXT", "OUTCOME"), rows)
        for job in jobs:
            if job["owner"]:
                common.say(f"{job['name']}: asked for by {job['owner']}; its id is {job['id']}")
            if job["reading"]:
                common.say(f"{job['name']}: {job['reading']}")
            if job["gate_errors"]:
                common.say(f"{job['name']}: its gate wrote to stderr: {one_line(job['gate_errors'], 500)}")
    else:
        common.say(f"There are no jobs. Use `heartbeatctl job add`, or add [[jobs]] to {client.paths.settings}.")


def _jobs(client: Client) -> list[dict[str, Any]]:
    """Times are in the agent's zone. A next run in the past is one that waits to be caught up on."""

    def local(moment: float | None) -> str | None:
        return settings.local(moment).isoformat(timespec="seconds") if moment and moment < math.inf else None

    def past(progress: Progress) -> dict[str, Any]:
        return {
            "last": local(progress.last),
            "outcome": progress.outcome or None,
            "missed": progress.missed,
            "gate_errors": progress.gate_errors or None,
        }

    settings, timetable, found = client.settings, load_timetable(client.paths), []
    wanted = schedules(settings)
    for job in settings.jobs:
        text, schedule = wanted[key_of(job.name)]
        progress = timetable.progress.get(key_of(job.name), Progress())
        through = schedule.resume(progress.through if progress.schedule == text else None, time.time())
        found.append(
            {
                "name": job.name,
                "schedule": job.when,
                "reading": job.cron.reading if job.cron else None,
                "next": local(next_slot(schedule, through)),
                **past(progress),
                "id": None,
                "owner": None,
                "route": str(job.notify or settings.notify or "") or None,
                "prompt": job.prompt,
                "text": None,
            }
        )
    for added in load_added(client.paths).jobs:
        progress = timetable.progress_of(added, settings)
        found.append(
            {
                "name": added.name,
                "schedule": f"at {local(added.when.at)}" if added.when.at else added.when.asked,
                "reading": added.when.remark or None,
                "next": local(progress.next),
                **past(progress),
                "id": added.id,
                "owner": added.owner or None,
                "route": str(added.destination(settings)) or None,
                "prompt": added.prompt or None,
                "text": added.text or None,
            }
        )
    return found
