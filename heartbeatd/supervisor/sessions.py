"""Keeps a session parked, and replaces it when it is used, stale or dead."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from heartbeatd.base.errors import describe
from heartbeatd.base.paths import program
from heartbeatd.base.text import clip
from heartbeatd.claude import launch as launching
from heartbeatd.claude.arguments import refused_option
from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.claude.hooks import path_rule
from heartbeatd.claude.launch import CannotLaunch, Launch
from heartbeatd.claude.session import Session
from heartbeatd.claude.transcript import Transcript
from heartbeatd.claude.turn import State
from heartbeatd.mail.history import Usage
from heartbeatd.store import durable
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor import brief, policy
from heartbeatd.supervisor.services import Context

log = logging.getLogger(__name__)

_DIALOG_AFTER = 10
_BLANK_START_AFTER = 60
_FAILED_STARTS = 3
_EARLY_DEATHS = 10  # Of sessions that did start. Someone may be killing them.
_ROOM_FOR_A_RUN = 256 * 1024
_PROBE_TIMEOUT = 60


class Stopping(Exception):
    """The daemon was told to stop while it waited for a session."""


class Sessions:
    def __init__(self, context: Context, bell: Bell) -> None:
        self._context = context
        self._bell = bell
        self._ending: set[asyncio.Task[None]] = set()
        self._failed_starts = 0
        self.spare: Session | None = None
        self.active: Session | None = None
        self.stopping = False
        self.on_switch: Callable[[], None] = lambda: None

    @property
    def shown(self) -> Session | None:
        """The one that `attach` shows."""
        return self.active or self.spare

    def plan(self, model: str = "") -> Launch:
        context, claude = self._context, self._context.settings.claude
        rules = [path_rule("Read", context.paths.attachments / "**")]
        rules += [rule for companion in context.companions for rule in companion.rules()]
        if context.settings.reply == "agent":
            rules.append(path_rule("Edit", context.queue.outbox))
        variables = {"HEARTBEAT_AGENT": context.paths.name, **context.settings.zone_variable}
        tools = context.paths.runtime / "bin"
        return launching.prepare(
            claude,
            context.workspace,
            model or claude.model,
            context.today,
            variables,
            tools,
            rules,
            context.paths.environment,
        )

    def fresh_for(self, session: Session) -> float:
        if not session.hooks.is_intact:
            return 0
        return policy.fresh_for(session.launched, time.time(), self._context.settings.zone)

    def look_again(self) -> None:
        self._bell.ring()

    async def parked(self, launch: Launch) -> Session:
        """A parked session for this launch. One that is stuck at a dialog is kept, so that a person can answer it."""
        spare = self.spare
        if spare and (spare.launch != launch or self.fresh_for(spare) <= 0):
            log.debug("The parked session is stale")
            self.discard_spare()
        while True:
            session = self.spare or self.start_spare(launch)
            await self._wait_for_start(session)
            if session.is_parked:
                return session
            await self._note_failed_start(session)

    def start_spare(self, launch: Launch) -> Session:
        paths = self._context.paths
        try:
            durable.make_folder(paths.runtime / "bin")
            with suppress(FileExistsError):
                (paths.runtime / "bin/heartbeatctl").symlink_to(program("heartbeatctl"))
            self.spare = Session(launch, paths.name, paths.key, paths.runtime, self._context.children, self._changed)
        except OSError as error:
            raise CannotLaunch("disk", describe(error)) from None
        self.on_switch()
        return self.spare

    def check_room(self) -> None:
        """A session can park in far less room than its run needs."""
        trial = self._context.paths.runtime / "trial"
        try:
            durable.make_folder(trial.parent)
            try:
                trial.write_bytes(bytes(_ROOM_FOR_A_RUN))
            finally:
                trial.unlink(missing_ok=True)
        except OSError as error:
            raise CannotLaunch("disk", f"{trial.parent}: {error.strerror}") from None

    def discard_spare(self) -> None:
        if session := self.spare:
            self.spare = None
            self.on_switch()
            self._in_background(self._discard(session))

    def activate(self, session: Session) -> None:
        self.active, self.spare = session, None

    async def finish(self, session: Session) -> Ending:
        self.active = None
        self.on_switch()
        ending = await session.end()
        self._in_background(
            self._see_out(session, Usage() if session.launch.is_probe else usage_in(session.transcript))
        )
        self._failed_starts = self._failed_starts + 1 if ending.cause is Cause.UNUSED else 0
        return ending

    def check_starts(self, why: str, limit: int = _FAILED_STARTS) -> None:
        """Sessions that keep ending before their prompt cost no attempts, so something else must stop the loop."""
        if self._failed_starts >= limit:
            self._failed_starts -= 1
            raise CannotLaunch("startup", why)

    async def probe(self, model: str = "") -> Ending:
        """Ask the model for one word, with no tools, the way that a message would be put to it."""
        launch = self.plan(model).as_probe()
        self.discard_spare()
        session = await self.parked(launch)
        self.activate(session)
        timeout = min(self._context.settings.limits.stall, _PROBE_TIMEOUT)
        try:
            session.release(brief.PROBE, timeout, _PROBE_TIMEOUT)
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
        if self.active:
            await self.finish(self.active)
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
        if (usage := usage_in(session.transcript)) != counted:
            try:
                with self._context.queue.change() as ledger:
                    ledger.spend(self._context.today, usage - counted)
            except OSError as error:
                log.warning("Cannot count the tokens of a session: %s", describe(error))

    def _changed(self) -> None:
        self._bell.ring()
        self._context.changed()

    async def _wait_for_start(self, session: Session) -> None:
        """No hook fires while a dialog is open, so the only sign of one is a start that does not finish."""
        began = time.monotonic()
        while session.state is State.STARTING:
            if self.stopping:
                raise Stopping
            if not session.hooks.is_intact:
                session.interrupt()
            waited = time.monotonic() - began
            if waited >= _DIALOG_AFTER and (screen := session.terminal.text()):
                raise CannotLaunch("dialog", f"the screen says:\n{clip(screen, 1500)}")
            if waited >= _BLANK_START_AFTER:
                raise CannotLaunch("startup", f"it showed nothing for {_BLANK_START_AFTER} s")
            await self._bell.wait(1)

    async def _note_failed_start(self, session: Session) -> None:
        self.spare = None
        self.on_switch()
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
        self.check_starts(why, _EARLY_DEATHS if session.transcript.path else _FAILED_STARTS)

    async def _discard(self, session: Session) -> None:
        await session.end()
        session.remove_traces()


def usage_in(transcript: Transcript) -> Usage:
    return Usage(cost=transcript.cost, **transcript.tokens)
