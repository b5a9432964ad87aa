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
    argv = [
        "journalctl",
        "--user",
        "--no-pager",
        "--unit",
        AgentPaths(arguments.name).unit,
        f"--lines={arguments.lines}",
    ]
    argv += ["--follow"] * arguments.follow + ["--output=json"] * arguments.json
    try:
        os.execvp(argv[0], argv)
    except FileNotFoundError:
        raise HeartbeatError(
            "cannot show the log: journalctl is missing. Without systemd, heartbeatd logs to stderr"
        ) from None
