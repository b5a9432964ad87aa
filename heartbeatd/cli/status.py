"""`heartbeatctl status`: what the agents are doing, and what needs a person."""

import os
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from heartbeatd import __version__
from heartbeatd.base.errors import UsageError
from heartbeatd.base.paths import gateway_settings
from heartbeatd.base.text import compact, count, one_line, printable, span
from heartbeatd.cli import common
from heartbeatd.cli.common import as_json, when
from heartbeatd.client.agent import Client
from heartbeatd.mail.status import RunStatus, Status

if TYPE_CHECKING:
    from heartbeatd.gateway.status import Report

_HEADER = ("AGENT", "STATE", "QUEUE", "BEAT", "NEXT", "TODAY", "WORK")
_REFRESH = 0.5
_client = cache(Client)  # Each takes a while to make, and is asked for several times.


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "BEAT and NEXT are the last and the next beat. TODAY is tokens, and their cost at API prices."
    common.add_name_or_all(parser)
    parser.add_argument("--watch", action="store_true", help="keep it up to date until Ctrl-C")
    parser.add_argument("--all-hosts", action="store_true", help="add the agents of the other hosts on [nats]")
    common.add_json(parser)


def run(arguments: Namespace) -> None:
    if arguments.all_hosts:
        _print_all_hosts(arguments)
    elif arguments.watch:
        _watch(arguments)
    else:
        _print(arguments, _statuses(arguments))


def _statuses(arguments: Namespace) -> list[Status]:
    return [client.status() for client in common.clients(arguments.name)]


def _print(arguments: Namespace, statuses: list[Status]) -> None:
    if arguments.json:
        shown = [_for_programs(status) for status in statuses]
        common.print_json(shown[0] if arguments.name else shown)
        return
    if statuses and not arguments.name:
        common.print_table(_HEADER, _rows(statuses))
    if text := _text(arguments, statuses):
        common.say(text)


def _print_all_hosts(arguments: Namespace) -> None:
    from heartbeatd.client.fleet import read_fleet

    if arguments.watch:
        raise UsageError("cannot use --watch with --all-hosts. Run: watch heartbeatctl status --all-hosts")
    fleet = read_fleet()
    here, others = (fleet.host, fleet.others) if fleet else (os.uname().nodename, [])
    wanted = {host.name: {arguments.name, *host.pools.get(arguments.name, ())} for host in others}
    far = [
        (host, each) for host in others for each in host.agents if not arguments.name or each.agent in wanted[host.name]
    ]
    own = _statuses(arguments)
    if arguments.name and _is_pool(own[0]):
        own += [each.status() for each in Client(arguments.name).workers()]
    if arguments.json:
        shown = [_for_programs(status) | {"host": here} for status in own]
        for host, status in far:
            more = {"host": host.name, "pool": status.agent in host.pools, "silent": host.is_silent}
            shown.append(as_json(status) | more)
        return common.print_json(shown)
    rows = [(here, *row) for row in _rows(own)]
    for host, status in far:
        row = _row(status, status.agent in host.pools)
        silent = status.agent, "silent", "-", "-", "-", "-", f"last heard {when(host.seen)}"
        rows.append((host.name, *(one_line(str(cell)) for cell in (silent if host.is_silent else row))))
    common.print_table(("HOST", *_HEADER), rows)
    if not fleet:
        common.say("No other hosts are known. That needs [nats] in gateway.toml, and the gateway running.")
    elif fleet.trouble:
        common.say(f"What is shown of other hosts may be out of date: {one_line(fleet.trouble)}.")
    if own and not arguments.name and (text := _text(arguments, own)):
        common.say(text)
    return None


def _for_programs(status: Status) -> dict[str, object]:
    more = {"needs_restart": _is_outdated(status), "gateway": _gateway(status.agent), "pool": _is_pool(status)}
    return dict(as_json(status) | more)


def _is_pool(status: Status) -> bool:
    return _client(status.agent).is_pool


def _watch(arguments: Namespace) -> None:
    if arguments.json or not sys.stdout.isatty():
        shown = None
        while True:
            if (statuses := _statuses(arguments)) != shown:
                _print(arguments, shown := statuses)
                sys.stdout.flush()
            time.sleep(_REFRESH)
    from rich.console import Group
    from rich.live import Live
    from rich.text import Text

    with Live(console=common.console(), auto_refresh=False) as live:
        while True:
            statuses = _statuses(arguments)
            table = [] if arguments.name else [common.rich_table(_HEADER, _rows(statuses))]
            live.update(Group(*table, Text(printable(_text(arguments, statuses)))), refresh=True)
            time.sleep(_REFRESH)


def _text(arguments: Namespace, statuses: list[Status]) -> str:
    """All that is not the table: one agent's details, and then whatever needs a person."""
    if not statuses:
        return common.NO_AGENTS
    from heartbeatd.system import units

    pool = statuses[0] if arguments.name and _is_pool(statuses[0]) else None
    if pool:  # Their troubles are its troubles.
        statuses = [pool, *(each.status() for each in Client(pool.agent).workers())]
    notes = [note for status in statuses for note in _needs(status)]
    if pool:
        notes += [note for status in statuses[1:] if status.state == "stopped" for note in _of_a_stopped(status)]
    if gateway := _gateway(arguments.name):
        notes += gateway.notes
    if units.find(units.AGENT_UNIT) and not units.lingers():
        notes.append(units.lingering_warning())
    details = (_details_of_pool(pool) if pool else _details(statuses[0])) if arguments.name else ""
    if details and notes:
        return "\n".join([details, "", *notes])
    return "\n".join([details, *notes])


def _rows(statuses: list[Status]) -> list[tuple[object, ...]]:
    return [_row(status, _is_pool(status)) for status in statuses]


def _row(status: Status, is_pool: bool) -> tuple[object, ...]:
    if is_pool:  # Its beats and tokens are in its members' rows.
        return status.agent, status.state, status.queued, "-", "-", "-", f"pool: {common.members_of(status)}"
    today = f"{compact(status.today.tokens)} ${status.today.cost:.2f}" if status.today.runs else "-"
    work = _work(status) or (status.cause or "").replace("_", " ") or _why_busy(status)
    return status.agent, status.state, status.queued, when(status.last_beat), when(status.next_beat), today, work


def _work(status: Status) -> str:
    return f"{span(round(time.time() - work.started))} {work.text}" if (work := status.current) else ""


def _why_busy(status: Status) -> str:
    return status.reason if status.state == "busy" and status.reason else ""


def _progress(work: RunStatus) -> str:
    text = f"{work.id}, attempt {work.attempt}, {count(work.tool_calls, 'tool call')}"
    return f"{text}, now {work.tool}" if work.tool else text


def _state(status: Status) -> str:
    return f"{status.state}, then paused" if status.paused and status.state != "paused" else status.state


def _details(status: Status) -> str:
    today = status.today
    last = f"last {when(status.last_beat)} ({status.beat_result})" if status.last_beat else "none yet"
    uptime = span(time.time() - status.started) if status.started else ""
    return common.format_fields(
        ("Agent", status.agent),
        ("State", _state(status)),
        ("Work", one_line(_work(status) or _why_busy(status), 68)),
        ("Run", _progress(status.current) if status.current else ""),
        ("Queue", f"{status.queued:,} waiting, {status.failed:,} failed"),
        ("Beats", f"{last}, next {when(status.next_beat)}" if status.last_beat or status.next_beat else ""),
        ("Jobs", f"{status.jobs:,}, next {status.next_job_name} {when(status.next_job)}" if status.jobs else ""),
        ("Today", f"{count(today.runs, 'run')}, {count(today.tokens, 'token')}, ${today.cost:.2f}"),
        ("Model", status.model),
        ("Daemon", f"process {status.pid}, v{status.version}, up {uptime}" if uptime else ""),
        ("Inbox", f"{status.io_dir}/inbox.jsonl" if status.io_dir else ""),
    )


def _details_of_pool(status: Status) -> str:
    runs = {(run.agent, run.host): run for run in status.running}
    members = []
    for member in status.members:
        line = f"{common.member_at(member.name, member.host)} {member.state}"
        if run := runs.get((member.name, member.host)):
            line += f", {span(round(time.time() - run.started))} on {one_line(run.id, 24)}: {one_line(run.text, 40)}"
        members.append(line)
    return common.format_fields(
        ("Pool", status.agent),
        ("State", _state(status)),
        ("Members", "\n".join(members) or "none"),
        ("Queue", f"{status.queued:,} waiting, {status.failed:,} failed"),
        ("Inbox", f"{status.io_dir}/inbox.jsonl" if status.io_dir else ""),
    )


def _of_a_stopped(member: Status) -> list[str]:
    """Unless `_needs` has said so."""
    told = member.queued or member.reason
    return [] if told else [f"{member.agent}: stopped", f"  systemctl --user start heartbeat@{member.agent}"]


def _needs(status: Status) -> Iterator[str]:
    name, client = status.agent, _client(status.agent)
    if status.state == "blocked":
        yield f"{name}: {status.reason}.\n  {status.remedy}."
    elif status.state == "stopped" and (status.queued or status.reason):
        yield f"{name}: stopped; {status.reason or count(status.queued, 'message') + ' waiting'}"
        from heartbeatd.cli.steps import how_to_start

        yield f"  {how_to_start(client)}"
    for request in status.approvals:
        if request.agent in client.members and request.id in _requests_of(request.agent):
            continue  # It is told under the member's name.
        yield f"{name}: asks to use {request.tool}: {one_line(request.input)}"
        yield f"  heartbeatctl approve {name} {request.id}"
    for id, question in status.questions.items():
        yield f"{name}: a task asks: {question}"
        yield f"  heartbeatctl task answer {name} {id} TEXT"
    if status.failed:
        yield f"{name}: {count(status.failed, 'failed message')}"
        yield f"  heartbeatctl history {name} --failed; then retry or cancel"
    if status.settings_error:
        yield f"{name}: still on its last good settings: {status.settings_error}"
    if client.needs_reload(status):
        yield f"{name}: its settings have changed since it read them"
        yield f"  systemctl --user reload {client.unit}"
    if _is_outdated(status):
        yield f"{name}: runs {status.version}, but {__version__} is installed"
        yield f"  systemctl --user restart {client.unit}"


def _requests_of(agent: str) -> list[str]:
    return [request.id for request in Client(agent).status().approvals]


def _is_outdated(status: Status) -> bool:
    def numbers(version: str) -> list[int]:
        return [int(part) for part in version.split(".") if part.isdecimal()]

    return status.version is not None and numbers(status.version) < numbers(__version__)


def _gateway(agent: str | None) -> "Report | None":
    if not gateway_settings().exists():
        return None
    from heartbeatd.gateway.status import report

    return report(agent)
