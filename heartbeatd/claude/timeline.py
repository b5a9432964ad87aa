"""A run's tool calls with their results, and what the model said between them, from its transcript."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import msgspec

from heartbeatd.claude.past import LARGEST_CONFINED, lines_of
from heartbeatd.claude.transcript import Block
from heartbeatd.store import records
from heartbeatd.store.fence import Fence

_MOST_KEPT = 20_000  # Characters of each text.


class _Block(Block):
    """With a tool's result, which the daemon has no need to decode."""

    content: "str | list[_Block] | None" = None


class _Message(msgspec.Struct):
    """What the model or the user said."""

    content: str | list[_Block] = ""


class _Line(msgspec.Struct):
    """A line of the conversation."""

    type: str
    timestamp: datetime
    message: _Message


@dataclass
class Step:
    """A tool call, or with no `tool` the model's words."""

    at: float
    tool: str = ""
    input: dict[str, str] = field(default_factory=dict)
    text: str = ""  # The words, or the call's result.
    failed: bool = False
    seconds: float | None = None  # None if the call has no result.


def steps_in(
    path: Path, fence: Fence, since: float, until: float = math.inf, first: int = 0, most: int = 100
) -> list[Step]:
    """At most so many, from the `first` on. A fork repeats earlier runs, hence the times. Raises OSError."""
    steps: list[Step] = []
    unanswered: dict[str, Step] = {}
    number = 0
    for at, role, block in _blocks(path, fence, since, until):
        if step := unanswered.pop(block.tool_use_id, None):
            step.text, step.failed, step.seconds = _result(block), bool(block.is_error), max(at - step.at, 0)
        elif role == "assistant" and (block.type == "tool_use" or block.text.strip()):
            if first <= number < first + most:
                given = {name: _as_text(value) for name, value in block.input.items()}
                steps.append(Step(at, block.name, given, block.text[:_MOST_KEPT]))
                if block.id:
                    unanswered[block.id] = steps[-1]
            number += 1
        if len(steps) == most and not unanswered:
            break
    return steps


def _blocks(path: Path, fence: Fence, since: float, until: float) -> Iterator[tuple[float, str, _Block]]:
    with fence.open(path, LARGEST_CONFINED) as file:
        for raw in lines_of(file, fence):
            line = records.decode_line(raw, _Line)
            if line and not isinstance(line.message.content, str):
                at = line.timestamp.timestamp() if line.timestamp.tzinfo else 0
                if since <= at < until:
                    yield from ((at, line.type, block) for block in line.message.content)


def _result(block: _Block) -> str:
    if isinstance(block.content, list):
        return "\n".join(part.text or f"({part.type})" for part in block.content)[:_MOST_KEPT]
    return (block.content or "")[:_MOST_KEPT]


def _as_text(value: object) -> str:
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:_MOST_KEPT]
