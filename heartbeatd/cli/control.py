"""The verbs that only pass a command to the agent."""

from argparse import ArgumentParser, Namespace

from heartbeatd.base.errors import UsageError
from heartbeatd.cli import common
from heartbeatd.mail.message import new_id


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    if verb in ("pause", "resume"):
        common.add_name_or_all(parser)
    else:
        common.add_name(parser)
    if verb in ("cancel", "retry"):
        parser.add_argument("id", metavar="ID", help="the message's id, or the start of it")
    if verb in ("approve", "deny"):
        parser.add_argument("id", metavar="ID", help="the request's id, as its notice and `status` give it")
    if verb == "retry":
        parser.epilog = "Prints the id of the new message."


def run(arguments: Namespace) -> None:
    given = {"id": arguments.id} if "id" in arguments else {}
    if given and not arguments.id:
        raise UsageError(f"cannot {arguments.verb}: the id is empty")
    if arguments.verb == "retry":
        given["new_id"] = new_id()  # Chosen here, so that a command which is applied twice sends once.
    if not (chosen := common.clients(arguments.name)):
        common.say(common.NO_AGENTS)
    for answer in common.for_each(chosen, lambda client: client.command(arguments.verb, **given)):
        common.say(answer)
