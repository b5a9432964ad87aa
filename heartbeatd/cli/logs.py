"""`heartbeatctl logs`: an agent's journal."""

import os
from argparse import ArgumentParser, Namespace

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.cli.common import add_json, add_name
from heartbeatd.client.agent import Client


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "For a pool it shows the gateway and the members together."
    add_name(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing new entries")
    parser.add_argument("-n", "--lines", metavar="N", type=int, default=100, help="the last N entries (default: 100)")
    add_json(parser)


def run(arguments: Namespace) -> None:
    client = Client(arguments.name)
    units = (word for each in (client, *map(Client, client.members)) for word in ("--unit", f"{each.unit}.service"))
    argv = ["journalctl", "--user", "--no-pager", *units, f"--lines={arguments.lines}"]
    if arguments.follow:
        argv.append("--follow")
    if arguments.json:
        argv.append("--output=json")
    try:
        os.execvp(argv[0], argv)
    except FileNotFoundError:
        why = "journalctl is missing. Without systemd, heartbeatd logs to stderr"
        raise HeartbeatError(f"cannot show the log: {why}") from None
