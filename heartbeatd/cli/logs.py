"""`heartbeatctl logs`: the journal of one agent, or of all."""

import os
from argparse import ArgumentParser, Namespace

from heartbeatd.base.errors import HeartbeatError, suggest
from heartbeatd.base.paths import agent_names
from heartbeatd.cli.common import add_json, add_name_or_all, warn
from heartbeatd.client.agent import Client


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = (
        "For a pool it shows the gateway and the members together; with no name, the gateway and all agents."
    )
    add_name_or_all(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing new entries")
    parser.add_argument("-n", "--lines", metavar="N", type=int, default=100, help="the last N entries (default: 100)")
    add_json(parser)


def run(arguments: Namespace) -> None:
    units = (word for unit in _units(arguments.name) for word in ("--unit", f"{unit}.service"))
    argv = ["journalctl", "--user", "--no-pager", *units, f"--lines={arguments.lines}"]
    if arguments.follow:
        argv.append("--follow")
    if arguments.json:
        argv.append("--output=json")
    elif arguments.name is None:
        argv.append("--output=with-unit")
    try:
        os.execvp(argv[0], argv)
    except FileNotFoundError:
        why = "journalctl is missing. Without systemd, heartbeatd logs to stderr"
        raise HeartbeatError(f"cannot show the log: {why}") from None


def _units(name: str | None) -> list[str]:
    if name is None:  # A pattern that matches nothing is an error, but a name is not.
        return [*(Client(each).unit for each in agent_names()), "heartbeat-gateway"]
    client = Client(name)
    if not client.paths.settings.exists() and not client.is_pool:  # One that was removed still has a log.
        warn(f"There is no agent {name} now.{suggest(name, agent_names())}")
    return [each.unit for each in (client, *map(Client, client.members))]
