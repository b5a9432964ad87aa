"""The daemon's way to its workshop, whose every method waits for git and so is called in a thread."""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.config.worktree import Worktree
from heartbeatd.plugins.sandbox.plugin import SandboxPlugin
from heartbeatd.supervisor.services import Services
from heartbeatd.system.processes import Finished

if TYPE_CHECKING:  # An agent without worktrees loads none of the rest.
    from heartbeatd.plugins.worktrees.workshop import Workshop
    from heartbeatd.system.git import Command

T = TypeVar("T")


class Outdated(HeartbeatError):
    """A `setup` was ended or not begun, since a reload has changed how worktrees are made."""


class ThreadedWorkshop:
    """It makes a new workshop after each reload. `tell` is called on the loop."""

    def __init__(self, services: Services, sandbox: SandboxPlugin, tell: Callable[[str], object]) -> None:
        self.workshop: Workshop | None = None  # That of the last job.
        self._services = services
        self._sandbox = sandbox
        self._tell = tell
        self._setups: dict[asyncio.Task[Any], Worktree] = {}  # Those under way, with the settings that each is of.

    async def do(self, job: Callable[["Workshop"], T]) -> T:
        from heartbeatd.plugins.worktrees.workshop import Workshop

        await self._sandbox.until_inspected()
        settings, loop = self._services.settings, asyncio.get_running_loop()
        if not self.workshop or self.workshop.settings is not settings:
            run, tell = partial(self._run, loop, settings.worktree), partial(self._tell_on, loop)
            self.workshop = await asyncio.to_thread(Workshop, self._services.paths, settings, run, tell)
        return await asyncio.to_thread(job, self.workshop)

    def end_outdated_setups(self) -> None:
        for setup, settings in self._setups.items():
            if settings != self._services.settings.worktree and not setup.cancelling():
                setup.cancel()

    def _tell_on(self, loop: asyncio.AbstractEventLoop, text: str) -> None:
        loop.call_soon_threadsafe(self._tell, text)

    def _run(self, loop: asyncio.AbstractEventLoop, settings: Worktree, command: "Command") -> Finished:
        """Called in a thread. The loop starts the process, since only it learns how a child has ended."""
        if command.argv[0] == "git":
            running = self._services.children.run(*command, kept=sys.maxsize)
            return asyncio.run_coroutine_threadsafe(running, loop).result()
        try:
            return asyncio.run_coroutine_threadsafe(self._set_up(settings, command), loop).result()
        except CancelledError:
            raise Outdated("[worktree] setup was ended by a reload or a stop") from None

    async def _set_up(self, settings: Worktree, command: "Command") -> Finished:
        if settings != self._services.settings.worktree:  # The reload came during the checkout.
            raise Outdated("[worktree] was changed by a reload before its setup began")
        task = asyncio.current_task()
        assert task
        self._setups[task] = settings
        try:
            return await self._sandbox.run_command(*command, kept=1 << 20)
        finally:
            del self._setups[task]


def cause_of(error: Exception) -> str:
    """Why a job failed, as part of a sentence."""
    return describe(error).rstrip(".")
