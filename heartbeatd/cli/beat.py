"""`heartbeatctl beat`: running the cycle at once."""

import time
from argparse import ArgumentParser, Namespace

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.cli import common
from heartbeatd.client import schedule
from heartbeatd.client.agent import Client
from heartbeatd.mail.history import TROUBLE
from heartbeatd.plugins.schedule.schedule import BEAT
from heartbeatd.plugins.schedule.state import Progress, load_timetable


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "It ignores the active hours."
    common.add_name(parser)
    add_wait(parser)


def add_wait(parser: ArgumentParser) -> None:
    parser.add_argument("--wait", action="store_true", help="wait, and print the outcome; exit 1 if it could not check")
    common.add_json(parser)


def run(arguments: Namespace) -> int:
    client = Client.existing(arguments.name)
    return follow(client, BEAT, float(client.command("beat")), arguments)


def follow(client: Client, key: str, asked: float, arguments: Namespace) -> int:
    """Say what became of a request for a beat or a job."""
    if not arguments.wait:
        if why := schedule.obstacle(client):
            common.warn(why)
        common.print_result(arguments.json, {"outcome": "queued"}, "Queued.")
        return 0
    while (progress := load_timetable(client.paths).progress.get(key, Progress(served=asked))).served < asked:
        if why := schedule.obstacle(client):
            raise HeartbeatError(why)
        time.sleep(0.05)
    outcome, text = progress.outcome, progress.text
    common.print_result(arguments.json, {"outcome": outcome, "content": text}, f"{outcome}: {text}")
    return 1 if outcome in TROUBLE else 0
