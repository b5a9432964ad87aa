"""Wires one agent's loops together. If any of them fails, the daemon exits, and systemd starts it again."""

import asyncio
import logging
import shutil
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from heartbeatd import __version__
from heartbeatd.base.paths import AgentPaths
from heartbeatd.claude.session import Session
from heartbeatd.daemon.command_reader import CommandReader
from heartbeatd.daemon.inbox_reader import InboxReader
from heartbeatd.daemon.keeper import Displaced, Keeper
from heartbeatd.daemon.outbox_writer import OutboxWriter
from heartbeatd.daemon.settings import LiveSettings
from heartbeatd.daemon.status import StatusWriter
from heartbeatd.daemon.viewers import Viewers
from heartbeatd.mail.events import Closed
from heartbeatd.mail.history import TROUBLE
from heartbeatd.store.locks import Lock
from heartbeatd.store.watch import Bell, Watcher
from heartbeatd.supervisor.events import Announced, Blocked, SettingsChanged, StatusChanged
from heartbeatd.supervisor.plugin import Plugin
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.supervisor import Supervisor
from heartbeatd.system.notify import Notifier
from heartbeatd.system.processes import Children

log = logging.getLogger(__name__)

MakePlugins = Callable[[Services], Sequence[Plugin]]
_TIME_TO_END_SESSIONS = 15


class Daemon:
    """One agent, from the moment that its locks are held."""

    def __init__(
        self, paths: AgentPaths, settings: LiveSettings, locks: tuple[Lock, Lock], make_plugins: MakePlugins
    ) -> None:
        self._settings = settings
        self._stopped = Bell()
        self._notifier = Notifier()
        self._services = services = Services.open(paths, settings.current, Children(paths.key))
        services.events.subscribe(Closed, _log_closed)
        services.events.subscribe(Blocked, _log_blocked)
        self._plugins = plugins = make_plugins(services)
        watcher = Watcher()
        self._viewers = Viewers(services, watcher)
        start_session = partial(Session, paths, services.children)
        self._supervisor = Supervisor(services, plugins, start_session, self._viewers.someone_can_type)
        self._inbox = InboxReader(services, watcher, plugins)
        self._outbox = OutboxWriter(services, watcher)
        self._status = StatusWriter(services, plugins, self._supervisor, settings, self._notifier)
        self._commands = CommandReader(services, watcher, plugins, self._supervisor, self._inbox, self._status)
        self._keeper = Keeper(services, watcher, locks, self._status.file)

    async def serve(self) -> None:
        await self._start()
        displaced: Exception | None = None
        try:
            await self._run_loops()
        except* Displaced as errors:
            displaced = errors.exceptions[0]
        finally:
            await self._supervisor.sessions.close()
            self._services.events.publish(Announced("agent:shutdown", {}))
            for plugin in self._plugins:
                await plugin.close()
            if not displaced:
                with suppress(OSError):
                    self._services.queue.flush()
                shutil.rmtree(self._services.paths.runtime, ignore_errors=True)
        if displaced:
            raise displaced
        log.info("Stopped")

    async def _start(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._reload)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stop)
        if ended := await self._services.children.end_leftovers():
            log.warning("Ended %d processes that an earlier daemon left", ended)
        shutil.rmtree(self._services.paths.runtime, ignore_errors=True)
        await self._viewers.listen()
        self._commands.watch()
        self._services.events.publish(Announced("agent:startup", {"version": __version__}))
        with suppress(OSError):  # The loop tries again, and reports it.
            await self._inbox.take()
        self._status.write()
        self._notifier.ready()
        log.info("heartbeatd %s is ready. The inbox is %s", __version__, self._services.queue.inbox)

    async def _run_loops(self) -> None:
        loops = (
            self._keeper.run(),
            self._inbox.run(),
            self._viewers.run(),
            self._outbox.run(),
            self._commands.run(),
            self._status.run(),
            self._notifier.feed_watchdog(lambda: self._supervisor.is_alive),
            *(plugin.run() for plugin in self._plugins),
        )
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(loop) for loop in loops]
            supervising = group.create_task(self._supervisor.run())
            await self._stopped.wait()
            # On a full disk the supervisor could wait for ever. Its run is then repeated after the restart.
            await asyncio.wait([supervising], timeout=self._services.settings.limits.stop_grace + _TIME_TO_END_SESSIONS)
            for task in (supervising, *tasks):
                task.cancel()

    def _stop(self) -> None:
        log.info("Stopping")
        self._notifier.stopping(self._services.settings.limits.stop_grace + 2 * _TIME_TO_END_SESSIONS)
        self._supervisor.stop()
        self._stopped.ring()

    def _reload(self) -> None:
        self._settings.reload()
        self._services.queue.notify = self._services.settings.notify
        self._services.events.publish(StatusChanged() if self._settings.error else SettingsChanged())


def _log_closed(event: Closed) -> None:
    record = event.record
    level = logging.WARNING if record.outcome in TROUBLE else logging.INFO
    log.log(level, "Closed %s %s: %s", record.source, record.id, record.outcome, extra={"message_id": record.id})


def _log_blocked(event: Blocked) -> None:
    log.error("Blocked. %s. %s.", event.block.reason, event.block.remedy, extra={"cause": event.block.cause})
