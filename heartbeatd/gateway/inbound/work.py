"""`/diff` and `/merge`, for a chat's own work only. They wait for git, so they run in a thread."""

from collections.abc import Iterator

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.routes import Route
from heartbeatd.base.text import count, one_line
from heartbeatd.client.agent import Client
from heartbeatd.client.work import review_of
from heartbeatd.mail.pooled import unwrap
from heartbeatd.plugins.schedule.added import chat_of
from heartbeatd.plugins.schedule.state import load_tasks
from heartbeatd.plugins.worktrees import patch
from heartbeatd.plugins.worktrees.review import Found, find_among

_LONGEST_DIFF = 7000  # A few messages.


def review_in_chat(client: Client, names: list[Route], verb: str, id: str, sign: str) -> str:
    """`names` are the routes of the place where it was asked."""
    agents = [each for each in client.workers() if each.settings.worktree.enabled]
    if not agents:
        return f"{client.name} makes no branches, since its [worktree] is not enabled."
    chats = {chat_of(name) for name in names}
    places = [(found, place) for agent in agents for found, place in _works_of(agent) if chat_of(place) in chats]
    review, work = _choose(places, names, id, f"{sign}{verb}")
    if verb == "merge":
        return review.merge(work.branch).text
    summary = review.summary(work)
    diff = patch.to_read(review.git, summary.base, summary.tip)
    if len(diff) > _LONGEST_DIFF:
        left = count(diff.count("\n", _LONGEST_DIFF), "more line")
        diff = f"{diff[:_LONGEST_DIFF]}\n\nCut here. For {left}: heartbeatctl work diff {client.name} {work.branch}"
    parts = f"{work.branch}: {summary.changes.totals}", review.note_on_uncommitted(work), diff.rstrip("\n")
    return "\n\n".join(filter(None, parts))


def _works_of(agent: Client) -> Iterator[tuple[Found, Route]]:
    """Each with the place where it was asked for."""
    review = review_of(agent)
    task_routes = {task.id: task.route for task in load_tasks(agent.paths).tasks}
    for work in review.works():
        if not work.discarded:
            yield Found(review, work), Route(unwrap(work.route or task_routes.get(work.ids[0] if work.ids else "", "")))


def _choose(places: list[tuple[Found, Route]], names: list[Route], id: str, command: str) -> Found:
    if id:
        try:
            return find_among(id, [found for found, _ in places], "")
        except HeartbeatError:
            raise HeartbeatError(f"This chat has no work by the name {one_line(id, 80)}.") from None
    own = [(found, place) for found, place in places if not found.work.merged]
    if not own:
        raise HeartbeatError("This chat has no work that waits to be merged.")
    # A channel reaches into its threads, but one thread never takes another's work unless that is named.
    meant = [found for found, _ in own if found.work.thread in names] or [
        found for found, place in own if place in names or chat_of(place) in names
    ]
    if len(meant) == 1:
        return meant[0]
    choices = (f"{command} {found.work.branch}" for found, _ in own)
    raise HeartbeatError("\n".join(["Name the one that you mean:", *choices]))
