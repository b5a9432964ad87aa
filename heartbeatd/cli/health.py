"""`heartbeatctl health`: the health card."""

from argparse import ArgumentParser, Namespace

from heartbeatd.cli.common import add_json, add_name, as_json, print_json, say
from heartbeatd.client.agent import Client
from heartbeatd.mail.status import live_status
from heartbeatd.plugins.handover import health, state
from heartbeatd.supervisor.state_file import peek


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = 'It needs no model and no daemon. With a persona, a message that is just "status" gets it too.'
    add_name(parser)
    add_json(parser)


def run(arguments: Namespace) -> None:
    client = Client.existing(arguments.name)
    live = live_status(client.paths.status)
    context = live.context if live else None
    if context is None:
        context = health.last_context(client.ledger(), client.history)
    found = health.examine(client.paths, client.settings, context, (live and live.model) or "")
    if arguments.json:
        crossings = peek(state.context_file(client.paths), state.ContextState).crossings
        print_json(as_json(found) | {"crossings": crossings})
    else:
        say(health.card(found))
