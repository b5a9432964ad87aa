"""What a session tells of. Outside this package, nobody looks at its hooks or its transcript."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from heartbeatd.base.events import Event
from heartbeatd.claude.permissions import PermissionRequest


class ToolCall(NamedTuple):
    """One call of a tool by the model."""

    id: str
    tool: str
    input: dict[str, Any]


class Progress(NamedTuple):
    """What a session has done so far."""

    model_answered: bool = False
    is_mid_turn: bool = False  # The model's last answer called a tool, so another answer will follow.
    tool: str | None = None  # The one that runs now.
    tools: Mapping[str, int] = {}  # How often each was called.
    recent_calls: tuple[ToolCall, ...] = ()
    denied: tuple[ToolCall, ...] = ()
    last_text: str = ""
    context_used: int = 0  # In per cent.
    context_inherited: int = 0  # The same, when it was forked.
    tokens: Mapping[str, int] = {}
    cost: float = 0
    transcript: Path | None = None
    version: str = ""  # Of Claude Code, once its transcript says.


class Progressed(Event, frozen=True):
    """The session's state or its `Progress` has changed. Changes that come together are told once."""


class ToolStarted(Event, frozen=True):
    """The model has called a tool, which may yet be denied."""

    call: ToolCall


class ToolEnded(Event, frozen=True):
    """A call has its result. One that was denied has failed."""

    call: ToolCall
    failed: bool


class Said(Event, frozen=True):
    """The model has written a text, on the way or as its reply."""

    text: str


class OwnToolCalled(Event, frozen=True):
    """The model has called one of the agent's own tools, and waits for `answer(text, failed)`."""

    name: str
    arguments: object
    answer: Callable[[str, bool], None]


class BetweenRequests(Event, frozen=True):
    """A steerable session has the results of its tools, and waits to be told to `go_on` or to `halt`."""


class PermissionAsked(Event, frozen=True):
    """A tool call waits until the session is given an answer."""

    request: PermissionRequest


class Compacted(Event, frozen=True):
    """Claude Code has replaced the conversation with a summary of it."""

    summary: str
