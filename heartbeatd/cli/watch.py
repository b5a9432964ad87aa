"""`heartbeatctl watch`: the steps of an agent's runs, as they happen."""

import json
import select
import sys
import textwrap
import time
from argparse import ArgumentParser, Namespace
from contextlib import closing
from datetime import datetime

import msgspec

from heartbeatd.base.text import one_line
from heartbeatd.cli import common
from heartbeatd.cli.steps import how_to_start, line_for
from heartbeatd.client.agent import Client
from heartbeatd.mail.progress import ProgressFollower, Step
from heartbeatd.mail.status import Status, live_status

_POLL_MILLISECONDS = 20
_LOOKS_AT_STATUS_EVERY = 0.25


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "It starts with what the current run has done so far, and goes on until Ctrl-C."
    common.add_name(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def run(arguments: Namespace) -> None:
    client = Client.existing(arguments.name)
    with closing(ProgressFollower(client.paths.progress)) as follower:
        _follow(client, follower, arguments.json)


def _follow(client: Client, follower: ProgressFollower, wants_json: bool) -> None:
    hang_up = select.poll()
    hang_up.register(sys.stdout, 0)  # Errors are reported unasked, so `watch | head` ends while the agent is idle too.
    told, looked = "", 0.0
    while True:
        if time.monotonic() - looked > _LOOKS_AT_STATUS_EVERY:
            state, looked = _state(client, live_status(client.paths.status)), time.monotonic()
            is_news = told or not (wants_json and state == _watching(client.name))
            if state != told and is_news:
                common.warn(told := state)
        for step in follower.read():
            if wants_json:
                print(json.dumps(msgspec.to_builtins(step)), flush=True)
            elif text := _describe(client.name, step):
                if member := one_line(common.member_at(step.agent, step.host)):  # A pool's runs are interleaved.
                    text = textwrap.indent(text, f"{member} | ", lambda _: True)
                common.say(f"{_time_of(step)} {textwrap.indent(text, ' ' * 9)[9:]}")
        if hang_up.poll(_POLL_MILLISECONDS):
            return


def _watching(name: str) -> str:
    return f"Watching {name}. Ctrl-C ends this."


def _state(client: Client, status: Status | None) -> str:
    name = client.name
    if not status:
        return f"{name} is stopped. This goes on when it starts: {how_to_start(client)}"
    if status.state in ("blocked", "paused"):
        return f"{name} is {status.state}. See `heartbeatctl status {name}`"
    return _watching(name)


def _describe(name: str, step: Step) -> str:
    id = one_line(step.id, 24)
    match step.event:
        case "started" if step.steered:
            return f"  {line_for(step)}: {step.text}"
        case "started":
            return f"{step.source} {id}: {step.text}"
        case "text":
            return textwrap.indent(step.text.strip(), "  ")
        case "approval":
            asks = f"  ? asks to use {step.tool}: {one_line(step.summary, 300)}"
            return f"{asks}\n    heartbeatctl approve {name} {step.approval}"
        case "finished" if step.merged_into:
            return f"{id} ended: answered together with {one_line(step.merged_into, 24)}"
        case "finished" if step.outcome != "requeued":
            return f"{id} ended: {step.outcome}"
    line = line_for(step)
    return line and f"  {line}"


def _time_of(step: Step) -> str:
    return f"{datetime.fromisoformat(step.ts).astimezone():%H:%M:%S}"
