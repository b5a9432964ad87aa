"""`heartbeatctl show`: one message, with its runs and its reply."""

import os
import shlex
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from heartbeatd.base.errors import describe
from heartbeatd.base.text import count, span
from heartbeatd.claude.home import private_holding
from heartbeatd.cli import common
from heartbeatd.client import history
from heartbeatd.client.agent import Client
from heartbeatd.mail.history import FAILURES, Record, RunRecord
from heartbeatd.mail.ledger import PEOPLE


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    common.add_name(parser)
    parser.add_argument("id", metavar="ID", help="the message's id, or the start of it")
    common.add_json(parser)


def run(arguments: Namespace) -> None:
    client = Client.existing(arguments.name)
    record = history.find(client, arguments.id)
    branch = history.branch_of(record)
    if arguments.json:
        common.print_json(common.as_json(record) | {"usage": record.usage, "branch": branch})
        return
    message = record.message
    sender = [message.author, message.channel and f"on {message.route}", message.thread and f"in {message.thread}"]
    common.print_fields(
        ("Id", record.id),
        ("Outcome", record.outcome),
        ("From", " ".join(filter(None, sender)) if record.source == PEOPLE else f"the agent's own {record.source}"),
        ("Agent", common.member_at(record.agent, record.host)),
        ("Retry of", message.retry_of),
        ("Received", _moment(message.received)),
        ("Ended", _moment(record.closed)),
        ("Message", message.content),
        ("Gate stderr", record.gate_errors),
        *((f"Run {number}", _describe(each)) for number, each in enumerate(record.runs, 1)),
        ("Branch", branch),
        ("Answered", _where_answered(client, record)),
        ("Failure" if record.outcome in FAILURES else "Reply", record.reply),
    )
    if record.runs and record.runs[-1].transcript:
        common.say(f"\n{_how_to_open(history.worker_of(client, record), record)}")
    if record.outcome in FAILURES and record.source == PEOPLE:
        common.say(f"To send it again: heartbeatctl retry {client.name} {shlex.quote(record.id)}")


def _describe(run: RunRecord) -> str:
    if not run.result:
        return f"running since {common.when(run.started)}"
    use = f"{count(run.usage.tokens, 'token')}, ${run.usage.cost:.4f}"
    lines = [
        f"{run.result} after {span(run.seconds)}; {run.model}, {use}",
        run.detail,
        f"for the messages {', '.join(run.messages)}" if run.messages else "",
        "tools: " + (", ".join(f"{tool} ×{calls}" for tool, calls in run.tools.items()) or "none"),
        *(f"ran: {command}" for command in run.commands),
        *(f"changed: {file}" for file in run.files),
        *(f"denied: {call}" for call in run.denied),
        *(f"the sandbox refused {refusal}" for refusal in run.refused_hosts),
    ]
    return "\n".join(filter(None, lines))


def _where_answered(client: Client, record: Record) -> str:
    if not record.merged_into:
        return ""
    return f"together with a later message: heartbeatctl show {client.name} {shlex.quote(record.merged_into)}"


def _how_to_open(client: Client, record: Record) -> str:
    run, note = record.runs[-1], ""
    if run.transcript == os.devnull:
        return "There is no transcript: the session did not name one of its own."
    if not Path(run.transcript).exists():
        if not (fork := history.last_fork(client, record, run)):
            if record.host:
                return f"The transcript was written on {record.host}, at {run.transcript}"
            return f"The transcript is no longer at {run.transcript}"
        run, note = fork.run, "The conversation went on, and this turn is part of a later turn's transcript.\n"
    if home := private_holding(Path(run.transcript), client.paths.private_home):
        try:
            home.fence.open(Path(run.transcript)).close()
        except OSError as error:
            return f"Do not open the transcript {describe(error)}"
        return f"{note}Transcript: {run.transcript}\nThe agent could edit it: do not resume it outside the sandbox."
    workspace = shlex.quote(str(client.settings.workspace_of(client.paths)))
    return f"{note}Transcript: {run.transcript}\nTo open it: cd {workspace} && claude --resume {run.id}"


def _moment(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment)) if moment else ""
