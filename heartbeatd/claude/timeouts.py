"""How long Claude Code lets a tool call take. No I/O."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

_BASH = 120.0
_MCP = 600.0  # Ours. Claude Code's own is more than a day.
_SHORTEST_FOR_A_SERVER = 1.0  # It ignores less.


@dataclass(frozen=True)
class Timeouts:
    """In seconds."""

    bash: float
    longest_bash: float
    mcp: float
    servers: Mapping[str, float]  # By how their tools' names start.

    @classmethod
    def of(cls, variables: Mapping[str, str], servers: Iterable[tuple[str, Mapping[str, Any]]]) -> Self:
        """Where it is not certain which value holds, the longest is taken: Claude Code itself ends a call in time."""
        bash = _seconds(variables.get("BASH_DEFAULT_TIMEOUT_MS")) or _BASH
        longest_bash = _seconds(variables.get("BASH_MAX_TIMEOUT_MS")) or math.inf
        silence = _seconds(variables.get("CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT"))
        mcp = _seconds(variables.get("MCP_TOOL_TIMEOUT")) or max(silence, _MCP)
        by_prefix: dict[str, float] = {}
        for name, server in servers:
            prefix = f"mcp__{re.sub(r'[^A-Za-z0-9_-]', '_', name)}__"
            own = _seconds(server.get("timeout"))
            by_prefix[prefix] = max(by_prefix.get(prefix, 0), own if own >= _SHORTEST_FOR_A_SERVER else mcp)
        return cls(bash, max(bash, longest_bash), mcp, by_prefix)

    def of_call(self, tool: str, given: object) -> float:
        """`given` is the call's own `timeout`."""
        if tool == "Bash":
            return min(_seconds(given) or self.bash, self.longest_bash)
        if tool.startswith("mcp__"):
            return max((each for prefix, each in self.servers.items() if tool.startswith(prefix)), default=self.mcp)
        return 0


def _seconds(milliseconds: object) -> float:
    """0 if it is no number. Claude Code also takes `1e6`, `900_000`, `900,000` and `900000ms`."""
    number = re.match(r"\s*\+?([0-9]+(\.[0-9]+)?([eE]\+?[0-9]+)?)", re.sub("[_,]", "", str(milliseconds)))
    return float(number[1]) / 1000 if number else 0
