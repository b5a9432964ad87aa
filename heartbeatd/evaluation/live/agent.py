"""The throwaway agent of a live check: a real daemon in a forked process, with an empty workspace.

Invariant: the live agent's files are only read. What a killed check leaves, the next one removes.
"""

import asyncio
import multiprocessing
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import span
from heartbeatd.claude.environment import home_of
from heartbeatd.config.agent import Settings
from heartbeatd.config.threads import Threads
from heartbeatd.config.tools import Tools
from heartbeatd.config.values import Period
from heartbeatd.evaluation import throwaway
from heartbeatd.evaluation.live.checks import BRIEF, OWN_TOOL, TOOL, WORD_FILE, Check, Seen, is_passed
from heartbeatd.evaluation.restraint import moved, restrained
from heartbeatd.evaluation.scratch import folder_for
from heartbeatd.evaluation.snapshot import copy_settings
from heartbeatd.mail.events import Closed
from heartbeatd.mail.history import Usage
from heartbeatd.mail.ledger import Entry
from heartbeatd.plugins.sandbox.plugin import SandboxPlugin
from heartbeatd.plugins.threads.plugin import ThreadsPlugin
from heartbeatd.store import durable, records
from heartbeatd.supervisor.plugin import Plugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.tools import Arguments, Tool

TIME_LIMIT = 300
_LONGEST_RUN = Period(90)
_TIME_TO_STOP = 30
_LOOK_EVERY = 0.1


def ask(checks: list[Check], live: AgentPaths, settings: Settings) -> Seen:
    """Raises HeartbeatError or OSError if the agent cannot be set up."""
    durable.make_folder(lock := live.settings.parent)  # It is there already, so the lock leaves no file.
    with folder_for("live", live, settings, lock, "another live check is running") as folder:
        paths, result = throwaway.ThrowawayPaths(live, folder / "00"), folder / "seen.json"
        own = moved(_restrained(settings, live), live, paths.slot)
        _furnish(own.workspace_of(paths), checks, live, settings)
        process = multiprocessing.get_context("fork").Process(target=_serve, args=(checks, paths, own, result))
        process.start()
        try:
            process.join(TIME_LIMIT)
            is_late = process.is_alive()
        finally:
            process.terminate()
            process.join(_TIME_TO_STOP)
            process.kill()
            process.join()
        seen = records.load(result, Seen) or Seen(error=f"its daemon ended with status {process.exitcode}")
        return replace(seen, error=f"there was no answer within {span(TIME_LIMIT)}") if is_late else seen


def _restrained(settings: Settings, live: AgentPaths) -> Settings:
    """Sessions start as the agent's do, but can only read."""
    safe, own = restrained(settings, live, has_persona=False, may_write=False), settings.claude
    stall, deadline = (min(limit, _LONGEST_RUN) for limit in (safe.limits.stall, safe.limits.deadline))
    return replace(
        safe,
        claude=replace(safe.claude, mode=own.mode, permission_mode=own.permission_mode, tools=(), prompt=""),
        limits=replace(safe.limits, stall=stall, deadline=deadline),
        threads=Threads(context="resume", busy=settings.threads.busy),
        tools=Tools(enabled=settings.tools.enabled),
    )


def _furnish(workspace: Path, checks: list[Check], live: AgentPaths, settings: Settings) -> None:
    copy_settings(settings.workspace_of(live), settings.fence_of(live), workspace)
    if not settings.tools.enabled:
        (workspace / WORD_FILE).write_text(f"{_hidden_word(checks)}\n")
    if settings.claude.mode == "interactive" and not settings.sandbox.enabled:
        home_of(live, settings).mark_trusted(workspace)  # The mark is taken back with the folder.


def _hidden_word(checks: list[Check]) -> str:
    return next(check.word for check in checks if check.name == TOOL)


def _serve(checks: list[Check], paths: throwaway.ThrowawayPaths, settings: Settings, result: Path) -> None:
    throwaway.detach()
    seen = Seen(error="it was stopped before the answer came")

    def plugins(services: Services) -> list[Plugin]:
        return [SandboxPlugin(services), ThreadsPlugin(services), _Examiner(services, checks, seen)]

    try:
        durable.make_folder(paths.state)
        with suppress(KeyboardInterrupt):
            asyncio.run(throwaway.serve(paths, settings, plugins))
    except (HeartbeatError, OSError) as error:
        seen.error = describe(error)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    records.save(result, seen)


class _NoArguments(Arguments, frozen=True):
    """Of the tool that gives the word."""


class _Examiner(Plugin):
    """Sends each message once the last has ended, and stops the daemon when there is no more to learn."""

    def __init__(self, services: Services, checks: list[Check], seen: Seen) -> None:
        super().__init__(services)
        self._checks, self._seen = checks, seen
        services.events.subscribe(Closed, lambda event: seen.records.update({event.record.id: event.record}))

    def tools(self, entry: Entry | None) -> Sequence[Tool[Any]]:
        return [Tool(OWN_TOOL, "Gives the word for a test of your setup.", _NoArguments, self._give_word, most_calls=3)]

    async def _give_word(self, run: Run, arguments: _NoArguments) -> str:
        return _hidden_word(self._checks)

    async def run(self) -> None:
        for check in self._checks:
            message = {"id": check.name, "content": check.text, "thread": check.thread}
            durable.append(self.services.queue.inbox, records.encode_lines([message]))
            while not (record := self._seen.records.get(check.name)) and not self.services.blocked:
                await asyncio.sleep(_LOOK_EVERY)
            if not record:
                self._seen.block = self.services.blocked
                break
            if check.name == BRIEF and not is_passed(check, record):
                break
        self._seen.error = ""
        os.kill(os.getpid(), signal.SIGTERM)

    async def close(self) -> None:
        self._seen.spent = sum(self.services.queue.ledger.usage.values(), Usage())
