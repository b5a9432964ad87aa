"""Starts the daemon of one agent: takes its locks, and sets it up if it is new."""

import asyncio
import logging
import os
import signal
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from heartbeatd.base.errors import HeartbeatError, SettingsError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import Settings, load_settings
from heartbeatd.daemon.loops import Daemon, MakePlugins
from heartbeatd.daemon.settings import LiveSettings
from heartbeatd.mail.status import live_status
from heartbeatd.plugins.built_in import built_in
from heartbeatd.setup import workspace
from heartbeatd.store import durable
from heartbeatd.store.locks import Lock
from heartbeatd.system import journal

log = logging.getLogger(__name__)


def run(name: str, overrides: Mapping[str, Any], plugins: MakePlugins = built_in) -> None:
    paths = AgentPaths(name)
    workspace.refuse_name_of_a_pool(paths)
    journal.start_logging("heartbeatd", name)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until the loop can handle a reload.
    with closing(Lock(paths.lock)) as lock:
        # With no daemon, heartbeatctl takes the lock for a moment.
        if not lock.take(patience=0 if live_status(paths.status) else 5):
            holder = f" as process {other.pid}" if (other := live_status(paths.status)) else ""
            raise HeartbeatError(
                f"cannot start {name}: it is already running{holder}. See `heartbeatctl status {name}`"
            )
        settings = _set_up(paths, overrides)
        durable.make_folder(io_dir := settings.io_dir_of(paths))
        with closing(Lock(io_dir)) as io_lock:
            if not io_lock.take():
                raise SettingsError(f"cannot start {name}: another agent reads the inbox in {io_dir}. Change io_dir")
            asyncio.run(_serve(paths, LiveSettings(paths, settings, overrides), (lock, io_lock), plugins))


def _set_up(paths: AgentPaths, overrides: Mapping[str, Any]) -> Settings:
    settings = load_settings(paths, overrides)
    is_new = not paths.settings.exists()
    if is_new or not (settings.workspace or workspace.may_exist(paths.default_workspace)):
        workspace.initialise(paths)
        settings = load_settings(paths, overrides)
        log.info("Set up %s: its settings are in %s", paths.name, paths.settings)
        try:
            log.info("Marked %s trusted in %s", settings.workspace_of(paths), workspace.trust(paths, settings))
        except HeartbeatError as error:
            log.warning("%s", error)
    if settings.worktree.enabled:
        from heartbeatd.plugins.worktrees.workshop import Workshop

        Workshop(paths, settings)  # A folder that is no repository is a settings error.
    if "HEARTBEAT_INTERVAL" in os.environ:
        log.warning("HEARTBEAT_INTERVAL has no effect: idle ticks no longer exist, and an idle agent spends no tokens")
    return settings


async def _serve(paths: AgentPaths, settings: LiveSettings, locks: tuple[Lock, Lock], plugins: MakePlugins) -> None:
    await Daemon(paths, settings, locks, plugins).serve()  # It has to be built inside the loop.
