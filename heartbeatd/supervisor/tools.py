"""The agent's own tools: how a plug-in describes one, and how a call reaches it."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.text import one_line
from heartbeatd.claude.events import OwnToolCalled
from heartbeatd.claude.launch import ToolSpec

if TYPE_CHECKING:
    from heartbeatd.supervisor.run import Run

log = logging.getLogger(__name__)


class Arguments(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A tool's arguments are the fields of a subclass. One with a default is optional."""


A = TypeVar("A", bound=Arguments)


@dataclass(frozen=True)
class Tool(Generic[A]):
    """`act` returns what to tell the model, or raises HeartbeatError. A retried run may call it again."""

    name: str
    description: str  # It is in every request, so keep it short, and the same from run to run.
    arguments: type[A]
    act: Callable[["Run", A], Awaitable[str]]
    most_calls: int = 200  # In one run, so that a model in a loop floods nobody.

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, _schema(self.arguments))


class Toolbox:
    """The tools of one run."""

    def __init__(self, run: "Run", tools: Sequence[Tool[Any]]) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self._run = run
        self._calls: Counter[str] = Counter()

    async def answer(self, call: OwnToolCalled) -> None:
        fields = self._run.log_fields
        try:
            call.answer(await self._act(call), False)
        except HeartbeatError as error:
            log.info("The tool %s refused a call", one_line(call.name), extra=fields)
            call.answer(str(error), True)
        except OSError as error:
            log.warning("The tool %s failed: %s", call.name, describe(error), extra=fields)
            call.answer(f"It failed: {describe(error)}. Say so in your reply", True)
        except Exception:  # Whatever a model passes must not end the daemon.
            log.exception("The tool %s failed", call.name, extra=fields)
            call.answer("It failed unexpectedly, and the agent's log says why. Say so in your reply", True)

    async def _act(self, call: OwnToolCalled) -> str:
        if not (tool := self.tools.get(call.name)):
            raise HeartbeatError(f"This run has no tool {call.name}. It has: {', '.join(self.tools)}")
        self._calls[tool.name] += 1
        if self._calls[tool.name] > tool.most_calls:
            raise HeartbeatError(f"A run may call {tool.name} {tool.most_calls} times. Put the rest in your reply")
        given = call.arguments
        if isinstance(given, dict):  # Models write null for what they leave out.
            given = {name: value for name, value in given.items() if value is not None}
        try:
            arguments = msgspec.convert(given, tool.arguments, strict=False)
        except msgspec.ValidationError as error:
            names = ", ".join(tool.spec.schema["properties"]) or "no arguments"
            raise HeartbeatError(f"{error}. {tool.name} takes {names}") from None
        return await tool.act(self._run, arguments)


@cache
def _schema(arguments: type[Arguments]) -> dict[str, Any]:
    """Without titles and defaults, which cost tokens and tell the model nothing."""
    _, definitions = msgspec.json.schema_components([arguments])
    schema = definitions[arguments.__name__]
    properties = {
        name: {key: value for key, value in each.items() if key != "default"}
        for name, each in schema["properties"].items()
    }
    return {"type": "object", "properties": properties, "required": schema["required"]}
