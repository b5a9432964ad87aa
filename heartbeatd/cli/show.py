"""`heartbeatctl show`: one message, with its runs and its reply."""

import os
import shlex
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError, describe, the_one
from heartbeatd.base.paths import is_name
from heartbeatd.base.text import count, span
from heartbeatd.claude.home import private_holding
from heartbeatd.cli import common
from heartbeatd.client.agent import Client, runs_in
from heartbeatd.mail.commands import closed_records
from heartbeatd.mail.history import FAILURES, Record, RunRecord
from heartbeatd.mail.ledger import PEOPLE, Entry


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    common.add_name(parser)
    parser.add_argument("id", metavar="ID", help="the message's id, or the start of it")
    common.add_json(parser)


def run(arguments: Namespace) -> None:
    client = Client.existing(arguments.name)
    record = _find(client, arguments.id)
    branch = next((each.branch for each in reversed(record.runs) if each.branch), "")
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
        common.say(f"\n{_how_to_open(Client(record.agent) if is_name(record.agent) else client, record)}")
    if record.outcome in FAILURES and record.source == PEOPLE:
        common.say(f"To send it again: heartbeatctl retry {client.name} {shlex.quote(record.id)}")


def _find(client: Client, prefix: str) -> Record:
    # Open ones first: one that closes in between is then found twice, rather than not at all.
    known = {each.id: _so_far(each) for each in client.waiting() if each.id.startswith(prefix)}
    for run in runs_in(client.status()) if known and client.is_pool else ():
        if run.id in known:
            known[run.id] = replace(known[run.id], outcome="running", agent=run.agent, host=run.host)
    known |= closed_records(client.history, prefix)
    if not (id := the_one(prefix, known)):
        raise HeartbeatError(f"cannot show {prefix}: no message has that id. See `heartbeatctl history {client.name}`")
    return known[id]


def _so_far(entry: Entry) -> Record:
    state = "running" if entry.running else "queued"
    return Record(entry.id, 0, entry.source, state, entry.shown_message, runs=tuple(entry.runs))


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
        if not (fork := _last_fork(client, record)):
            if record.host:
                return f"The transcript was written on {record.host}, at {run.transcript}"
            return f"The transcript is no longer at {run.transcript}"
        run, note = fork, "The conversation went on, and this turn is part of a later turn's transcript.\n"
    if home := private_holding(Path(run.transcript), client.paths.private_home):
        try:
            home.fence.open(Path(run.transcript)).close()
        except OSError as error:
            return f"Do not open the transcript {describe(error)}"
        return f"{note}Transcript: {run.transcript}\nThe agent could edit it: do not resume it outside the sandbox."
    workspace = shlex.quote(str(client.settings.workspace_of(client.paths)))
    return f"{note}Transcript: {run.transcript}\nTo open it: cd {workspace} && claude --resume {run.id}"


def _last_fork(client: Client, record: Record) -> RunRecord | None:
    """The newest run that descends from the record's last, of those that still have a transcript."""
    sessions, found = {record.runs[-1].id}, None
    for run in (run for later in client.history.oldest(record.closed) for run in later.runs):
        if run.forked in sessions:
            sessions.add(run.id)
            if Path(run.transcript).is_file():
                found = run
    return found


def _moment(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment)) if moment else ""
