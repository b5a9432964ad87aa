"""`heartbeatctl sandbox`: seeing what a confined agent sees, and running a command as it would."""

import asyncio
from argparse import ArgumentParser, Namespace

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.claude.environment import environment, find_program
from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.cli.common import add_name, print_fields, warn
from heartbeatd.client.agent import Client
from heartbeatd.plugins.sandbox.guard.visits import inspect_after_killed_visits
from heartbeatd.plugins.sandbox.network import Refusal
from heartbeatd.plugins.sandbox.visit import visit
from heartbeatd.supervisor.remedies import describe_block
from heartbeatd.system.units import as_the_unit_sees_it

_LABELS = {"write": "Changes", "scratch": "Temporary", "read": "Reads", "hide": "Hidden"}


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "For example: heartbeatctl sandbox coder -- curl https://git.example.com"
    add_name(parser)
    parser.add_argument("command", metavar="COMMAND", nargs="*", help="after `--`; without one, list what it reaches")


def run(arguments: Namespace) -> int:
    client = Client.existing(arguments.name)
    if not client.settings.sandbox.enabled:
        raise HeartbeatError(f"{client.name} has no sandbox. Set [sandbox] enabled = true in {client.paths.settings}")
    try:
        with as_the_unit_sees_it(client.paths.environment):
            return asyncio.run(_enter(client, arguments.command))
    except CannotLaunch as error:
        block = describe_block(client.paths, error.cause, str(error))
        raise HeartbeatError(f"{block.reason}. {block.remedy}") from None


async def _enter(client: Client, command: list[str]) -> int:
    paths, settings = client.paths, client.settings
    workspace, env = settings.workspace_of(paths), environment(settings.claude, env_file=paths.environment)
    await inspect_after_killed_visits(paths, warn)
    async with visit(paths, settings, _tell, warn) as (enclosure, children):
        await enclosure.look_around(workspace)
        inside = enclosure.around_claude(workspace, find_program(settings.claude, env), env)
        if not command:
            mounts = sorted(inside.walls.mounts, key=lambda mount: mount.path)
            fields = [(label, each.path) for kind, label in _LABELS.items() for each in mounts if each.kind == kind]
            print_fields(*fields, ("Hosts", ", ".join(("the model's endpoint", *settings.sandbox.hosts))))
            return 0
        argv = [inside.program if command[0] == "claude" else command[0], *command[1:]]
        async with enclosure.watching(workspace, inside.walls):
            child = children.start(inside.walls.around(argv, workspace), inside.env, workspace)
            try:
                return await asyncio.shield(child.exited)
            finally:
                await children.end(child)


def _tell(refusal: Refusal) -> None:
    warn(f"The sandbox refused {refusal.target}: {refusal.why}.")
