"""What an agent is doing at this moment, as several screens show it: its steps, and its requests for approval."""

from contextlib import closing, suppress
from typing import NamedTuple

from msgspec.structs import replace

from heartbeatd.base.paths import AgentPaths, is_name
from heartbeatd.client.agent import Client, runs_in
from heartbeatd.client.conversation import Conversation
from heartbeatd.mail.progress import ProgressFollower, Step
from heartbeatd.mail.status import INPUT_IN_STATUS, Approval, Status
from heartbeatd.store.files import read_regular


class Request(NamedTuple):
    """An approval, with all that a person would allow by it."""

    agent: str
    approval: Approval
    text: str


def requests_of(client: Client, status: Status) -> list[Request]:
    return [Request(client.name, each, _whole_input(client, each)) for each in status.approvals]


def _whole_input(client: Client, approval: Approval) -> str:
    if len(approval.input) < INPUT_IN_STATUS or not approval.input.endswith("…"):
        return approval.input
    if is_name(name := approval.agent or client.name) and is_name(approval.id):  # Another host may have chosen them.
        with suppress(OSError):
            return read_regular(AgentPaths(name).requests / approval.id).decode(errors="replace")
    with closing(Conversation(client, "")) as conversation:  # It runs on another host.
        return conversation.question_of(approval)


def steps_of(client: Client, status: Status) -> dict[str, list[Step]]:
    """For each run under way, by its id: what it said and called. A call that has ended is a `tool_done`."""
    found: dict[str, list[Step]] = {run.id: [] for run in runs_in(status)}
    if not found:
        return found
    with closing(ProgressFollower(client.paths.progress)) as follower:
        for step in follower.read():
            steps = found.get(step.id, [])
            if step.event == "tool_done":
                calls = (at for at, each in enumerate(steps) if each.event == "tool" and each.summary == step.summary)
                if (at := next(calls, None)) is not None:
                    steps[at] = replace(step, ts=steps[at].ts)
            elif step.event in ("text", "tool"):
                steps.append(step)
    return found
