"""`heartbeatctl send`: appending a message, and perhaps waiting for its reply."""

import os
import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, suppress

from heartbeatd.base.errors import HeartbeatError, SettingsError, UsageError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import decode, one_line, span
from heartbeatd.cli.common import add_json, add_name, console, duration, print_json, print_result, say, warn
from heartbeatd.client.agent import Client
from heartbeatd.mail.history import Record
from heartbeatd.mail.message import MAX_CONTENT
from heartbeatd.mail.status import Status, live_status


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "The message is on disk when its id is printed. Put -- before a text that starts with a dash."
    add_name(parser)
    parser.add_argument("text", metavar="TEXT", nargs="?", help="the message; with - or none it is read from stdin")
    parser.add_argument("--wait", action="store_true", help="print the reply in place of the id; exit 1 on failure")
    parser.add_argument(
        "--timeout", metavar="D", type=duration, help="stop waiting after this, like 90s; it stays queued"
    )
    parser.add_argument("--id", help="your own id; one that was seen in the last 7 days is not run again")
    parser.add_argument("--thread", metavar="T", help="give the run a recap of this thread's earlier messages")
    parser.add_argument("--model", metavar="M", help="one of the agent's [claude] models")
    add_json(parser)


def run(arguments: Namespace) -> None:
    client = Client.existing(arguments.name)
    waits = arguments.wait or arguments.timeout is not None
    fields = {"id": arguments.id, "thread": arguments.thread, "model": arguments.model}
    id = client.send(_text(arguments.text), **fields, **_handed_over(client, waits))
    if not waits:
        print_result(arguments.json, {"id": id}, id)
        status = live_status(client.paths.status)
        if not status or status.state in ("blocked", "paused"):
            warn(_obstacle(client, status))
        return
    with _Progress(client, id) as progress:
        record = client.wait(id, arguments.timeout, progress.update)
    if record is None:
        raise HeartbeatError(
            f"no reply from {client.name} within {span(arguments.timeout)}. Message {id} stays queued; "
            f"see `heartbeatctl show {client.name} {id}`"
        )
    _report(client, record, arguments.json)


def _text(given: str | None) -> str:
    if given is None and sys.stdin.isatty():
        raise UsageError("cannot send: there is no text. Give it as an argument, or give - to type it")
    text = decode(sys.stdin.buffer.read(MAX_CONTENT + 8) if given in (None, "-") else os.fsencode(given or ""))
    if not text.strip():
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
    hops = 1 + (status.current.hops if status.current else 0)
    with suppress(SettingsError):  # The daemon holds the limit too.
        if hops > (limit := client.settings.limits.hops):
            why = f"this work has reached the limit of {limit} hops between agents"
            raise HeartbeatError(f"cannot send to {client.name}: {why}")
    return {"author": f"agent:{sender}", "hops": hops}


def _report(client: Client, record: Record, as_json: bool) -> None:
    if as_json:
        print_json({"id": record.id, "outcome": record.outcome, "content": record.reply})
    if record.outcome != "reply":
        raise HeartbeatError(f"message {record.id} got no reply from {client.name}. {record.reply}")
    if not as_json:
        say(record.reply)
    if record.denied:
        warn(client.notice_about(record.id) or "Permission was denied for:\n  " + "\n  ".join(record.denied))


def _obstacle(client: Client, status: Status | None) -> str:
    name = client.name
    if not status:
        return f"{name} is stopped, so the message waits. Start it:\n  systemctl --user start heartbeat@{name}"
    if status.state == "blocked":
        return f"{name} is blocked, so the message waits. {status.reason}.\n{status.remedy}."
    if status.state == "paused":
        return f"{name} is paused, so the message waits. Resume it: heartbeatctl resume {name}"
    asks = (
        f"{name} asks to use {each.tool}: {each.input}\nAllow it: heartbeatctl approve {name} {each.id}"
        for each in status.approvals
    )
    return "\n".join(asks)


class _Progress(ExitStack):
    """Says at once, on stderr, whatever holds the reply up. On a terminal it also shows a spinner."""

    def __init__(self, client: Client, id: str) -> None:
        super().__init__()
        self._client = client
        self._id = id
        self._began = time.monotonic()
        self._obstacle = ""
        self._spinner = self.enter_context(console(stderr=True).status("")) if sys.stderr.isatty() else None

    def update(self) -> None:
        status = live_status(self._client.paths.status)
        obstacle = _obstacle(self._client, status)
        if obstacle and obstacle != self._obstacle:
            warn(obstacle)
        self._obstacle = obstacle
        if self._spinner:
            from rich.text import Text

            self._spinner.update(Text(f"{self._activity(status)} ({time.monotonic() - self._began:.0f}s)"))

    def _activity(self, status: Status | None) -> str:
        if not status or not (work := status.current):
            return "waiting"
        if work.id != self._id:
            return f"waiting: {status.queued:,} queued"
        activity = one_line(f"working: {work.tool or 'thinking'}")
        return f"{activity}, attempt {work.attempt}" if work.attempt > 1 else activity
