"""The settings of a running daemon."""

import logging
from collections.abc import Mapping
from typing import Any

from heartbeatd.base.errors import SettingsError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.claude.environment import command_environment
from heartbeatd.config.agent import Settings, load_settings
from heartbeatd.system import journal

log = logging.getLogger(__name__)


class LiveSettings:
    """Holds the last good settings through a reload that fails."""

    def __init__(self, paths: AgentPaths, settings: Settings, overrides: Mapping[str, Any]) -> None:
        self.error: str | None = None
        self.edited = paths.settings_edited
        self._paths = paths
        self._settings = settings
        self._overrides = overrides
        journal.set_level(settings.log_level)

    def current(self) -> Settings:
        return self._settings

    def reload(self) -> None:
        self.edited = self._paths.settings_edited
        try:
            settings = load_settings(self._paths, self._overrides)
            if settings.io_dir_of(self._paths) != self._settings.io_dir_of(self._paths):
                raise SettingsError("cannot change io_dir while the agent runs. Restart it")
            self._check_repository(settings)
        except SettingsError as error:
            self.error = str(error)
            log.error("Keeping the last good settings: %s", error)
        else:
            self._settings, self.error = settings, None
            journal.set_level(settings.log_level)
            log.info("Reloaded the settings")

    def _check_repository(self, new: Settings) -> None:
        """One quick git, which has ended before the loop could reap it."""
        old = self._settings
        if new.worktree.enabled and (not old.worktree.enabled or new.workspace != old.workspace):
            from heartbeatd.plugins.worktrees.repository import Repository
            from heartbeatd.system.git import Git

            Repository(Git(new.workspace_of(self._paths), command_environment(new), time_limit=5))
