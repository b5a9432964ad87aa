"""`heartbeatctl send`: appending a message, and perhaps waiting for its reply."""

import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from heartbeatd.base.errors import HeartbeatError, SettingsError, UsageError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import decode, mend
from heartbeatd.cli import steps
from heartbeatd.cli.common import add_json, add_name, duration, print_result, warn
from heartbeatd.client import last_sent
from heartbeatd.client.agent import Client
from heartbeatd.mail.message import MAX_CONTENT, THREAD_AFTER
from heartbeatd.mail.status import live_status


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "The message is on disk when its id is printed. Put -- before a text that starts with a dash."
    add_name(parser)
    parser.add_argument("text", metavar="TEXT", nargs="?", help="the message; with - or none it is read from stdin")
    parser.add_argument("--wait", action="store_true", help="print the reply in place of the id; exit 1 on failure")
    parser.add_argument(
        "--timeout", metavar="D", type=duration, help="stop waiting after this, like 90s; it stays queued"
    )
    parser.add_argument("--id", help="your own id; one that was seen in the last 7 days is not run again")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--thread", metavar="T", help="go on from this thread's earlier messages")
    where.add_argument("--continue", dest="follows", action="store_true", help="follow up on the last message sent")
    parser.add_argument("--new", action="store_true", help="start the thread afresh; TEXT may be left out")
    parser.add_argument("--model", metavar="M", help="one of the agent's [claude] models")
    add_json(parser)


def run(arguments: Namespace) -> None:
    if arguments.text is None and " " in arguments.name:
        raise UsageError("cannot send: the agent's name comes first, as in `heartbeatctl send NAME TEXT`")
    client = Client.existing(arguments.name)
    waits = arguments.wait or arguments.timeout is not None
    thread, model = arguments.thread or "", arguments.model or ""
    if arguments.follows:
        last = last_sent.load(client.paths)
        thread, model = last.thread or THREAD_AFTER + last.id, model or last.model
    if arguments.new and not thread:
        raise UsageError("cannot send: --new needs --thread or --continue. A message with no thread is always new")
    text = _text(arguments.text, may_be_empty=arguments.new)
    handed_over = _handed_over(client, waits)
    id = client.send(text, id=arguments.id, thread=thread, model=model, new=arguments.new, **handed_over)
    if not handed_over:
        last_sent.note(client.paths, last_sent.Sent(id, mend(thread), mend(model)))
    if not waits:
        print_result(arguments.json, {"id": id}, id)
        if obstacle := steps.obstacle(client, live_status(client.paths.status)):
            warn(obstacle)
        return
    from heartbeatd.cli.waiting import wait_for_reply

    wait_for_reply(client, id, arguments.timeout, arguments.json)


def _text(given: str | None, may_be_empty: bool) -> str:
    if given is None and sys.stdin.isatty():
        if may_be_empty:
            return ""
        raise UsageError("cannot send: there is no text. Give it as an argument, or give - to type it")
    text = decode(sys.stdin.buffer.read(MAX_CONTENT + 8) if given in (None, "-") else os.fsencode(given or ""))
    if not text.strip() and not may_be_empty:
        raise UsageError("cannot send: the text is empty")
    return text.rstrip("\r\n") if len(text) <= MAX_CONTENT + 2 else text


def _handed_over(client: Client, waits: bool) -> dict[str, object]:
    """From inside a run, the message says which agent sends it, and how many agents the work has passed through."""
    sender = os.environ.get("HEARTBEAT_AGENT")
    status = live_status(AgentPaths(sender).status) if sender else None
    if not status:
        return {}
    if waits and sender == client.name:
        raise HeartbeatError(f"cannot wait for {sender} from inside its own run: it runs one message at a time")
    if waits and sender in client.members:
        why = "all of its members could end up waiting. Leave out --wait, or use the tool `delegate`"
        raise HeartbeatError(f"cannot wait for the pool {client.name} from inside a member's run: {why}")
    hops = 1 + (status.current.hops if status.current else 0)
    with suppress(SettingsError):  # The daemon holds the limit too.
        if hops > (limit := client.settings.limits.hops):
            why = f"this work has reached the limit of {limit} hops between agents"
            raise HeartbeatError(f"cannot send to {client.name}: {why}")
    return {"author": f"agent:{sender}", "hops": hops}
