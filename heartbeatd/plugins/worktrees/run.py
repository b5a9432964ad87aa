"""A run in a worktree: what it is told of that, and the commit that follows it."""

import asyncio
import logging
from contextlib import suppress

from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import one_line
from heartbeatd.claude.ending import Cause
from heartbeatd.mail.history import RunRecord
from heartbeatd.plugins.worktrees.saving import Changes
from heartbeatd.plugins.worktrees.state import Work
from heartbeatd.plugins.worktrees.workshop import Workshop
from heartbeatd.supervisor.brief import Section
from heartbeatd.supervisor.plugin import RunPlugin
from heartbeatd.supervisor.run import Run
from heartbeatd.system.git import GitError

log = logging.getLogger(__name__)


class RunInWorktree(RunPlugin):
    """Puts the branch, and what has changed on it, in the run's record."""

    def __init__(self, workshop: Workshop, run: Run, work: Work) -> None:
        self._workshop = workshop
        self._run = run
        self._work = work

    async def sections(self) -> list[Section]:
        workspace, own = self._workshop.repository.workspace, ", ".join(self._workshop.author.own_files)
        text = (
            f"You work in {self._run.launch.workspace}, a git worktree of your own, on the branch {self._work.branch}. "
            "Stay on that branch. What you leave is committed for you, and your reply gets a line that names the "
            "branch and what changed. The owner reviews and merges it.\n"
            f"The owner's checkout, the workspace, is {workspace}. Change nothing there, except that these are always "
            f"read and written there and never here: {own}"
        )
        return [Section("Your branch", text, holds=True)]

    async def finish(self, record: RunRecord) -> RunRecord:
        if record.result in (Cause.STEERED, Cause.UNUSED):
            return record
        try:
            branch, changes = await asyncio.to_thread(self._save, record.result == Cause.REPLIED)
        except (HeartbeatError, OSError) as error:
            log.error("Cannot commit the work of %s: %s", self._run.entry.id, error, extra=self._run.log_fields)
            branch, changes = self._work.branch, f"The work is in {self._work.folder}, but is not committed: {error}"
        return replace(record, branch=branch, changes=changes)

    def _save(self, is_answered: bool) -> tuple[str, str]:
        with self._workshop.file.change() as works:
            if not (work := works.opened_for(self._run.entry.id)):
                raise HeartbeatError(f"{self._workshop.file.path} has lost it")
            work.ids += [id for id in self._run.record.messages if id not in work.ids]
            saved = self._workshop.save(work, self._run.entry.message.content)
            if work.tip != work.tip_before:
                self._follow_the_base(work)
        if is_answered and work.tip == work.base:  # So that its branch is gone before the reply is out.
            self._workshop.close(self._run.entry.id, "")
        notes = []
        if has_changed := work.tip != work.tip_before:
            notes.append(f"Branch {work.branch}: {Changes.between(self._workshop.git, work.base, work.tip)}.")
        if saved.other_branch:
            notes.append(f"It had left its branch, and what it did there is on {', '.join(saved.other_branches)}.")
        if saved.unsaved:
            notes.append(f"Not committed, and left in {work.folder}: {one_line(', '.join(saved.unsaved))}.")
        return work.branch if has_changed else saved.other_branch, " ".join(notes)

    def _follow_the_base(self, work: Work) -> None:
        """What a run has merged in from the base, as to resolve a conflict, is not its own change."""
        git = self._workshop.git
        with suppress(GitError):  # The base may be gone, which the next piece of work is told.
            shared = git.answer("merge-base", work.tip, self._workshop.base())
            if shared and shared != work.tip and git.is_ancestor(work.base, shared):
                work.base = shared
