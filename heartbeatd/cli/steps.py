"""A run's steps, and what holds a message up, in words for a person."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from heartbeatd.base.text import one_line
from heartbeatd.client.agent import Client, runs_in
from heartbeatd.mail.status import Status

if TYPE_CHECKING:
    from heartbeatd.mail.progress import Step


def line_for(step: "Step") -> str:
    """One printable line, or "" for a step that tells a waiting person nothing."""
    match step.event:
        case "started" if step.steered:
            return "↪ carries on with the new message"
        case "text":
            return one_line(step.text)
        case "tool":
            return one_line(f"• {step.tool} {step.summary}")
        case "tool_done" if step.failed:
            return one_line(f"✗ {step.tool} failed: {step.summary}")
        case "finished" if step.outcome == "requeued":
            return one_line(f"↻ will run again: {step.text}")
    return ""


class Narrator:
    """Turns steps into lines. Words are shown only beside a tool call, since a run's last words are its reply."""

    def __init__(self) -> None:
        self._words: list[str] = []
        self._tools_open = 0

    def lines_for(self, step: "Step") -> list[str]:
        if step.event in ("tool", "tool_done"):
            self._tools_open += 1 if step.event == "tool" else -1
        elif step.event == "started":
            self._tools_open = 0
        if step.event == "text" and self._tools_open <= 0:
            self._words.append(line_for(step))
            return []
        lines = [*self._words, line_for(step)] if step.event == "tool" else [line_for(step)]
        if step.event in ("tool", "started", "finished"):
            self._words = []
        return [line for line in lines if line]


def how_to_start(client: Client) -> str:
    """A gateway that runs learns of a new pool by a reload."""
    if client.is_pool:
        from heartbeatd.gateway.health import is_running
        from heartbeatd.gateway.paths import GatewayPaths

        if is_running(GatewayPaths()):
            return f"systemctl --user reload {client.unit}"
    return f"systemctl --user start {client.unit}"


def obstacle(client: Client, status: Status | None) -> str:
    """Why the agent or pool takes up no message, or ""."""
    name = client.name
    if not status and client.is_pool:
        return f"The gateway does not run the pool {name} now, so the message waits. Run:\n  {how_to_start(client)}"
    if not status:
        return f"{name} is stopped, so the message waits. Start it:\n  {how_to_start(client)}"
    if status.state == "blocked":
        return f"{name} is blocked, so the message waits. {status.reason}.\n{status.remedy}."
    if status.state == "paused":
        return f"{name} is paused, so the message waits. Resume it: heartbeatctl resume {name}"
    if status.members and all(each.state in ("stopped", "paused", "blocked") for each in status.members):
        return f"No member of {name} can take it, so the message waits. See: heartbeatctl status {name}"
    return ""


def activity(status: Status | None, is_ours: Callable[[str], bool]) -> str:
    """For beside a spinner. `is_ours` says whether the run with an id is the one that is waited for."""
    if not status or not status.current:
        return "waiting"
    if not (work := next((run for run in runs_in(status) if is_ours(run.id)), None)):
        return f"waiting: {status.queued:,} queued"
    text = one_line(f"{work.agent} working: {work.tool or 'thinking'}".strip())
    return f"{text}, attempt {work.attempt}" if work.attempt > 1 else text
