"""What the owner does with finished work: list, merge, discard and restore it. It needs no daemon."""

import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from heartbeatd.base.errors import HeartbeatError, describe, the_one
from heartbeatd.base.text import one_line
from heartbeatd.mail.ledger import Ledger
from heartbeatd.mail.pooled import original_id
from heartbeatd.plugins.worktrees.clean_up import RESTORABLE_FOR, give_up_folder, is_merged
from heartbeatd.plugins.worktrees.furnishing import Furnishings, edited
from heartbeatd.plugins.worktrees.merging import Checkout, Refusal
from heartbeatd.plugins.worktrees.saving import Changes
from heartbeatd.plugins.worktrees.state import Work, Works
from heartbeatd.plugins.worktrees.workshop import Workshop, is_there
from heartbeatd.store import records


class Summary(msgspec.Struct, kw_only=True):
    """One piece of work, as `work list` shows it."""

    branch: str
    state: Literal["running", "unmerged", "merged", "discarded"]
    title: str
    thread: str
    ids: list[str]
    folder: str
    base: str
    tip: str
    files: list[str]
    added: int
    removed: int
    restorable_until: float | None
    agent: str

    @property
    def changes(self) -> Changes:
        return Changes(self.files, self.added, self.removed)


class Merged(msgspec.Struct):
    """What a merge did."""

    branch: str
    into: str
    commit: str
    text: str


class Found(NamedTuple):
    """A piece of work, with the review of the agent that has it."""

    review: "Review"
    work: Work


class Review:
    """One agent's work. An `id` is a branch, a thread, or the id of a message or task, or the start of that."""

    def __init__(self, workshop: Workshop) -> None:
        self._workshop = workshop
        self.git = workshop.git
        self._name = workshop.paths.name

    def works(self) -> list[Work]:
        return self._with_commits(self._workshop.file.read())

    def merged_branches(self) -> set[str]:
        """Those that the owner's checkout has all of."""
        head = self.git.commit_of("HEAD")
        listing = head and self.git("for-each-ref", "--format=%(refname:lstrip=2)", f"--merged={head}", "refs/heads")
        return set((listing or "").split())

    def find(self, id: str, works: list[Work]) -> Work:
        return find_among(id, [Found(self, work) for work in works], self._name).work

    def summary(self, work: Work) -> Summary:
        tip, head = self._tip(work) or work.tip, self.git.commit_of("HEAD")
        state: Literal["running", "unmerged", "merged", "discarded"] = "unmerged"
        if work.discarded:
            state = "discarded"
        elif self._is_running(work):
            state = "running"
        elif (head and self.git.is_ancestor(tip, head)) or is_merged(self._workshop, tip):
            state = "merged"
        base = self._start_of(work, tip, head)
        changes = Changes.between(self.git, base, tip)
        return Summary(
            branch=work.branch,
            state=state,
            title=work.title,
            thread=work.thread,
            ids=list(dict.fromkeys(map(original_id, work.ids))),
            folder=work.folder if is_there(work.folder) else "",
            base=base,
            tip=tip,
            files=changes.files,
            added=changes.added,
            removed=changes.removed,
            restorable_until=work.discarded + RESTORABLE_FOR if work.discarded else None,
            agent=self._name,
        )

    def note_on_uncommitted(self, work: Work) -> str:
        """A diff shows commits only."""
        if not is_there(work.folder):
            return ""
        folder = Path(work.folder)
        left = sorted(edited(self.git.at(folder)) - set(Furnishings.of(folder).copies))
        return f"Not committed yet, so not shown, though a merge takes it: {one_line(', '.join(left))}" if left else ""

    def merge(self, id: str) -> Merged:
        """Into the branch that the owner has checked out."""
        with self._workshop.file.change() as works:
            work = self._at_rest("merge", id, works)
            try:
                checkout = Checkout(self.git)
                if checkout.branch == work.branch:
                    raise Refusal("you have that very branch checked out. Switch to the one that it should go into")
                notes = self._save(works, work)
                changes = self.summary(work).changes
                commit = checkout.merged_with(work, self._name)
                notes += checkout.move_to(commit)
            except Refusal as refusal:
                raise HeartbeatError(f"cannot merge {work.branch}: {refusal}. Your checkout is as it was") from None
            work.merged = time.time()
            notes += self._put_away(works, work)
        done = f"Merged {work.branch} into {checkout.branch}: {changes}."
        if commit == checkout.head:
            done = f"{checkout.branch} has all of {work.branch} already."
        return Merged(work.branch, checkout.branch, commit, "\n".join([done, *notes]))

    def discard(self, id: str) -> Summary:
        with self._workshop.file.change() as works:
            work = self._at_rest("discard", id, works)
            try:
                self._check_is_ours_alone(work)
                give_up_folder(self._workshop, work)
            except HeartbeatError as error:
                raise HeartbeatError(f"cannot discard {work.branch}: {error}") from None
            work.tip = self._tip(work) or work.tip
            self.git("update-ref", work.discarded_ref, work.tip)
            work.discarded = time.time()
            self._workshop.file.save(works)
            self._workshop.delete_branch(work)
        return self.summary(work)

    def restore(self, id: str) -> Summary:
        """If its thread has begun another branch since, it goes on with that one."""
        with self._workshop.file.change() as works:
            known = self._with_commits(works)
            if not self.find(id, known).discarded and not any(
                each.discarded and id in (each.thread, *each.ids) for each in known
            ):
                raise HeartbeatError(f"cannot restore {id}: it is not discarded")
            work = self.find(id, [each for each in known if each.discarded])
            tip = self._tip(work) or work.tip
            if (taken := self.git.commit_of(f"refs/heads/{work.branch}")) and taken != tip:
                raise HeartbeatError(f"cannot restore {work.branch}: another branch has that name. Rename that one")
            self.git("update-ref", f"refs/heads/{work.branch}", tip)
            work.discarded, work.used, work.tip = 0, time.time(), tip
            self._workshop.file.save(works)
            self.git("update-ref", "-d", work.discarded_ref)
        return self.summary(work)

    def _with_commits(self, works: Works) -> list[Work]:
        """Without those that changed nothing, or whose branch the owner has deleted."""
        refs = set(self.git("for-each-ref", "--format=%(refname)", "refs/heads", "refs/heartbeat-discarded").split())
        return [work for work in works.all if work.branch and _ref_of(work) in refs]

    def _tip(self, work: Work) -> str | None:
        return self.git.commit_of(_ref_of(work))

    def _start_of(self, work: Work, tip: str, head: str | None) -> str:
        """What came in by merging the owner's branch, or by rebasing on it, is not the work's."""
        shared = head and self.git.answer("merge-base", head, tip)
        if not shared or shared == tip:
            return work.base
        is_later = self.git.is_ancestor(work.base, shared) or not self.git.is_ancestor(work.base, tip)
        return shared if is_later else work.base

    def _is_running(self, work: Work) -> bool:
        ledger = records.load(self._workshop.paths.ledger, Ledger) if work.open else None
        return bool(ledger and ledger.find(work.open))

    def _at_rest(self, verb: str, id: str, works: Works) -> Work:
        work = self.find(id, self._with_commits(works))
        if work.discarded:
            raise HeartbeatError(
                f"cannot {verb} {work.branch}: it is discarded. {how_to_restore(self._name, work.branch)}"
            )
        if self._is_running(work):
            raise HeartbeatError(
                f"cannot {verb} {work.branch}: {self._name} is still working on it. "
                f"Wait for the reply, or run: heartbeatctl cancel {self._name} {shlex.quote(work.open)}"
            )
        work.open = ""
        return work

    def _save(self, works: Works, work: Work) -> list[str]:
        if not is_there(work.folder):
            work.tip = self._tip(work) or work.tip
            return []
        other = self._workshop.save(work, "What was left in the worktree").other_branch
        self._workshop.file.save(works)
        return (
            [f"Its worktree had left the branch. What was done there is on {other}, and not merged."] if other else []
        )

    def _check_is_ours_alone(self, work: Work) -> None:
        for folder in self._workshop.repository.checked_out_in(work.branch):
            if not work.folder or Path(folder) != Path(work.folder).resolve():
                raise HeartbeatError(f"it is checked out in {folder}. Switch to another branch there")

    def _put_away(self, works: Works, work: Work) -> list[str]:
        """What stays is left to the daemon's clean-up."""
        merged = work.tip
        self._workshop.file.save(works)
        try:
            self._check_is_ours_alone(work)
            give_up_folder(self._workshop, work)
            if work.tip != merged:
                raise HeartbeatError("it has changed since")
            self._workshop.delete_branch(work)
        except (HeartbeatError, OSError) as error:
            return [f"The branch stays{f', with {work.folder}' if work.folder else ''}: {describe(error)}."]
        works.all.remove(work)
        return []


def find_among(id: str, known: Sequence[Found], name: str) -> Found:
    """Of several that a thread has had, the one that goes on, else the last. `name` is the agent's or its pool's."""

    def ids_of(each: Found) -> set[str]:
        return set(map(original_id, each.work.ids))

    def rank(each: Found) -> tuple[float, ...]:
        return not each.work.discarded, not each.work.merged, each.work.discarded, each.work.used

    found = [each for each in known if id and id in (each.work.branch, each.work.thread, short_name(each.work))]
    if not found and (whole := the_one(original_id(id), {one for each in known for one in ids_of(each)})):
        found = [each for each in known if whole in ids_of(each)]
    if not found:
        raise HeartbeatError(
            f"cannot find work for {one_line(id, 80)}: it is not known, changed nothing, or is merged. "
            f"See `heartbeatctl work list {name}`"
        )
    return max(found, key=rank)


def short_name(work: Work) -> str:
    return work.branch.removeprefix("heartbeat/")


def how_to_restore(agent: str, branch: str) -> str:
    return f"To bring it back: heartbeatctl work restore {agent} {shlex.quote(branch)}"


def _ref_of(work: Work) -> str:
    return work.discarded_ref if work.discarded else f"refs/heads/{work.branch}"
