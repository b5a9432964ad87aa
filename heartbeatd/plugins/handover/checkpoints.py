"""The levels of context health, and what is said and written at each. No I/O."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import IntEnum
from typing import Any

from heartbeatd.base.text import head, one_line, printable, tail
from heartbeatd.plugins.memory.markdown import as_quote, outside_code

_OPENING, _CLOSING = "<checkpoint>", "</checkpoint>"
_TAGGED = re.compile(f"{_OPENING}(?:(?!{_OPENING}).)*?{_CLOSING}", re.DOTALL | re.IGNORECASE)
# Not a whole command or a file's content: the log may be committed, and those can hold secrets.
_TELLING_INPUTS = ("file_path", "notebook_path", "description", "pattern", "query")


class Level(IntEnum):
    """The per cent of the context at which each step is taken."""

    FINE = 0
    NOTED = 50
    CHECKPOINT = 70
    EMERGENCY = 85
    HANDOVER = 95


_SIGNS = {Level.CHECKPOINT: "📝", Level.EMERGENCY: "🟠", Level.HANDOVER: "🔴"}
_SAVED = {
    Level.CHECKPOINT: "a checkpoint",
    Level.EMERGENCY: "an emergency checkpoint",
    Level.HANDOVER: "the essentials",
}

CONTINUING = (
    "An earlier session began this request and saved the checkpoint below. Continue from it; do not start over. "
    "Its last step may or may not have finished."
)


def level_of(percent: int) -> Level:
    return max(level for level in Level if level <= max(percent, 0))


def request(level: Level, percent: int) -> str:
    """This reaches the model in the system role, so it holds nobody's text but ours."""
    urgency = "Write a checkpoint"
    if level is not Level.CHECKPOINT:
        urgency = "This session may end soon. Write an emergency checkpoint"
    return (
        f"Your context is {percent}% full. {urgency} in the text that goes with your next tool call, between "
        "<checkpoint> and </checkpoint>: the task, the decisions made, the open items, and where to resume. "
        "Keep it under 250 words. It is appended to today's log for you, and a fresh session would continue from it. "
        "Then carry on. If you need no more tools, just give your answer."
    )


def heading(now: datetime, percent: int) -> str:
    return f"## Checkpoint [{now:%H:%M}] — Context: {percent}%"


def body(task: str, said: str, calls: Iterable[tuple[str, Mapping[str, Any]]], resume: str) -> str:
    """What can be told without the agent's help."""
    steps = "\n".join(_step(tool, given) for tool, given in calls)
    parts = (("Task", abridged(task, 500)), ("Last steps", tail(steps, 700)), ("Last said", abridged(said, 700)))
    return "".join(f"**{name}:**\n{quote(text)}\n\n" for name, text in parts if text) + f"**Resume:** {resume}"


def notice(level: Level, percent: int, place: str, sequel: str) -> str:
    saved = f"Saved {_SAVED[level]} (task, last steps, last words) to {place}" if place else "Nothing could be saved"
    return f"{_SIGNS[level]} Context at {percent}%. {saved}. {sequel}"


def tagged_in(text: str) -> str:
    """What is between closed tags, outside code. Any other tag is only being talked about."""
    inner = (text[place][len(_OPENING) : -len(_CLOSING)].strip() for place in outside_code(_TAGGED, text))
    return "\n\n".join(filter(None, inner))


def summary_in(text: str) -> str:
    """Claude Code's compaction has the model think aloud before it sums up."""
    return found[1].strip() if (found := re.search(r"<summary>(.*)</summary>", text, re.DOTALL)) else text


def untagged(reply: str) -> str:
    """A reply without the checkpoint, which is in the log. One that has nothing else keeps its words."""
    rest = reply
    for place in reversed(outside_code(_TAGGED, reply)):
        rest = (rest[: place.start] + rest[place.stop :]).rstrip()
    if rest == reply:
        return reply
    return rest.strip() or tagged_in(reply) or reply


def quote(text: str) -> str:
    return as_quote(printable(text))


def abridged(text: str, size: int) -> str:
    """Both ends, within a size and a number of lines to match."""
    text = text if len(text.encode()) <= size else f"{head(text, size // 2)} […] {tail(text, size // 2)}"
    return text if text.count("\n") <= size // 25 else " ".join(text.split())


def _step(tool: str, given: Mapping[str, Any]) -> str:
    program = " ".join(re.findall(r"^[\w./-]+(?: [a-z][\w-]*)?(?= |$)", str(given.get("command", ""))))
    detail = next((str(given[key]) for key in _TELLING_INPUTS if given.get(key)), program)
    return one_line(f"{tool}: {detail}" if detail else tool, 120)
