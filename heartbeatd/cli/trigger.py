"""`heartbeatctl trigger`: an event of the user's own, for the hooks."""

import json
from argparse import ArgumentParser, Namespace

from heartbeatd.base.errors import UsageError
from heartbeatd.cli.common import add_name, say
from heartbeatd.client.agent import Client
from heartbeatd.plugins.hooks.handlers import EVENT_NAME


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    add_name(parser)
    parser.add_argument("event", metavar="EVENT", help="type:action, like deploy:finished")
    parser.add_argument("context", metavar="CONTEXT", nargs="*", help="KEY=VALUE, or a JSON object")


def run(arguments: Namespace) -> None:
    if not EVENT_NAME.fullmatch(arguments.event):
        raise UsageError(f"cannot trigger {arguments.event}: name it as type:action, like deploy:finished")
    context: dict[str, object] = {}
    for given in arguments.context:
        try:
            context.update(json.loads(given) if given.lstrip().startswith("{") else [given.split("=", 1)])
        except ValueError:
            raise UsageError(f"cannot use {given!r} as context: give KEY=VALUE, or a JSON object") from None
    say(Client.existing(arguments.name).command("trigger", event=arguments.event, context=json.dumps(context)))
