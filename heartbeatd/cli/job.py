"""`heartbeatctl job`: listing jobs, and running one at once."""

import math
import time
from argparse import ArgumentParser, Namespace
from typing import Any

from heartbeatd.base.text import one_line
from heartbeatd.cli import beat, common
from heartbeatd.client.agent import Client
from heartbeatd.plugins.schedule.schedule import key_of, next_slot, schedules
from heartbeatd.plugins.schedule.state import Progress, load_timetable


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "Jobs are [[jobs]] in the agent's settings."
    actions = common.add_actions(parser, list="show the jobs and their next runs", run="run a job now")
    common.add_json(actions["list"])
    actions["run"].add_argument("job", metavar="JOB", help="the job's name")
    beat.add_wait(actions["run"])


def run(arguments: Namespace) -> int:
    client = Client.existing(arguments.name)
    if arguments.action == "run":
        asked = float(client.command("run a job", job=arguments.job))
        return beat.follow(client, key_of(arguments.job), asked, arguments)
    jobs = _jobs(client)
    if arguments.json:
        common.print_json(jobs)
    elif jobs:
        rows = [
            (job["name"], job["schedule"], (job["next"] or "-")[:16].replace("T", " "), job["outcome"] or "-")
            for job in jobs
        ]
        common.print_table(("JOB", "SCHEDULE", "NEXT", "OUTCOME"), rows)
        for job in jobs:
            if job["reading"]:
                common.say(f"{job['name']}: {job['reading']}")
            if job["gate_errors"]:
                common.say(f"{job['name']}: its gate wrote to stderr: {one_line(job['gate_errors'], 500)}")
    else:
        common.say(f"There are no jobs. Add [[jobs]] to {client.paths.settings}.")
    return 0


def _jobs(client: Client) -> list[dict[str, Any]]:
    """Times are in the agent's zone. A next run in the past is one that waits to be caught up on."""

    def local(moment: float | None) -> str | None:
        return settings.local(moment).isoformat(timespec="seconds") if moment and moment < math.inf else None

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
                "last": local(progress.last),
                "outcome": progress.outcome or None,
                "missed": progress.missed,
                "gate_errors": progress.gate_errors or None,
            }
        )
    return found
