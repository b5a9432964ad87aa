"""What the calls of Claude Code's built-in tools mean. No I/O."""

from pathlib import Path

from heartbeatd.claude.events import ToolCall
from heartbeatd.claude.permissions import EDITORS

_TELLING_ARGUMENTS = ("command", "pattern", "url", "query", "description", "skill", "text", "prompt")


def summary_of(call: ToolCall, workspace: Path) -> str:
    """The one argument that says most about a call."""
    arguments = (call.input.get(name) for name in _TELLING_ARGUMENTS)
    return _path_in(call, workspace) or next((each for each in arguments if each and isinstance(each, str)), "")


def command_in(call: ToolCall) -> str:
    return str(call.input.get("command", "")) if call.tool == "Bash" else ""


def file_changed_by(call: ToolCall, workspace: Path) -> str:
    return _path_in(call, workspace) if call.tool in EDITORS else ""


def _path_in(call: ToolCall, workspace: Path) -> str:
    """From the workspace, if it is inside."""
    path = call.input.get("file_path") or call.input.get("notebook_path") or ""
    return str(path).removeprefix(f"{workspace}/")
