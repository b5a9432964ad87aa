"""A permission request, and the rule that would have allowed it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from heartbeatd.claude.hooks import Payload, path_rule

EDITORS = ("Edit", "Write", "NotebookEdit", "MultiEdit")


@dataclass(frozen=True)
class PermissionRequest:
    """A tool call that needs a person's leave, with the rules that would allow it."""

    ticket: str
    tool: str
    input: str
    rules: tuple[str, ...]


def request_from(payload: Payload, ticket: str) -> PermissionRequest:
    suggested = [
        f"{rule.get('toolName')}({rule['ruleContent']})" if rule.get("ruleContent") else str(rule.get("toolName"))
        for suggestion in payload.permission_suggestions or ()
        for rule in suggestion.get("rules") or ()
    ]
    rules = suggested or [rule_for(payload.tool_name, payload.tool_input)]
    if payload.tool_name == "Bash":  # No rule for a command lets it redirect to a file outside the workspace.
        folders = (each for some in payload.permission_suggestions or () for each in some.get("directories") or ())
        rules += [path_rule("Edit", Path(folder, "**")) for folder in folders]
    return PermissionRequest(ticket, payload.tool_name, describe_input(payload.tool_input), tuple(rules))


def rule_for(tool: str, given: dict[str, Any]) -> str:
    if tool == "Bash":
        return f"Bash({given.get('command', '')})"
    if (tool in EDITORS or tool == "Read") and (path := given.get("file_path") or given.get("notebook_path")):
        return path_rule("Read" if tool == "Read" else "Edit", Path(str(path)))
    return tool


def describe_input(given: dict[str, Any]) -> str:
    """A lone command is shown as it is. Anything more is shown whole, since a person may approve it on sight."""
    shown = {key: value for key, value in given.items() if key not in ("description", "timeout")}
    return str(shown["command"]) if shown.keys() == {"command"} else json.dumps(shown, ensure_ascii=False)
