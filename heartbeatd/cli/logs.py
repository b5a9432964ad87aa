"""`heartbeatctl logs`: an agent's journal."""

import os
from argparse import ArgumentParser, Namespace

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.cli.common import add_json, add_name


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    add_name(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing new entries")
    parser.add_argument("-n", "--lines", metavar="N", type=int, default=100, help="the last N entries (default: 100)")
    add_json(parser)


def run(arguments: Namespace) -> None:
    unit = AgentPaths(arguments.name).unit
    argv = ["journalctl", "--user", "--no-pager", "--unit", unit, f"--lines={arguments.lines}"]
    if arguments.follow:
        argv.append("--follow")
    if arguments.json:
        argv.append("--output=json")
    try:
        os.execvp(argv[0], argv)
    except FileNotFoundError:
        why = "journalctl is missing. Without systemd, heartbeatd logs to stderr"
        raise HeartbeatError(f"cannot show the log: {why}") from None
