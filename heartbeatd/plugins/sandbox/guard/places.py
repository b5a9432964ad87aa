"""The paths from which git and Claude Code, run outside, take commands or instructions."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from heartbeatd.plugins.sandbox.guard import git_config

OF_CLAUDE_CODE = (".claude", ".mcp.json", "CLAUDE.md", "CLAUDE.local.md")
WITH_COMMANDS = (".claude/settings.json", ".claude/settings.local.json", ".mcp.json")
CONFIGS = ("config", "config.worktree")
_MOST_LINKS = 40  # As the kernel has it.
_NAMES_A_COMMAND = re.compile(
    r"core\.(fsmonitor|editor|pager|sshcommand|askpass|gitproxy)|(alias|pager)\..+|diff\.external|sequence\.editor"
    r"|.+\.(clean|smudge|process|textconv|command|driver|cmd|helper|program|difffilter)"
)


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def way_to(path: Path) -> Iterator[Path]:
    """Each link that is followed, and last the real path, which need not exist."""
    here, ahead, links = Path("/"), list(path.parts[1:]), 0
    while ahead and links < _MOST_LINKS:
        name = ahead.pop(0)
        step = here.parent if name == ".." else here / name
        if os.path.islink(step):
            yield step
            ahead[:0], links = step.readlink().parts, links + 1
        else:
            here = step
    if not ahead:
        yield here


def named_by(file: Path, prefix: str = "") -> Path:
    """The folder that a `.git` file, `commondir` or `gitdir` leads to."""
    name = git_config.start_of(file).removeprefix(prefix).rstrip("\r\n").partition("\0")[0]
    return real(file.parent / name)


def git_folder_of(checkout: Path) -> Path:
    git = checkout / ".git"
    return real(git) if os.path.isdir(git) else named_by(git, "gitdir: ")


def common_of(git_folder: Path) -> Path:
    return named_by(git_folder / "commondir")


def of_git(git_folder: Path, checkout: Path) -> Iterator[Path]:
    """The hooks, and what the config that applies there points at."""
    common = common_of(git_folder)
    yield common / "hooks"
    for config in (*git_config.owners_files(), common / "config", git_folder / "config.worktree"):
        for file, entry in git_config.with_includes(config):
            if entry.is_include:
                yield file.parent / os.path.expanduser(entry.value)
            elif entry.name in ("core.hookspath", "init.templatedir") and entry.value:
                yield (hooks := checkout / os.path.expanduser(entry.value))
                if hooks.name == "_":  # husky's hooks only call those in the folder above.
                    yield hooks.parent
            elif _NAMES_A_COMMAND.fullmatch(entry.name):
                yield from _scripts_in(entry.value.removeprefix("!"), checkout)


def of_claude_code(folder: Path) -> Iterator[Path]:
    """The project's files, and the scripts that its hooks and MCP servers name."""
    yield from (folder / name for name in OF_CLAUDE_CODE)
    for name in WITH_COMMANDS:
        commands: list[str] = []
        with suppress(ValueError, RecursionError, TypeError):
            json.loads(git_config.start_of(folder / name), object_hook=lambda each: commands.extend(_commands(each)))  # noqa: B023
        for command in commands:
            yield from _scripts_in(re.sub(r"\$\{?CLAUDE_PROJECT_DIR\}?", ".", command), folder)


def _commands(table: dict[str, str]) -> list[str]:
    return [f"{table['command']} {shlex.join(table.get('args', ()))}"] if "command" in table else []


def _scripts_in(command: str, cwd: Path) -> Iterator[Path]:
    """The program, and a script that it is given. Any other file that it names may be one that it is to change."""
    with suppress(ValueError):
        words = shlex.shlex(command, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        before = ""
        for word in filter(str.isprintable, words):  # JSON can spell what no path may hold.
            path = cwd / os.path.expanduser(word)
            is_script = path.suffix in (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
            is_program = (not before and "/" in word) or before in ("sh", "bash")
            is_run = os.path.isfile(path) and (is_script or is_program or os.access(path, os.X_OK))
            if is_run or (is_program and "/" in word and not os.path.lexists(path)):
                yield path
            before = word
