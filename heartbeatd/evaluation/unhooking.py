"""Keeps the hooks of Claude Code's own settings out of a throwaway run. They may send or change anything.

Claude Code can switch off all hooks, which would include ours, or leave out a whole source of settings. So a user who
has hooks is left out as a source, and the rest of what that holds is given to the copy of the workspace.
"""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import decode
from heartbeatd.claude.configuration import Json, layers_of
from heartbeatd.claude.environment import home_of
from heartbeatd.config.agent import Settings
from heartbeatd.store import durable
from heartbeatd.store.fence import NO_FENCE

_WITH_HOOKS = ("hooks", "enabledPlugins")
_BESIDE_ITS_FILE = re.compile(r"^(Read|Edit)\(/(?!/)")


def remove_from(path: Path) -> None:
    """For a project's file. A broken one is Claude Code's to judge."""
    with suppress(OSError, ValueError):
        settings = json.loads(decode(path.read_bytes()))
        if isinstance(settings, dict) and _has_hooks(settings):
            path.write_text(json.dumps(_unhooked(settings), indent=2))


def leave_out_the_users(settings: Settings, paths: AgentPaths) -> tuple[Settings, dict[str, str]]:
    """The settings of a run in a copy, and the variables that its session needs besides."""
    claude, copy = settings.claude, settings.workspace_of(paths)
    if settings.sandbox.enabled:  # Its home has none of the user's settings.
        return settings, {}
    found = layers_of(home_of(paths, settings), copy, claude.args, NO_FENCE)
    layers = {layer.source: layer for layer in found if layer.source != "managed"}
    user = layers.pop("user", None)
    if not user or not _has_hooks(user.content):
        return settings, {}
    content, folder = _unhooked(user.content), user.path.parent
    variables = content.pop("env", None)  # They may be secret, and the model can read the copy.
    variables = {name: str(value) for name, value in variables.items()} if isinstance(variables, dict) else {}
    content = _merged(_anchored(content, folder), layers["project"].content if "project" in layers else {})
    durable.make_folder(copy / ".claude")
    durable.replace(copy / ".claude/settings.json", json.dumps(content).encode())
    (above := copy.parent / ".claude").mkdir()  # Claude Code reads the instructions of the folders above.
    with suppress(OSError):
        shutil.copy(folder / "CLAUDE.md", above)
    with suppress(OSError):
        shutil.copytree(folder / "rules", above / "rules")
    claude = replace(
        claude,
        args=(*claude.args, f"--setting-sources={','.join(dict.fromkeys(['project', *layers]))}"),
        env={name: value for name, value in claude.env.items() if name not in variables},
    )
    return replace(settings, claude=claude), variables


def _has_hooks(settings: Json) -> bool:
    return any(map(settings.get, _WITH_HOOKS))


def _unhooked(settings: Json) -> Json:
    return {key: value for key, value in settings.items() if key not in _WITH_HOOKS}


def _anchored(value: Any, folder: Path) -> Any:
    """A rule's path that starts with one slash depends on where its file is."""
    if isinstance(value, dict):
        return {key: _anchored(each, folder) for key, each in value.items()}
    if isinstance(value, list):
        return [_anchored(each, folder) for each in value]
    return _BESIDE_ITS_FILE.sub(lambda rule: f"{rule[1]}(/{folder}/", value) if isinstance(value, str) else value


def _merged(weaker: Any, stronger: Any) -> Any:
    if isinstance(weaker, dict) and isinstance(stronger, dict):
        return weaker | {key: _merged(weaker.get(key), value) for key, value in stronger.items()}
    return weaker + stronger if isinstance(weaker, list) and isinstance(stronger, list) else stronger
