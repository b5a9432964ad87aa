"""Keeps a session parked, and replaces it when it is used, stale or dead."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.paths import program
from heartbeatd.base.text import clip, decode
from heartbeatd.claude import launch as launching
from heartbeatd.claude import versions
from heartbeatd.claude.arguments import refused_option
from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.claude.events import PermissionAsked, Progress, Progressed
from heartbeatd.claude.hooks import path_rule
from heartbeatd.claude.launch import Launch, LaunchPlan
from heartbeatd.claude.session import Session
from heartbeatd.claude.turn import State
from heartbeatd.config.agent import Settings
from heartbeatd.mail.history import Usage
from heartbeatd.mail.ledger import Entry
from heartbeatd.store import durable
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor import brief, policy
from heartbeatd.supervisor.events import CannotFork, TerminalSwitched
from heartbeatd.supervisor.plugin import Plugin, attending, tools_for
from heartbeatd.supervisor.services import Services

log = logging.getLogger(__name__)

_DIALOG_AFTER = 10
_BLANK_START_AFTER = 60
_FAILED_STARTS = 3
_EARLY_DEATHS = 10  # Of sessions that did start. Someone may be killing them.
_ROOM_FOR_A_RUN = 256 * 1024
_PROBE_TIMEOUT = 60
_VERSION_TIMEOUT = 20
_RENEW_AHEAD = 10
_PLANNED = ("workspace", "model", "own_tools", "fork", "is_steerable")

StartSession = Callable[[Launch], Session]


class Stopping(Exception):
    """The daemon was told to stop while it waited for a session."""


class PlanAgain(Exception):
    """The session is no longer wanted; or it cannot start, and the plug-ins now know that."""


class Sessions:
    """The one in use, and the spare, which is starting or parked. Now and then the spare has a successor."""

    def __init__(self, services: Services, plugins: Sequence[Plugin], start: StartSession, bell: Bell) -> None:
        self.stopping = False
        self._services = services
        self._plugins = plugins
        self._start = start
        self._bell = bell
        self._spares: list[Session] = []  # The oldest first.
        self._in_use: Session | None = None
        self._ending: set[asyncio.Task[None]] = set()
        self._failed_starts = 0
        self._is_outrun = False  # The last run ended while a spare was still starting.
        self._servers_told_of: set[str] = set()

    @property
    def spare(self) -> Session | None:
        return self._spares[0] if self._spares else None

    def launch_for(self, entry: Entry | None) -> Launch:
        return self._launch(self.plan_for(entry))

    def plan_for(self, entry: Entry | None) -> LaunchPlan:
        """With no entry, it is for whichever is likely to come next."""
        paths, settings = self._services.paths, self._services.settings
        entry = entry or next(filter(None, (plugin.expects() for plugin in self._plugins)), None)
        plan = LaunchPlan(
            workspace=self._services.workspace,
            model=(entry.message.model if entry else "") or settings.claude.model,
            variables={"HEARTBEAT_AGENT": paths.name, **settings.zone_variable},
            rules=(path_rule("Read", paths.attachments / "**"),),
            own_tools=tuple(tool.spec for tool in tools_for(entry, self._plugins, self._services)),
            has_only_own_tools=bool(entry and entry.is_chore),
        )
        for plugin in attending(entry, self._plugins):
            plan = plugin.prepare(entry, plan)
        return plan

    def _launch(self, plan: LaunchPlan) -> Launch:
        paths, claude = self._services.paths, self._services.settings.claude
        return launching.prepare(plan, claude, self._services.today, paths.runtime / "bin", paths.environment)

    def spare_is_good_for(self) -> float:
        """Seconds. It looks at no file of Claude Code's: `parked` does that when a message comes."""
        if not (spare := self.spare) or not spare.is_parked or spare.launch.claude != self._services.settings.claude:
            return 0
        plan = self.plan_for(None)
        is_as_planned = all(getattr(spare.launch, name) == getattr(plan, name) for name in _PLANNED)
        is_as_confined = bool(spare.launch.walls) == bool(plan.confine)
        return self._fresh_for(spare) if is_as_planned and is_as_confined else 0

    def renew_ahead(self, good_for: float) -> float:
        """Have a successor parked by the time that the spare is too old. Returns the seconds until the next step."""
        if good_for > _RENEW_AHEAD:
            while len(self._spares) > 1:  # It was for a message that has been cancelled, or answered with another.
                self._in_background(self._discard(self._spares.pop()))
            return good_for - _RENEW_AHEAD
        if len(self._spares) == 1:
            self._start_ahead([None])
        return good_for

    def keep_ahead_of(self, upcoming: Sequence[Entry | None]) -> None:
        """Have a spare for the first of these. Where runs are quicker than starts, have one for the second too."""
        self._start_ahead(upcoming[len(self._spares) : 2 if self._is_outrun else 1])

    def _start_ahead(self, entries: Sequence[Entry | None]) -> None:
        """A failure is reported when that session is needed."""
        with suppress(HeartbeatError, OSError):
            for entry in entries:
                self._start_spare(self.launch_for(entry))

    def _fresh_for(self, session: Session) -> float:
        if not session.is_intact:
            return 0
        return policy.fresh_for(session.launched, time.time(), self._services.settings.zone)

    async def parked(self, launch: Launch, unless: Callable[[], bool] = lambda: False) -> Session:
        """A parked session for this launch. One that is stuck at a dialog is kept, so that a person can answer it.

        Raises PlanAgain as soon as `unless` holds during its start.
        """
        try:
            return await self._parked(launch, unless)
        except CannotLaunch as error:
            if error.cause not in ("startup", "dialog"):
                raise
            if why := await self._why_too_old(launch):
                raise CannotLaunch("version", f"{why}. A session did not start: {error}") from None
            if not launch.fork:
                raise
            await self._parked(replace(launch, fork=None), unless)  # If this starts, the old conversation is at fault.
            log.warning("Claude Code cannot go on from the session %s: %s", launch.fork.session, error)
            self._services.events.publish(CannotFork(launch.fork.session))
            raise PlanAgain from None

    async def _why_too_old(self, launch: Launch) -> str:
        """It starts a process, so it is asked only once sessions have failed to start."""
        argv = [launch.program, "--version"]
        with suppress(OSError):
            argv = launch.walls.around(argv, launch.workspace) if launch.walls else argv
            done = await self._services.children.run(argv, launch.env, launch.workspace, _VERSION_TIMEOUT)
            # What a conversation needs is not why a fresh session fails.
            settings = self._services.settings if launch.fork else Settings(claude=launch.claude)
            return versions.shortfall(versions.version_in(decode(done.output)), settings)
        return ""

    async def _parked(self, launch: Launch, unless: Callable[[], bool]) -> Session:
        while True:
            while (spare := self.spare) and (spare.launch != launch or self._fresh_for(spare) <= 0):
                log.debug("The parked session is stale")
                self._discard_oldest()
                self._is_outrun = False
            session = spare or self._start_spare(launch)
            await self._wait_for_start(session, unless)
            if session.is_parked:
                self._tell_of_missing_servers(session)
                return session
            await self._note_failed_start(session)
            if not launch.is_probe and not os.path.isdir(launch.workspace):  # As when its work has just been merged.
                raise PlanAgain

    def _start_spare(self, launch: Launch) -> Session:
        paths = self._services.paths
        try:
            durable.make_folder(paths.runtime / "bin")
            with suppress(FileExistsError):
                (paths.runtime / "bin/heartbeatctl").symlink_to(program("heartbeatctl"))
            session = self._start(launch)
        except OSError as error:
            raise CannotLaunch("disk", describe(error)) from None
        self._spares.append(session)
        session.events.subscribe(Progressed, self._bell.ring)
        self._show_terminal()
        return session

    def check_room(self) -> None:
        """A session can park in far less room than its run needs."""
        trial = self._services.paths.runtime / "trial"
        try:
            durable.make_folder(trial.parent)
            try:
                trial.write_bytes(bytes(_ROOM_FOR_A_RUN))
            finally:
                trial.unlink(missing_ok=True)
        except OSError as error:
            raise CannotLaunch("disk", f"{trial.parent}: {error.strerror}") from None

    def discard_spare(self) -> None:
        while self._spares:
            self._discard_oldest()

    def _discard_oldest(self) -> None:
        self._in_background(self._discard(self._spares.pop(0)))
        self._show_terminal()

    def activate(self, session: Session) -> None:
        self._spares.remove(session)
        self._in_use = session

    async def finish(self, session: Session) -> Ending:
        self._in_use = None
        self._is_outrun = any(spare.state is State.STARTING for spare in self._spares)
        self._show_terminal()
        ending = await session.end()
        counted = Usage() if session.launch.is_probe else usage_in(session.progress)
        self._in_background(self._see_out(session, counted))
        self._failed_starts = self._failed_starts + 1 if ending.cause is Cause.UNUSED else 0
        return ending

    def check_starts(self, why: str, limit: int = _FAILED_STARTS) -> None:
        """Sessions that keep ending before their prompt cost no attempts, so something else must stop the loop."""
        if self._failed_starts >= limit:
            self._failed_starts -= 1
            raise CannotLaunch("startup", why)

    async def probe(self, model: str = "") -> Ending:
        """Ask the model for one word, with no tools, the way that a message would be put to it."""
        plan = replace(self.plan_for(None), model=model or self._services.settings.claude.model)
        launch = self._launch(plan).as_probe()
        self.discard_spare()
        session = await self.parked(launch)
        self.activate(session)
        session.events.subscribe(PermissionAsked, lambda event: session.answer(event.request, False, "No."))
        timeout = min(self._services.settings.limits.stall, _PROBE_TIMEOUT)
        try:
            session.release(brief.PROBE, {}, timeout, _PROBE_TIMEOUT)
            # The first reply is enough: it need not wait for the project's Stop hooks.
            while session.state in (State.RELEASED, State.WORKING) and not self.stopping:
                await self._bell.wait()
            session.accept_reply()
        except OSError as error:
            raise CannotLaunch("disk", describe(error)) from None
        finally:
            ending = await self.finish(session)
        log.info("Probed the API: %s", ending.cause)
        return ending

    async def close(self) -> None:
        self.discard_spare()
        if self._in_use:
            await self.finish(self._in_use)
        await asyncio.gather(*self._ending)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._ending.add(task)
        task.add_done_callback(self._ending.discard)

    async def _see_out(self, session: Session, counted: Usage) -> None:
        """Count what no run's record has: all of a probe, and what a slow exit adds to a transcript."""
        await session.wait_until_gone()
        if session.launch.is_probe:
            session.remove_traces()
        if (usage := usage_in(session.progress)) != counted:
            try:
                with self._services.queue.change() as ledger:
                    ledger.spend(self._services.today, usage - counted)
            except OSError as error:
                log.warning("Cannot count the tokens of a session: %s", describe(error))

    def _show_terminal(self) -> None:
        shown = self._in_use or self.spare
        self._services.events.publish(TerminalSwitched(shown.terminal if shown else None))

    async def _wait_for_start(self, session: Session, unless: Callable[[], bool]) -> None:
        """No hook fires while a dialog is open, so the only sign of one is a start that does not finish."""
        began = time.monotonic()
        while session.state is State.STARTING:
            if self.stopping:
                raise Stopping
            if unless():
                raise PlanAgain
            if not session.is_intact:
                session.interrupt()
            if session.their_servers.is_waiting:  # It is past any dialog, and that wait has its own limit.
                began = time.monotonic()
            waited = time.monotonic() - began
            if waited >= _DIALOG_AFTER and (screen := session.terminal.text()):
                raise CannotLaunch("dialog", f"the screen says:\n{clip(screen, 1500)}")
            if waited >= _BLANK_START_AFTER:
                raise CannotLaunch("startup", f"it showed nothing for {_BLANK_START_AFTER} s")
            await self._bell.wait(1)

    def _tell_of_missing_servers(self, session: Session) -> None:
        """Once for each, until it has started again."""
        if not session.launch.awaited_servers:
            return
        missing = session.their_servers.missing
        for server in sorted(missing.keys() - self._servers_told_of):
            text = (
                f"The MCP server {server!r} {missing[server]}, so {self._services.paths.name} goes on without its "
                "tools. Try `claude mcp list` in its workspace. If it is only slow, raise [claude] mcp_wait."
            )
            log.warning("%s", text)
            self._services.notify(text)
        self._servers_told_of = set(missing)

    async def _note_failed_start(self, session: Session) -> None:
        self._spares.remove(session)
        self._show_terminal()
        screen = session.terminal.text()
        ending = await session.end()
        session.remove_traces()
        if ending.cause is Cause.DISK:
            raise CannotLaunch("disk", ending.text)
        if option := refused_option(screen):
            raise CannotLaunch("file_name", f"{option}, in {session.launch.workspace}")
        log.warning("A session ended before it was used: %s", ending.text)
        was_healthy = time.time() - session.launched > _BLANK_START_AFTER
        self._failed_starts = 0 if was_healthy else self._failed_starts + 1
        why = f"{ending.text}; the screen says:\n{screen[-1000:]}" if screen else ending.text
        self.check_starts(why, _EARLY_DEATHS if session.progress.transcript else _FAILED_STARTS)

    async def _discard(self, session: Session) -> None:
        await session.end()
        session.remove_traces()


def usage_in(progress: Progress) -> Usage:
    return Usage(cost=progress.cost, **progress.tokens)
