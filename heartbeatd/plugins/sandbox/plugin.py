"""Confines sessions and commands, tells the model its bounds, and reports what the proxy refuses."""

import asyncio
import errno
import json
import logging
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from heartbeatd.base.paths import expand
from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.claude.launch import LaunchPlan
from heartbeatd.mail.history import RunRecord
from heartbeatd.mail.ledger import Entry
from heartbeatd.supervisor.brief import Section
from heartbeatd.supervisor.events import Blocked
from heartbeatd.supervisor.plugin import Plugin, RunPlugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services
from heartbeatd.system.processes import Finished

if TYPE_CHECKING:  # An agent without a sandbox loads none of the rest.
    from heartbeatd.plugins.sandbox.enclosure import Enclosure
    from heartbeatd.plugins.sandbox.guard.watch import Guard
    from heartbeatd.plugins.sandbox.network import Refusal

log = logging.getLogger(__name__)

_MOST_REFUSALS_OF_A_RUN = 20
_MOST_REFUSALS_TOLD = 200  # Until a restart. After those, the journal alone has them.


class SandboxPlugin(Plugin):
    """Does nothing unless `[sandbox] enabled` is set."""

    attends_chores = True

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._made: Enclosure | None = None
        self._run: _ConfinedRun | None = None
        self._told: set[str] = set()
        self._has_recovered = False
        self._recovering = asyncio.Lock()
        self._in_the_workspace: set[asyncio.Event] = set()  # One for each program, set once it is inspected.

    def prepare(self, entry: Entry | None, plan: LaunchPlan) -> LaunchPlan:
        if not self.services.settings.sandbox.enabled:
            return plan
        return replace(plan, confine=self._enclosure.around_session)

    def begin(self, run: Run) -> RunPlugin | None:
        self._run = _ConfinedRun(self, run) if run.launch.walls else None
        return self._run

    async def run_command(
        self,
        argv: Sequence[str | Path],
        env: Mapping[str, str],
        cwd: Path,
        timeout: float,
        stdin: bytes = b"",
        kept: int = 1 << 16,
    ) -> Finished:
        """For a command that may run what the agent has written. It is confined if the agent is."""
        if not self.services.settings.sandbox.enabled:
            return await self.services.children.run(argv, env, cwd, timeout, stdin, kept)
        async with self._working_in(cwd):
            return await self._enclosure.run(argv, env, cwd, timeout, stdin, kept)

    async def between_runs(self) -> None:
        await self._recover()
        if self.services.settings.sandbox.enabled:
            with suppress(CannotLaunch):  # The next launch blocks the agent with that.
                await self._enclosure.look_around(self.services.workspace)

    async def until_inspected(self) -> None:
        """For one who is about to run git in the workspace."""
        await self._recover()
        while self._in_the_workspace:
            await next(iter(self._in_the_workspace)).wait()

    @asynccontextmanager
    async def watching(self, run: Run) -> AsyncIterator[None]:
        assert run.launch.walls
        async with self._working_in(cwd := run.launch.workspace), self._enclosure.watching(cwd, run.launch.walls):
            yield

    @asynccontextmanager
    async def _working_in(self, cwd: Path) -> AsyncIterator[None]:
        await self._recover()
        inspected = asyncio.Event()
        if not cwd.is_relative_to(self.services.paths.worktrees):
            self._in_the_workspace.add(inspected)
        try:
            yield
        finally:
            self._in_the_workspace.discard(inspected)
            inspected.set()

    async def _recover(self) -> None:
        """Inspect what a killed daemon or `heartbeatctl sandbox` has left, even if the sandbox is now off."""
        async with self._recovering:
            if os.path.isdir(self.services.paths.guard):
                from heartbeatd.plugins.sandbox.guard.visits import inspect_after_killed_visits

                await inspect_after_killed_visits(self.services.paths, self._on_finding)
                if not self._has_recovered:
                    await self._guard.inspect()
            self._has_recovered = True

    @cached_property
    def _guard(self) -> "Guard":
        from heartbeatd.plugins.sandbox.guard.visits import FILE
        from heartbeatd.plugins.sandbox.guard.watch import Guard

        return Guard(self.services.paths, self.services.paths.guard / FILE, self._on_finding)

    def _on_finding(self, text: str) -> None:
        log.warning("%s", text)
        self.services.notify(text)

    async def close(self) -> None:
        if self._run:
            await self._run.watch.aclose()
        if self._made:
            await self._made.close()

    def tell_of(self, refusals: Sequence["Refusal"]) -> None:
        """Each host is told of once."""
        news = [refusal for refusal in refusals if refusal.target not in self._told]
        if not news or len(self._told) >= _MOST_REFUSALS_TOLD:
            return
        self._told.update(refusal.target for refusal in news)
        paths = self.services.paths
        lines = [f"The sandbox of {paths.name} refused {refusal.target}: {refusal.why}." for refusal in news]
        if wanted := [refusal.line for refusal in news if refusal.line]:
            hosts = json.dumps(list(dict.fromkeys((*self.services.settings.sandbox.hosts, *wanted))))
            lines.append(f"To allow that, put this under [sandbox] in {paths.settings}, and reload the agent:")
            lines.append(f"hosts = {hosts}")
        self.services.notify("\n".join(lines))

    @property
    def _enclosure(self) -> "Enclosure":
        from heartbeatd.plugins.sandbox.enclosure import Enclosure

        if not self._made:
            services = self.services
            self._made = made = Enclosure(
                services.paths, services.current_settings, services.children, self._on_refusal, self._guard
            )
            services.events.subscribe(Blocked, lambda _: made.doubt())
        return self._made

    def _on_refusal(self, refusal: "Refusal") -> None:
        if self._run and not self._run.has_finished:
            self._run.note(refusal)
        else:
            log.warning("The sandbox refused %s: %s", refusal.target, refusal.why)
            self.tell_of([refusal])


class _ConfinedRun(RunPlugin):
    """What a run is refused makes one notice, at its end."""

    def __init__(self, plugin: SandboxPlugin, run: Run) -> None:
        self.has_finished = False
        self.watch = AsyncExitStack()
        self._run = run
        self._plugin = plugin
        self._refusals: dict[str, Refusal] = {}

    async def sections(self) -> list[Section]:
        try:  # The session has no prompt yet.
            await self.watch.enter_async_context(self._plugin.watching(self._run))
        except CannotLaunch as error:  # A folder has gone since it started. A run that has begun ends on an OSError.
            raise OSError(errno.ENOENT, str(error), str(self._run.launch.workspace)) from None
        sandbox = self._plugin.services.settings.sandbox
        writable = ", ".join(["your working folder", "your own home", *(str(expand(path)) for path in sandbox.write)])
        readable = ", ".join(["the system's programs", *(str(expand(path)) for path in sandbox.read)])
        network = f"HTTP and HTTPS reach only {', '.join(sandbox.hosts)}" if sandbox.hosts else "There is no network"
        is_apart = self._run.launch.workspace.is_relative_to(self._plugin.services.paths.worktrees)
        in_a_worktree = "You cannot stash, tag, or make a branch outside heartbeat/. " if is_apart else ""
        body = (
            f"You can change {writable}, and /tmp, which is emptied after each turn. You can also read {readable}. "
            "Git's config and hooks, .claude and CLAUDE.md are read-only, and new ones may be set aside. If git cannot "
            f"update one of them, do not commit the old version. {in_a_worktree}{network}. "
            "If you need more, do not look for a way round: say what the operator should add under [sandbox]."
        )
        return [Section("Your sandbox", body, holds=True)]

    def note(self, refusal: "Refusal") -> None:
        if refusal.target not in self._refusals and len(self._refusals) < _MOST_REFUSALS_OF_A_RUN:
            log.warning("The sandbox refused %s: %s", refusal.target, refusal.why)
            self._refusals[refusal.target] = refusal

    async def finish(self, record: RunRecord) -> RunRecord:
        await self._run.wait_until_gone()
        await self.watch.aclose()
        self.has_finished = True
        self._plugin.tell_of(list(self._refusals.values()))
        refused = tuple(f"{refusal.target}: {refusal.why}" for refusal in self._refusals.values())
        return msgspec.structs.replace(record, refused_hosts=refused)
