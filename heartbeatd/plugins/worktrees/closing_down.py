"""Taking all of an agent's worktrees out of the repository, before its state is deleted."""

from collections.abc import Iterator
from contextlib import suppress

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.plugins.worktrees.clean_up import give_up_folder
from heartbeatd.plugins.worktrees.review import Review
from heartbeatd.plugins.worktrees.workshop import Workshop


def close_down(workshop: Workshop) -> Iterator[str]:
    """For an agent that has stopped. Yields what is kept, and raises HeartbeatError if work would be lost."""
    for index in range(len(workshop.file.read().all)):
        with workshop.file.change() as works:
            work = works.all[index]
            try:
                give_up_folder(workshop, work)
            except HeartbeatError as error:
                raise HeartbeatError(f"{work.folder} cannot be removed: {error}") from None
            work.open = ""
    with workshop.file.change() as works:
        for folder in (*works.unwanted, *([works.spare.folder] if works.spare else [])):
            workshop.remove_folder(folder)
        works.unwanted, works.spare = [], None
    with suppress(OSError):  # Only if it is empty.
        workshop.paths.worktrees.rmdir()
    review, name, top = Review(workshop), workshop.paths.name, workshop.repository.top
    states = [(work, review.summary(work).state) for work in review.works()]
    if top.resolve().is_relative_to(workshop.paths.default_workspace.resolve()):
        if unmerged := [work.branch for work, state in states if state == "unmerged"]:
            raise HeartbeatError(
                f"its own workspace would be deleted with work that is not merged: {', '.join(unmerged)}. "
                f"Fetch that from {top} if you want it. Then run `heartbeatctl work discard {name} BRANCH` for each"
            )
        return
    for work, state in states:
        yield f"Kept {work.discarded_ref if work.discarded else work.branch} in {top}: it is {state}."
