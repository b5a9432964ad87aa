"""`heartbeatctl job`: adding, listing and removing jobs, and running one at once."""

import os
from argparse import ArgumentParser, Namespace
from typing import Any

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import one_line
from heartbeatd.cli import beat, common
from heartbeatd.client import schedule
from heartbeatd.client.agent import Client
from heartbeatd.plugins.schedule.schedule import key_of
from heartbeatd.plugins.schedule.state import load_added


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
    times = {kind: getattr(arguments, kind) for kind in ("in", "at", "every", "cron")}
    job, words = schedule.add_job(client, arguments.job, times, arguments.prompt, arguments.text, arguments.notify)
    first = schedule.local_time(client, job.first_run(client.settings))
    common.print_result(arguments.json, {"id": job.id, "name": job.name, "next": first}, words)
    if client.status().state == "stopped":
        common.warn(f"{client.name} is stopped, so the job waits until it is started.")


def _list(client: Client, as_json: bool) -> None:
    jobs = [_fields(client, job) for job in schedule.jobs(client)]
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


def _fields(client: Client, job: schedule.Listed) -> dict[str, Any]:
    return {
        "name": job.name,
        "schedule": job.schedule,
        "reading": job.reading or None,
        "next": schedule.local_time(client, job.next),
        "last": schedule.local_time(client, job.progress.last),
        "outcome": job.progress.outcome or None,
        "missed": job.progress.missed,
        "gate_errors": job.progress.gate_errors or None,
        "id": job.id or None,
        "owner": job.owner or None,
        "route": job.route or None,
        "prompt": job.prompt or None,
        "text": job.text or None,
    }
