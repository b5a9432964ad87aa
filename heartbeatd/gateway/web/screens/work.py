"""The branches that an agent has made: their diffs, and merging, discarding and restoring them."""

from collections.abc import Iterator
from typing import NamedTuple

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.client.agent import Client
from heartbeatd.client.work import review_of
from heartbeatd.gateway.web import diff
from heartbeatd.gateway.web.bounds import number_in, part_of
from heartbeatd.gateway.web.screen import Done, Page, Routes, Visit, path
from heartbeatd.plugins.worktrees import patch
from heartbeatd.plugins.worktrees.review import Found, find_among
from heartbeatd.plugins.worktrees.state import Work, WorksFile

routes = Routes()

_SIZE = 30


class Listed(NamedTuple):
    """A branch, as far as it can be told without asking git about each."""

    agent: str
    state: str
    work: Work


@routes.page("/agents/{agent}/work")
def listing(visit: Visit) -> Page:
    found = [each for worker in _with_work(visit.client) for each in _listed(worker)]
    found.sort(key=lambda each: (each.state in ("discarded", "merged"), -each.work.used))
    is_enabled = any(worker.settings.worktree.enabled for worker in visit.client.workers())
    return Page("work.html", works=part_of(found, number_in(visit, "from"), _SIZE), is_enabled=is_enabled)


@routes.page("/agents/{agent}/work/{branch:.+}")
def changes(visit: Visit) -> Page:
    known = _known(visit.client)
    try:
        review, work = find_among(visit.parts["branch"], known, visit.client.name)
    except HeartbeatError:  # Old runs still link to it.
        return Page("branch_gone.html", branch=visit.parts["branch"])
    summary, first = review.summary(work), number_in(visit, "from")
    files, next = diff.page(patch.to_read(review.git, summary.base, summary.tip), first)
    note, into = review.note_on_uncommitted(work), review.git.branch()
    return Page("branch.html", summary=summary, files=files, first=first, next=next, note=note, into=into)


@routes.action("/agents/{agent}/work/merge")
def merge(visit: Visit) -> Done:
    review, work = _chosen(visit)
    if review.summary(work).tip != visit.form.get("tip"):
        raise HeartbeatError(f"cannot merge {work.branch}: it has changed since you opened it. Load the page again")
    return Done(review.merge(work.branch).text, path("agents", visit.client.name, "work"))


@routes.action("/agents/{agent}/work/discard")
def discard(visit: Visit) -> Done:
    review, work = _chosen(visit)
    review.discard(work.branch)
    return Done(f"Discarded {work.branch}. It can be restored for 30 days.", path("agents", visit.client.name, "work"))


@routes.action("/agents/{agent}/work/restore")
def restore(visit: Visit) -> Done:
    review, work = _chosen(visit)
    return Done(f"Restored {review.restore(work.branch).branch}.")


def _chosen(visit: Visit) -> Found:
    return find_among(visit.form.get("branch", ""), _known(visit.client), visit.client.name)


def _with_work(client: Client) -> list[Client]:
    return [worker for worker in client.workers() if WorksFile(worker.paths).read().all]


def _known(client: Client) -> list[Found]:
    return [Found(review, work) for review in map(review_of, _with_work(client)) for work in review.works()]


def _listed(worker: Client) -> Iterator[Listed]:
    review, ledger = review_of(worker), worker.ledger()
    merged = review.merged_branches()
    for work in review.works():
        state = "merged" if work.branch in merged else "unmerged"
        if work.open and ledger.find(work.open):
            state = "running"
        yield Listed(worker.name, "discarded" if work.discarded else state, work)
