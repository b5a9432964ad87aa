"""`heartbeatctl adopt`: taking over a claude-heartbeat folder."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from heartbeatd.base.paths import AgentPaths
from heartbeatd.cli.common import add_name, say
from heartbeatd.setup.adoption import Adoption


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "The same inbox and outbox stay in use, so your scripts and relay keep working."
    add_name(parser)
    parser.add_argument("folder", metavar="DIR", type=Path, help="the folder with CLAUDE.md and io/")
    parser.add_argument("--dry-run", action="store_true", help="say what would be done, and change nothing")


def run(arguments: Namespace) -> None:
    paths = AgentPaths(arguments.name)
    steps = Adoption(paths, arguments.folder.expanduser().resolve()).steps()
    say("Nothing is changed. Without --dry-run this would:" if arguments.dry_run else f"Adopting as {paths.name}:")
    for description, do in steps:
        if not arguments.dry_run:
            do()
        say(f"  {description}")
    say(
        "\nclaude-heartbeat always bypassed permissions. This agent does not: it may edit its workspace, and whatever\n"
        f"else needs permission is denied. To change that, edit [claude] in {paths.settings}:\n"
        'add `allow` rules, or set permission_mode = "bypassPermissions" for what you had.'
    )
    if not arguments.dry_run:
        say(f"\nStart it with: heartbeatctl init {paths.name} --start")
