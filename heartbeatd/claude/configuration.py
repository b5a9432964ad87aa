"""What Claude Code's own settings say for a session in one workspace. A file that it cannot use says nothing."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from glob import glob
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from heartbeatd.base.text import decode
from heartbeatd.claude.home import ClaudeHome
from heartbeatd.store.fence import NO_FENCE, Fence

Json = dict[str, Any]

_MANAGED = Path("/etc/claude-code")
_HOOK_TIMEOUT = 600


class Layer(NamedTuple):
    """One settings file."""

    source: str  # As `--setting-sources` spells it, or "managed".
    path: Path
    content: Json


class Configuration:
    """The files are read once, when this is made. `args` are the user's own arguments for `claude`."""

    def __init__(self, env: Mapping[str, str], workspace: Path, args: Sequence[str], fence: Fence = NO_FENCE) -> None:
        self._env, self._workspace, self._args = env, workspace, args
        self._fence = fence
        home = ClaudeHome(env)
        self._state = _read(home.state_file, fence)
        self._layers = layers_of(home, workspace, args, fence)

    @property
    def files(self) -> list[Path]:
        """Those that it reads settings or MCP servers from, apart from its state, which every session rewrites."""
        return [*(layer.path for layer in self._layers), *self._mcp_files()]

    @property
    def objections(self) -> list[str]:
        """Why Claude Code cannot use some of the files. One that a sandbox does not show is none of its files."""
        seen = (
            path
            for path in dict.fromkeys(self.files)
            if path.is_relative_to(_MANAGED) or self._fence.shows(Path(os.path.realpath(path)))
        )
        return [objection for path in seen if (objection := _objection_to(path, self._fence))]

    def setting(self, key: str) -> tuple[Any, Path | None]:
        """The value that wins, and the file that sets it."""
        for layer in reversed(self._layers):
            if key in layer.content:
                return layer.content[key], layer.path
        return None, None

    @property
    def voids_rules(self) -> Path | None:
        """The managed file by which only managed permission rules count, if there is one."""
        key = "allowManagedPermissionRulesOnly"
        layers = [layer for layer in self._layers if layer.source == "managed" and key in layer.content]
        return layers[-1].path if layers and layers[-1].content[key] is True else None

    @property
    def allow_rules(self) -> list[str]:
        return [rule for layer in self._layers for rule in _texts(_table(layer.content, "permissions"), "allow")]

    def variables(self, with_project: bool = True) -> dict[str, str]:
        """The environment as Claude Code comes to see it: each file's `env` wins over what it was started with."""
        layers = [layer for layer in self._layers if with_project or layer.source in ("user", "managed")]
        variables = dict(self._env)
        for content in (self._state, *(layer.content for layer in layers)):
            for name, value in _table(content, "env").items():
                variables[name] = value if isinstance(value, str) else json.dumps(value)
        return variables

    def deny_rules(self) -> Iterator[tuple[str, Path]]:
        """Each with the folder of the file that holds it."""
        for layer in self._layers:
            rules = _table(layer.content, "permissions").get("deny")
            yield from ((str(rule), layer.path.parent) for rule in (rules if isinstance(rules, list) else ()))
        for option in ("--disallowedTools", "--disallowed-tools"):
            for given in _values_of(option, self._args):
                yield from ((rule, self._workspace) for rule in re.findall(r"[^\s,(]+(?:\(.*?\))?", given))

    def mcp_servers(self) -> Iterator[tuple[str, Json]]:
        """Every definition that it might use. One name can have several."""
        for holder in self._mcp_holders:
            servers = _table(holder, "mcpServers")
            yield from ((name, _table(servers, name)) for name in servers)

    def mcp_servers_in_use(self) -> frozenset[str]:
        """The names, less those that are plainly switched off."""
        if "--strict-mcp-config" in self._args:
            return frozenset(name for holder in self._mcp_arguments() for name in _table(holder, "mcpServers"))
        names = {name for name, _ in self.mcp_servers()}
        for holder in (*self._projects(), *(layer.content for layer in self._layers)):
            names -= {*_texts(holder, "disabledMcpServers"), *_texts(holder, "disabledMcpjsonServers")}
        return frozenset(names)

    @cached_property
    def _mcp_holders(self) -> list[Json]:
        in_files = (_read(path, self._fence) for path in self._mcp_files())
        return [self._state, *self._projects(), *in_files, *self._mcp_arguments()]

    @cached_property
    def _folders(self) -> list[Path]:
        """The real workspace, and those above it."""
        workspace = Path(os.path.realpath(self._workspace))
        return [workspace, *workspace.parents]

    def _projects(self) -> list[Json]:
        return [_table(_table(self._state, "projects"), str(folder)) for folder in self._folders]

    def _mcp_arguments(self) -> Iterator[Json]:
        for given in _values_of("--mcp-config", self._args):
            with suppress(ValueError, RecursionError):
                yield _parse(given) if given.lstrip().startswith("{") else _read(self._workspace / given, self._fence)

    def _mcp_files(self) -> list[Path]:
        named = (given for given in _values_of("--mcp-config", self._args) if not given.lstrip().startswith("{"))
        return [
            *(folder / ".mcp.json" for folder in self._folders),
            *(self._folders[0] / name for name in named),
            _MANAGED / "managed-mcp.json",
        ]


def hook_timeout(home: ClaudeHome, workspace: Path, args: Sequence[str], event: str, fence: Fence) -> float:
    """How long their own hooks for an event may take; 0 if there are none. Read afresh, as Claude Code does."""
    timeouts = [0.0]
    for layer in layers_of(home, workspace, args, fence):
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            groups = layer.content["hooks"][event]
            awaited = (hook for group in groups for hook in group["hooks"] if not hook.get("async"))
            timeouts += [float(hook.get("timeout", _HOOK_TIMEOUT)) for hook in awaited]
    return max(timeouts)


def is_on(env: Mapping[str, str], name: str) -> bool:
    return env.get(name, "").strip().lower() in ("1", "true", "yes", "on")


def _objection_to(path: Path, fence: Fence) -> str:
    """Why Claude Code cannot use this file, or "". It need not exist."""
    try:
        _parse(decode(_bytes_of(path, fence)))
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}"
    except (ValueError, RecursionError) as error:
        return f"{path} is not JSON: {error}"
    return ""


def layers_of(home: ClaudeHome, workspace: Path, args: Sequence[str], fence: Fence) -> list[Layer]:
    """Weakest first."""
    own = {
        "user": home.folder / "settings.json",
        "project": workspace / ".claude/settings.json",
        "local": workspace / ".claude/settings.local.json",
    }
    if chosen := _values_of("--setting-sources", args):
        own = {source: path for source, path in own.items() if source in chosen[-1]}
    # Like Claude Code, glob skips hidden files.
    drop_ins = map(Path, sorted(glob(f"{_MANAGED}/managed-settings.d/*.json")))
    managed = [("managed", path) for path in (_MANAGED / "managed-settings.json", *drop_ins)]
    return [Layer(source, path, _read(path, fence)) for source, path in (*own.items(), *managed)]


def _values_of(option: str, args: Sequence[str]) -> list[str]:
    values: list[str] = []
    for index, argument in enumerate(args):
        if argument == option:
            values += takewhile(lambda value: not value.startswith("-"), args[index + 1 :])
        elif argument.startswith(f"{option}="):
            values.append(argument.partition("=")[2])
    return values


def _bytes_of(path: Path, fence: Fence) -> bytes:
    return (NO_FENCE if path.is_relative_to(_MANAGED) else fence).read(path)


def _read(path: Path, fence: Fence) -> Json:
    try:
        return _parse(decode(_bytes_of(path, fence)))
    except (OSError, ValueError, RecursionError):
        return {}


def _parse(text: str) -> Json:
    if not isinstance(content := json.loads(text.strip() or "{}"), dict):
        raise ValueError("expected an object")
    return content


def _texts(content: Json, key: str) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value := content.get(key), list) else []


def _table(content: Json, key: str) -> Json:
    return value if isinstance(value := content.get(key), dict) else {}
