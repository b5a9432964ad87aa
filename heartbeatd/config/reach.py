"""Whether a confined agent has a say in a program that is to run outside. Hooks and `[voice]` serve all agents."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from heartbeatd.base.errors import SettingsError
from heartbeatd.base.paths import AgentPaths, agent_names
from heartbeatd.config.agent import load_settings
from heartbeatd.config.salvage import salvaged_settings
from heartbeatd.store.fence import Fence
from heartbeatd.store.files import open_to_read

_LONGEST_FIRST_LINE = 256  # The kernel reads no more.


def fences_of_all() -> dict[str, Fence]:
    """Of each confined agent, by its name."""
    fences = {}
    for paths in map(AgentPaths, agent_names()):
        if (settings := salvaged_settings(paths)).sandbox.enabled:
            with suppress(SettingsError):
                settings = load_settings(paths)
            fences[paths.name] = settings.fence_of(paths)
    return fences


def objection_to_running(argv: Sequence[str], cwd: Path, fences: Mapping[str, Fence]) -> str:
    """Why this command is not safe, or "". What the program goes on to load by itself cannot be known."""
    writable = {name: Fence(fence.folders, hidden=fence.hidden) for name, fence in fences.items() if fence}
    for path in _files_of(argv, cwd) if writable else ():
        for name, fence in writable.items():
            if fence.is_on_the_way_to(path):
                return f"{path} is in, or reached through, a folder that the agent {name} can write"
    return ""


def _files_of(argv: Sequence[str], cwd: Path) -> Iterator[Path]:
    """Each place where the program is looked for, its interpreter, and the paths in its arguments."""
    for folder in [""] if "/" in argv[0] else os.get_exec_path():
        yield (program := cwd / folder / argv[0])
        if os.path.isfile(program) and os.access(program, os.X_OK):
            yield from _paths_in([_interpreter_of(program)], cwd)
            break
    yield from _paths_in(argv[1:], cwd)


def _interpreter_of(program: Path) -> str:
    with suppress(OSError), open_to_read(program) as file:
        if (line := file.readline(_LONGEST_FIRST_LINE)).startswith(b"#!"):
            return os.fsdecode(line[2:])
    return ""


def _paths_in(arguments: Iterable[str], cwd: Path) -> Iterator[Path]:
    """An argument may be a path, an option with one, or a line for a shell."""
    for argument in arguments:
        for word in (argument, *re.findall(r"""[^\s=;&|<>()'"]+""", argument)):
            if "\0" not in word and ("/" in word or os.path.isfile(cwd / word)):
                yield cwd / os.path.expanduser(word)
