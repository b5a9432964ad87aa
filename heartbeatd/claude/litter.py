"""What sessions leave beside their transcripts. Claude Code tidies only in sessions that last, and ours are short."""

import os
import re
from contextlib import suppress
from pathlib import Path

from heartbeatd.base.paths import AgentPaths
from heartbeatd.claude.home import ClaudeHome, id_prefix

_LOGS_KEPT = 50
_WATCH_TEST_IS_STALE = 60  # A live one lasts about 0.4 s.
_LONGEST_NAME = 200  # Past this, Claude Code ends a project folder's name with a hash.


def sweep(home: ClaudeHome, paths: AgentPaths, workspace: Path, now: float, logs_kept: int = _LOGS_KEPT) -> None:
    """It spares the logs of other agents, and of the user's own sessions."""
    projects = _folders_for(home, home.cache, workspace) + _folders_for(home, home.cache, paths.worktrees)
    logs = [log for project in set(projects) for log in _server_logs(home, project, id_prefix(paths.key))]
    for log in sorted(logs, key=lambda log: log.name, reverse=True)[logs_kept:]:  # Each is named by its time.
        home.remove_trace(log)
    for root in (home.cache, home.folder / "projects", home.scratch):
        _remove_empty_folders_of_worktrees(home, root, paths.worktrees)
    _remove_stale_watch_tests(home, now)


def _folders_for(home: ClaudeHome, root: Path, place: Path) -> list[Path]:
    """Those that are named after this place, or after one inside it."""
    name = _name_for(home, place)[:_LONGEST_NAME]
    return [folder for folder in home.inside(root) if folder.name.startswith(name)]


def _name_for(home: ClaudeHome, place: Path) -> str:
    return home.project_folder(Path(os.path.realpath(place))).name


def _server_logs(home: ClaudeHome, project: Path, session_prefix: str) -> list[Path]:
    """Each session writes one for each MCP server, ours included."""
    servers = (folder for folder in home.inside(project) if folder.name.startswith("mcp-logs-"))
    found = []
    for log in (log for server in servers for log in home.inside(server)):
        with suppress(OSError), home.fence.open(log) as file:
            if f'"sessionId":"{session_prefix}'.encode() in file.read(4096):
                found.append(log)
    return found


def _remove_empty_folders_of_worktrees(home: ClaudeHome, root: Path, worktrees: Path) -> None:
    """Only of those that are gone: a parked session may be about to write in its own."""
    pattern = re.compile(_name_for(home, worktrees) + "-([0-9a-f]{8})(-.*)?")
    for project in home.inside(root):
        if (found := pattern.fullmatch(project.name)) and not os.path.lexists(worktrees / found[1]):
            for folder in (*home.inside(project), project):
                with suppress(OSError), home.fence.place(folder) as place:
                    place.rmdir()


def _remove_stale_watch_tests(home: ClaudeHome, now: float) -> None:
    """A session tests file watching in a folder of its own, and leaves it behind if it ends during the test."""
    for folder in home.inside(home.scratch):
        with suppress(OSError):
            if folder.name.startswith("fswatch-probe-") and now - folder.lstat().st_mtime > _WATCH_TEST_IS_STALE:
                home.remove_trace(folder)
