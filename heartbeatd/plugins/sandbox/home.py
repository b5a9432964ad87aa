"""The private home: HOME for all that is confined, where Claude Code keeps its files apart from the user's."""

import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import expand
from heartbeatd.claude.home import ClaudeHome, private, with_trust
from heartbeatd.plugins.sandbox.guard import git_config
from heartbeatd.store import durable
from heartbeatd.store.fence import Fence
from heartbeatd.system.bubblewrap import Mount
from heartbeatd.system.git import identity

log = logging.getLogger(__name__)

_KEY_IS_KNOWN_BY = 20  # Its last characters.
# Else git would try to write the repository's config, `objects/info` or `packed-refs`, which may be read-only.
_GIT_DEFAULTS = """\
[branch]
\tautoSetupMerge = false
[push]
\tdefault = current
[gc]
\tauto = 0
\twriteCommitGraph = false
[repack]
\tupdateServerInfo = false
[core]
\texcludesFile = ~/.gitignore
"""
# Else `git stash -u` and `git clean` would fail to remove that folder, which is a mount.
_ALSO_IGNORED = "/.claude/"


class PrivateHome:
    """It lasts from run to run."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.realpath(folder))
        self._claude: ClaudeHome = private(folder)

    @property
    def has_login(self) -> bool:
        return os.path.lexists(self._claude.folder / ".credentials.json")

    def mounts(self) -> list[Mount]:
        """Its Claude Code settings are the owner's to edit: with them it could give itself every permission."""
        settings = self._claude.folder / "settings.json"
        self._claude.fence.create(settings, b"{}\n")
        self._claude.fence.make_folder(self._claude.statuses)
        return [Mount("write", self.folder), Mount("read", settings), Mount("scratch", self._claude.statuses)]

    def introduce_to_git(self, agent: str, fence: Fence) -> None:
        """Once. As without a sandbox, commits bear the user's name and leave out what the user always ignores."""
        if os.path.lexists(config := self.folder / ".gitconfig"):
            return
        entries = (entry for file in git_config.owners_files() for _, entry in git_config.with_includes(file, False))
        known = {entry.name: entry for entry in entries}
        name = known["user.name"].text if "user.name" in known else f"name = {agent}"
        email = known["user.email"].text if "user.email" in known else f"email = {identity(agent)['GIT_AUTHOR_EMAIL']}"
        named = known.get("core.excludesfile")
        path = expand(named.value) if named else git_config.owners_folder() / "ignore"
        # It could be a link of the agent's.
        ignored = "" if fence.is_on_the_way_to(path) else git_config.start_of(path)
        durable.create(self.folder / ".gitignore", os.fsencode(f"{ignored}\n{_ALSO_IGNORED}\n"))
        durable.create(config, os.fsencode(f"[user]\n\t{name}\n\t{email}\n{_GIT_DEFAULTS}"))

    def environment(self, outside: Mapping[str, str]) -> dict[str, str]:
        """Without what names the user's own folders."""
        kept = {name: value for name, value in outside.items() if not name.startswith(("XDG_", "CLAUDE_CONFIG_DIR"))}
        path = os.pathsep.join((outside["PATH"], str(self.folder / ".local/bin")))
        temporary = dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR"), "/tmp")
        # With IS_SANDBOX, Claude Code lets root bypass its permissions.
        return kept | temporary | {"HOME": str(self.folder), "PATH": path, "IS_SANDBOX": "1"}

    def answer_dialogs(self, cwd: Path, api_key: str) -> None:
        """Those of a first start. Nobody is there to answer them, and in here each is harmless."""
        try:
            state = self._claude.state()
        except HeartbeatError as error:
            log.warning("Starting the sandbox's Claude Code state afresh: %s", error)
            state = {}
        answered = with_trust(state, os.path.realpath(cwd)) | {"hasCompletedOnboarding": True}
        if api_key:
            answered["customApiKeyResponses"] = {"approved": [api_key[-_KEY_IS_KNOWN_BY:]], "rejected": []}
        if answered != state:
            durable.replace(self._claude.state_file, json.dumps(answered, indent=2).encode())
