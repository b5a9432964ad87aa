"""Removing folders and branches that have had their time. What a folder holds is committed first, or it stays."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.text import DAY, one_line
from heartbeatd.plugins.worktrees.state import Work, Works
from heartbeatd.plugins.worktrees.workshop import Workshop, branch_name, is_there
from heartbeatd.system.processes import MARK

RESTORABLE_FOR = 30 * DAY
_UNCHANGED_KEPT = 3  # Folders of threads that have changed nothing.


def sweep(workshop: Workshop, now: float) -> Iterator[str]:
    """Yields what could not be removed, and why. It is tried again at the next sweep."""
    for folder in workshop.file.read().unwanted:
        try:
            if users := _working_in(folder, workshop.paths.name):
                raise HeartbeatError(f"it is in use by {users}")
            workshop.remove_folder(folder)
        except (HeartbeatError, OSError) as error:
            yield _problem(folder, error)
        else:
            with workshop.file.change() as works:
                works.unwanted = [each for each in works.unwanted if each != folder]
    for name in [work.branch or work.folder for work in _due(workshop.file.read(), now, workshop)]:
        with workshop.file.change() as works:  # One at a time, so that a message never waits for them all.
            for work in [each for each in _due(works, now, workshop) if name in (each.branch, each.folder)]:
                try:
                    _expire(workshop, works, work, now)
                except (HeartbeatError, OSError) as error:
                    yield _problem(work.folder or work.branch, error)


def until_next_due(workshop: Workshop, now: float) -> float:
    """Seconds until the next idle folder has had its time."""
    ends = (
        work.used + workshop.settings.worktree.keep
        for work in workshop.file.read().all
        if work.folder and not work.open
    )
    return min((end - now + 1 for end in ends if end >= now), default=math.inf)


def give_up_folder(workshop: Workshop, work: Work) -> None:
    """Inside `file.change`. Raises HeartbeatError, and leaves the folder, if that could lose anything."""
    if is_there(work.folder):
        if users := _working_in(work.folder, workshop.paths.name):
            raise HeartbeatError(f"it is in use by {users}")
        was_unchanged, work.branch = not work.branch, work.branch or branch_name(work.title)
        saved = workshop.save(work, "What was left in the worktree")
        if was_unchanged and work.tip == work.base:
            workshop.git.at(Path(work.folder))("update-ref", "--no-deref", "HEAD", work.tip)
            workshop.delete_branch(work)
            work.branch = ""
        if saved.unsaved:
            raise HeartbeatError(
                f"it holds what is not committed: {one_line(', '.join(saved.unsaved))}. Move that away"
            )
        workshop.remove_folder(work.folder)
    elif work.folder:
        workshop.forget_lost_folder(work)
    work.folder = ""


def is_merged(workshop: Workshop, tip: str) -> bool:
    return workshop.git.is_ancestor(tip, workshop.base())


def _due(works: Works, now: float, workshop: Workshop) -> list[Work]:
    idle = [work for work in works.all if not work.open]
    surplus = sorted((work for work in idle if not work.branch), key=lambda work: work.used)[:-_UNCHANGED_KEPT]
    old = now - workshop.settings.worktree.keep
    return [work for work in idle if work in surplus or work.used < old or work.discarded]


def _expire(workshop: Workshop, works: Works, work: Work, now: float) -> None:
    if work.discarded:
        if work.discarded < now - RESTORABLE_FOR:
            workshop.git("update-ref", "-d", work.discarded_ref)
            works.all.remove(work)
        return
    give_up_folder(workshop, work)
    tip = workshop.git.commit_of(f"refs/heads/{work.branch}") if work.branch else None
    if tip and is_merged(workshop, tip) and not workshop.repository.checked_out_in(work.branch):
        work.tip, tip = tip, None
        workshop.delete_branch(work)
    if not tip:
        works.all.remove(work)


def _working_in(folder: str, agent: str) -> str:
    """A person's shell or editor, or a server that they started there."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if Path(process.cwd()).is_relative_to(os.path.realpath(folder)) and not _is_the_agents(process, agent):
                return f"{process.name()} (process {process.pid})"
    return ""


def _is_the_agents(process: psutil.Process, agent: str) -> bool:
    """Its session may be parked in an idle folder for the thread's next message, or on its way out of one."""
    env = process.environ()
    return (MARK in env and env.get("HEARTBEAT_AGENT") == agent) or not process.cmdline()


def _problem(what: str, error: Exception) -> str:
    return f"{what} is not cleaned up: {describe(error)}."
