"""`/diff` and `/merge`, for a chat's own work only. They wait for git, so they run in a thread."""

from functools import partial
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.routes import Route
from heartbeatd.base.text import count, one_line
from heartbeatd.config.agent import load_settings
from heartbeatd.plugins.schedule.added import chat_of
from heartbeatd.plugins.schedule.state import load_tasks
from heartbeatd.plugins.worktrees import patch
from heartbeatd.plugins.worktrees.review import Review
from heartbeatd.plugins.worktrees.state import Work
from heartbeatd.plugins.worktrees.workshop import Workshop
from heartbeatd.system.git import run_directly

_LONGEST_DIFF = 7000  # A few messages.


def review_in_chat(paths: AgentPaths, names: list[Route], verb: str, id: str, sign: str) -> str:
    """`names` are the routes of the place where it was asked."""
    settings = load_settings(paths)
    if not settings.worktree.enabled:
        return f"{paths.name} makes no branches, since its [worktree] is not enabled."
    # Our unit's umask would make each merged file private. git's own folder shows what the owner's is.
    git_folder = Path(Workshop(paths, settings).git("rev-parse", "--absolute-git-dir"))
    workshop = Workshop(paths, settings, partial(run_directly, umask=~git_folder.stat().st_mode & 0o077))
    review = Review(workshop)
    work = _choose(review, paths, names, id, f"{sign}{verb}")
    if verb == "merge":
        return review.merge(work.branch).text
    summary = review.summary(work)
    diff = patch.to_read(workshop.git, summary.base, summary.tip)
    if len(diff) > _LONGEST_DIFF:
        left = count(diff.count("\n", _LONGEST_DIFF), "more line")
        diff = f"{diff[:_LONGEST_DIFF]}\n\nCut here. For {left}: heartbeatctl work diff {paths.name} {work.branch}"
    parts = f"{work.branch}: {summary.changes.totals}", review.note_on_uncommitted(work), diff.rstrip("\n")
    return "\n\n".join(filter(None, parts))


def _choose(review: Review, paths: AgentPaths, names: list[Route], id: str, command: str) -> Work:
    task_routes = {task.id: task.route for task in load_tasks(paths).tasks}

    def place_of(work: Work) -> Route:
        return Route(work.route or task_routes.get(work.ids[0] if work.ids else "", ""))

    chats = {chat_of(name) for name in names}
    own = [work for work in review.works() if not work.discarded and chat_of(place_of(work)) in chats]
    if id:
        try:
            return review.find(id, own)
        except HeartbeatError:
            raise HeartbeatError(f"This chat has no work by the name {one_line(id, 80)}.") from None
    own = [work for work in own if not work.merged]
    if not own:
        raise HeartbeatError("This chat has no work that waits to be merged.")
    # A channel reaches into its threads, but one thread never takes another's work unless that is named.
    meant = [work for work in own if work.thread in names] or [
        work for work in own if place_of(work) in names or chat_of(place_of(work)) in names
    ]
    if len(meant) == 1:
        return meant[0]
    raise HeartbeatError("\n".join(["Name the one that you mean:", *(f"{command} {work.branch}" for work in own)]))
