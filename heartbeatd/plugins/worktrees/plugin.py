"""Runs messages and tasks in worktrees, and commits what each run leaves."""

import asyncio
import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.events import Event
from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.claude.hooks import path_rule
from heartbeatd.claude.launch import LaunchPlan
from heartbeatd.mail.events import Closed
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.status import Status
from heartbeatd.plugins.sandbox.plugin import SandboxPlugin
from heartbeatd.plugins.worktrees.threaded import Outdated, ThreadedWorkshop, cause_of
from heartbeatd.plugins.worktrees.upkeep import Upkeep
from heartbeatd.store.records import Damaged
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor.events import PlanChanged, Requeued, SettingsChanged, StatusChanged
from heartbeatd.supervisor.plugin import Plugin, RunPlugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services

if TYPE_CHECKING:  # An agent without worktrees loads none of the rest.
    from heartbeatd.plugins.worktrees.state import Works
    from heartbeatd.plugins.worktrees.workshop import Workshop

log = logging.getLogger(__name__)

_SOURCES = (PEOPLE, "task")  # Beats and jobs stay in the workspace.
_HEAD_START = 1  # For a run's first request, before a checkout competes with it.


class WorktreesPlugin(Plugin):
    """All of git's work is done in threads. The supervisor rests until `is_ready`, so it still hears a stop."""

    def __init__(self, services: Services, sandbox: SandboxPlugin) -> None:
        super().__init__(services)
        self._threaded = ThreadedWorkshop(services, sandbox, self._tell_once)
        self._upkeep = Upkeep(services, self._threaded, self._tell_once)
        self._wanted: Entry | None = None  # The entry that waits for its worktree.
        self._ready = ""  # The id of the one that has it.
        self._failure = ""
        self._ended: dict[str, str] = {}  # The request of each entry that has closed, until its work is put away.
        self._told: set[str] = set()
        self._put_away_once: set[str] = set()
        self._open_due = Bell()
        services.events.subscribe(Event, self._on_event)

    def is_ready(self, entry: Entry) -> bool:
        if not self._applies_to(entry) or self._ready == entry.id:
            return True
        if failure := self._failure:
            self._failure = ""
            raise CannotLaunch("worktree", failure)
        if not self._wanted or self._wanted.id != entry.id:
            self._wanted = entry
            self.services.events.publish(StatusChanged())
            self._open_due.ring()
        return False

    def prepare(self, entry: Entry | None, plan: LaunchPlan) -> LaunchPlan:
        if not self.services.settings.worktree.enabled:
            return plan
        # So that nothing which looks at the owner's checkout rewrites its index.
        plan = replace(plan, variables={**plan.variables, "GIT_OPTIONAL_LOCKS": "0"})
        if not (workshop := self._workshop) or (entry and not self._applies_to(entry)):
            return plan
        works = self._works(workshop)
        if entry and (work := works.of(entry)) and workshop.has_folder(work):
            folder, commit = work.folder, work.tip
        elif spare := workshop.spare_in(works):
            folder, commit = spare.folder, spare.commit
        elif entry and entry.id and entry.id != self._ready:  # Started ahead, it would be in the owner's checkout.
            raise CannotLaunch("worktree", "none is ready yet")
        else:
            return plan
        own = (
            self.services.workspace / (f"{name}**" if name.endswith("/") else name)
            for name in workshop.author.own_files
        )
        plan = plan.allowing(*(path_rule(tool, path) for path in own for tool in ("Read", "Edit")))
        return replace(
            plan,
            variables={**plan.variables, **self._upkeep.identity},
            workspace=Path(folder, workshop.repository.prefix),
            revision=commit,
        )

    def begin(self, run: Run) -> RunPlugin | None:
        if not self._workshop or not self._applies_to(run.entry):
            return None
        from heartbeatd.plugins.worktrees.run import RunInWorktree

        work = self._works(self._workshop).opened_for(run.entry.id)
        if not work or not run.launch.workspace.is_relative_to(work.folder):  # Never in the owner's checkout.
            self._ready = ""
            raise CannotLaunch("worktree", "it went missing just as its run was to start")
        return RunInWorktree(self._workshop, run, work)

    def describe(self, status: Status) -> None:
        if self._wanted and status.state == "busy" and not status.current:
            status.reason = f"preparing a worktree for {self._wanted.id}"

    async def run(self) -> None:
        await asyncio.gather(self._keep_opening(), self._upkeep.run(self._on_spare, self._on_no_spare))

    @property
    def _workshop(self) -> "Workshop | None":
        return self._threaded.workshop

    def _applies_to(self, entry: Entry) -> bool:
        return self.services.settings.worktree.enabled and entry.source in _SOURCES

    def _works(self, workshop: "Workshop") -> "Works":
        from heartbeatd.plugins.worktrees.state import Works

        try:
            return workshop.file.read()
        except Damaged:
            self._upkeep.due.ring()  # That sets it aside.
            return Works()
        except HeartbeatError as error:
            raise CannotLaunch("worktree", str(error)) from None

    def _on_event(self, event: Event) -> None:
        match event:
            case Closed(record) if self._workshop and record.source in _SOURCES:
                self._ended[record.id] = record.message.content
                if self._ready == record.id:
                    self._ready = ""
                self._open_due.ring()
            case Requeued():
                self._ready = ""
            case SettingsChanged():
                self._ready, self._wanted, self._failure = "", None, ""
                self._threaded.end_outdated_setups()
                self._upkeep.due.ring()

    async def _keep_opening(self) -> None:
        """One loop for both, so that a thread's work is put away before its next message takes it."""
        while True:
            await self._open_due.wait()
            entry = self._wanted
            try:
                if self._ended:
                    await self._put_away()
                if entry and self.services.queue.ledger.find(entry.id):
                    if not await self._threaded.do(lambda workshop: workshop.open(entry)):  # noqa: B023
                        self._upkeep.due.ring()
                        continue
                    self._ready = entry.id
                    asyncio.get_running_loop().call_later(_HEAD_START, self._upkeep.due.ring)
            except (HeartbeatError, OSError) as error:
                self._fail(error)
            if self._wanted is entry:
                self._wanted = None
            self.services.events.publish(PlanChanged())

    async def _put_away(self) -> None:
        while self._ended:
            id = next(iter(self._ended))
            request = self._ended.pop(id)
            try:
                await self._threaded.do(partial(_close, id, request))
            except (HeartbeatError, OSError) as error:
                self._tell_once(f"The worktree of {id} is left as it is: {cause_of(error)}.")
        self._upkeep.due.ring()

    def _on_spare(self) -> None:
        self._note_lost_endings()
        self._open_due.ring()

    def _on_no_spare(self, error: Exception) -> None:
        self._fail(error)
        self._wanted = None
        self.services.events.publish(PlanChanged())

    def _note_lost_endings(self) -> None:
        """An entry may have closed while no daemon ran, or just before one died."""
        assert self._workshop
        for work in self._workshop.file.read().all:
            if work.open and not self.services.queue.ledger.find(work.open) and work.open not in self._put_away_once:
                self._put_away_once.add(work.open)
                self._ended.setdefault(work.open, "")

    def _fail(self, error: Exception) -> None:
        """It blocks the agent only if a message waits. Otherwise the next one tries afresh."""
        log.warning("Cannot prepare a worktree: %s", cause_of(error))
        if self._wanted and self.services.queue.ledger.find(self._wanted.id) and not isinstance(error, Outdated):
            self._failure = cause_of(error)

    def _tell_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            log.warning("%s", text)
            self.services.notify(text)


def _close(id: str, request: str, workshop: "Workshop") -> None:
    workshop.close(id, request)
