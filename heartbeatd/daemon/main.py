"""Wires one agent's loops together. If any of them fails, the daemon exits, and systemd starts it again."""

import asyncio
import logging
import os
import shutil
import signal
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any

from heartbeatd import __version__
from heartbeatd.base.errors import HeartbeatError, SettingsError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import Settings, load_settings
from heartbeatd.daemon.inbox_reader import Reception
from heartbeatd.daemon.keeper import Displaced, Keeper
from heartbeatd.daemon.status import status_line, status_of
from heartbeatd.daemon.viewers import Viewers
from heartbeatd.mail import control
from heartbeatd.mail.commands import queue_commands
from heartbeatd.mail.history import TROUBLE, Record
from heartbeatd.mail.ledger import PEOPLE
from heartbeatd.mail.queue import Queue
from heartbeatd.mail.status import StatusFile, live_status
from heartbeatd.plugins.hooks.plugin import EventHooks
from heartbeatd.plugins.persona.plugin import companions
from heartbeatd.plugins.schedule.plugin import Routine
from heartbeatd.setup import workspace
from heartbeatd.store import durable
from heartbeatd.store.locks import Lock
from heartbeatd.store.watch import DELETION_ENDS_WITHIN, Bell, Watcher
from heartbeatd.supervisor.services import Context
from heartbeatd.supervisor.supervisor import Supervisor
from heartbeatd.system import journal
from heartbeatd.system.notify import Notifier
from heartbeatd.system.processes import Children

log = logging.getLogger(__name__)

_TIME_TO_END_SESSIONS = 15
_TIME_FOR_LAST_HOOKS = 5


def run(name: str, overrides: Mapping[str, Any]) -> None:
    paths = AgentPaths(name)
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
            asyncio.run(_serve(paths, settings, overrides, (lock, io_lock)))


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
    if "HEARTBEAT_INTERVAL" in os.environ:
        log.warning("HEARTBEAT_INTERVAL has no effect: idle ticks no longer exist, and an idle agent spends no tokens")
    return settings


async def _serve(paths: AgentPaths, settings: Settings, overrides: Mapping[str, Any], locks: tuple[Lock, Lock]) -> None:
    await Daemon(paths, settings, overrides, locks).serve()


class Daemon:
    def __init__(
        self, paths: AgentPaths, settings: Settings, overrides: Mapping[str, Any], locks: tuple[Lock, Lock]
    ) -> None:
        self._paths = paths
        self._overrides = overrides
        self._started = time.time()
        self._settings_error: str | None = None
        self._settings_edited = paths.settings_edited
        self._changed, self._unsent, self._commanded, self._stopped = Bell(), Bell(), Bell(), Bell()
        self._notifier = Notifier()
        self._watcher = Watcher()
        self._queue = Queue(paths, settings.io_dir_of(paths), settings.notify)
        self._queue.on_change += [self._changed.ring, self._unsent.ring]
        self._queue.on_closed.append(self._announce)
        self._context = Context(paths, settings, self._queue, Children(paths.key), self._changed.ring)
        self._context.companions += companions(self._context)
        self._supervisor = Supervisor(self._context)
        self._hooks = EventHooks(self._context)
        self._context.emit = self._hooks.emit
        self._routine = Routine(self._context)
        self._context.companions.append(self._routine)
        self._reception = Reception(self._context, self._watcher)
        self._viewers = Viewers(self._supervisor.sessions, paths, self._watcher)
        self._supervisor.blocks.is_attached = self._viewers.someone_can_type
        self._status = StatusFile(paths.status)
        self._keeper = Keeper(self._context, self._watcher, locks, self._status)
        self._keeper.on_restored += [self._routine.state.store_again, self._commanded.ring]
        self._handlers = queue_commands(self._queue, daemon_runs=True)
        self._handlers |= {"approve": partial(self._decide, True), "deny": partial(self._decide, False)}
        self._handlers["trigger"] = self._hooks.trigger
        for companion in self._context.companions:
            self._handlers |= companion.commands()
        journal.set_level(settings.log_level)

    async def serve(self) -> None:
        await self._start()
        displaced: Exception | None = None
        try:
            async with asyncio.TaskGroup() as group:
                watchdog = self._notifier.feed_watchdog(lambda: self._supervisor.is_alive)
                loops = (
                    self._keeper.run(),
                    self._reception.run(),
                    self._viewers.run(),
                    self._deliver(),
                    self._obey(),
                    self._publish(),
                    self._hooks.run(),
                    watchdog,
                )
                tasks = [group.create_task(loop) for loop in loops]
                tasks += [group.create_task(companion.run()) for companion in self._context.companions]
                supervising = group.create_task(self._supervisor.run())
                await self._stopped.wait()
                # On a full disk the supervisor could wait for ever. Its run is then repeated after the restart.
                await asyncio.wait(
                    [supervising], timeout=self._context.settings.limits.stop_grace + _TIME_TO_END_SESSIONS
                )
                for task in (supervising, *tasks):
                    task.cancel()
        except* Displaced as errors:
            displaced = errors.exceptions[0]
        finally:
            await self._supervisor.sessions.close()
            self._context.emit("agent:shutdown", {})
            await self._hooks.close(_TIME_FOR_LAST_HOOKS)
            if not displaced:
                with suppress(OSError):
                    self._queue.flush()
                shutil.rmtree(self._paths.runtime, ignore_errors=True)
        if displaced:
            raise displaced
        log.info("Stopped")

    async def _start(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._reload)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stop)
        if ended := await self._context.children.end_leftovers():
            log.warning("Ended %d processes that an earlier daemon left", ended)
        shutil.rmtree(self._paths.runtime, ignore_errors=True)
        await self._viewers.listen()
        durable.make_folder(self._paths.control)
        self._watcher.watch(self._paths.control, self._commanded.ring)
        self._context.emit("agent:startup", {"version": __version__})
        with suppress(OSError):  # The loop tries again, and reports it.
            await self._reception.take()
        self._show_status()
        self._notifier.ready()
        log.info("heartbeatd %s is ready. The inbox is %s", __version__, self._queue.inbox)

    def _stop(self) -> None:
        log.info("Stopping")
        self._notifier.stopping(self._context.settings.limits.stop_grace + 2 * _TIME_TO_END_SESSIONS)
        self._supervisor.stop()
        self._stopped.ring()

    def _reload(self) -> None:
        self._settings_edited = self._paths.settings_edited
        try:
            settings = load_settings(self._paths, self._overrides)
            if settings.io_dir_of(self._paths) != self._queue.inbox.parent:
                raise SettingsError("cannot change io_dir while the agent runs. Restart it")
        except SettingsError as error:
            self._settings_error = str(error)
            log.error("Keeping the last good settings: %s", error)
        else:
            self._context.settings, self._queue.notify, self._settings_error = settings, settings.notify, None
            journal.set_level(settings.log_level)
            self._supervisor.settings_changed()
            self._routine.reconsider()
            log.info("Reloaded the settings")
        self._changed.ring()

    async def _deliver(self) -> None:
        while True:
            await self._context.patiently(self._flush)
            await self._unsent.wait()

    def _flush(self) -> None:
        self._queue.flush()
        self._queue.check_outbox()
        with suppress(OSError):  # So that a broken outbox shows before there is a line for it.
            self._watcher.watch(self._queue.outbox.parent, self._on_io_event)

    def _on_io_event(self, name: str, deleted: bool) -> None:
        if name in ("", self._queue.outbox.name):
            self._unsent.ring()

    async def _obey(self) -> None:
        while True:
            await self._context.troubles.outlast(self._apply_commands)
            await self._commanded.wait()
            if not os.path.isdir(self._paths.control):
                await asyncio.sleep(DELETION_ENDS_WITHIN)

    async def _apply_commands(self) -> None:
        durable.make_folder(self._paths.control)
        self._watcher.watch(self._paths.control, self._commanded.ring)
        if commands := control.waiting(self._paths):
            await self._reception.catch_up()  # One may be about a message that was sent a moment ago.
            control.apply_all(self._paths, commands, {verb: partial(self._apply, verb) for verb in self._handlers})

    def _apply(self, verb: str, **arguments: str) -> str:
        """When heartbeatctl returns, the outbox and the status already show what it did."""
        result = self._handlers[verb](**arguments)
        if verb == "resume":
            self._supervisor.blocks.check_now()
        with suppress(OSError):  # The command has acted. `_deliver` reports this, and tries again.
            self._queue.flush()
        self._show_status()
        log.info("Applied the command %s", verb)
        return result

    def _decide(self, allow: bool, id: str) -> str:
        if not self._supervisor.attempt:
            raise HeartbeatError(f"cannot decide on {id}: no request is waiting. It may have timed out")
        return self._supervisor.attempt.approvals.decide(id, allow)

    async def _publish(self) -> None:
        while True:
            await self._changed.wait()
            await asyncio.sleep(0)  # Whatever else that change woke goes first.
            self._show_status()

    def _show_status(self) -> None:
        status = status_of(self._context, self._supervisor, self._started, self._settings_error)
        status.settings_edited = self._settings_edited
        self._routine.state.timetable.value.describe(status)
        status.questions = self._routine.state.tasks.value.questions()
        self._notifier.status(status_line(status))
        with suppress(OSError):
            self._status.publish(status)

    def _announce(self, record: Record) -> None:
        has_failed = record.outcome in TROUBLE
        level = logging.WARNING if has_failed else logging.INFO
        log.log(level, "Closed %s %s: %s", record.source, record.id, record.outcome, extra={"message_id": record.id})
        if record.source == PEOPLE:
            self._context.emit("message:failed" if has_failed else "message:completed", record.described())
