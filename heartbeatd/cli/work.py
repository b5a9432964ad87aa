"""`heartbeatctl work`: reviewing the branches that an agent has made."""

import os
import shutil
import signal
import subprocess
import sys
from argparse import ArgumentParser, Namespace

from heartbeatd.base.paths import AgentPaths
from heartbeatd.cli import common
from heartbeatd.client.agent import Client
from heartbeatd.plugins.worktrees import patch
from heartbeatd.plugins.worktrees.review import Found, Review, Summary, find_among, how_to_restore
from heartbeatd.plugins.worktrees.state import Work, WorksFile
from heartbeatd.plugins.worktrees.workshop import Workshop
from heartbeatd.setup.worktrees import settings_even_if_removed

_BOLD, _CYAN, _GREEN, _RED = 1, 36, 32, 31


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = (
        "For an agent with [worktree] enabled, or a pool of such. All of these also work while it is stopped."
    )
    actions = common.add_actions(
        parser,
        list="show each branch, its state and its changes",
        diff="show what a branch changes; in a pipe, as a patch for `git apply`",
        merge="merge a branch into the one that you have checked out, and remove it",
        discard="remove a branch and its folder; it can be restored for 30 days",
        restore="bring a discarded branch back",
    )
    for action, each in actions.items():
        if action != "list":
            each.add_argument("id", metavar="ID", help="a message's or task's id or its start, a thread, or a branch")
        common.add_json(each)


def run(arguments: Namespace) -> None:
    client = Client(arguments.name)
    if not client.paths.removed_settings.exists():
        Client.existing(client.name)
    agents = [AgentPaths(name) for name in client.members] if client.is_pool else [client.paths]
    reviews = [Review(Workshop(each, settings_even_if_removed(each))) for each in agents if WorksFile(each).read().all]
    known = [Found(review, work) for review in reviews for work in review.works()]
    if arguments.action == "list":
        _list([review.summary(work) for review, work in known], client, arguments.json)
        return
    review, work = find_among(arguments.id, known, client.name)
    match arguments.action:
        case "diff":
            _diff(review, work, arguments.json)
        case "merge":
            merged = review.merge(work.branch)
            common.print_result(arguments.json, merged, merged.text)
        case "discard":
            summary = review.discard(work.branch)
            text = f"Discarded {work.branch}. It is kept for 30 days.\n{how_to_restore(client.name, work.branch)}"
            common.print_result(arguments.json, summary, text)
        case "restore":
            summary = review.restore(arguments.id)
            common.print_result(arguments.json, summary, f"Restored {summary.branch}: {summary.changes}.")


def _list(works: list[Summary], client: Client, as_json: bool) -> None:
    """Not a table, since branches and folders are long, and must be whole to be copied."""
    blocks = [
        common.format_fields(
            ("Branch", work.branch),
            (
                "State",
                work.state + (f", kept until {common.when(work.restorable_until)}" if work.restorable_until else ""),
            ),
            ("Agent", work.agent if client.is_pool else ""),
            ("Asked", work.title),
            ("Id", work.ids[-1] if work.ids else ""),
            ("Thread", work.thread),
            ("Changes", str(work.changes)),
            ("Folder", work.folder),
        )
        for work in works
    ]
    nothing = "There is no work to review."
    if not client.is_pool and not settings_even_if_removed(client.paths).worktree.enabled:
        nothing += f" [worktree] is not enabled in {client.paths.settings}."
    common.print_result(as_json, works, "\n\n".join(blocks) or nothing)


def _diff(review: Review, work: Work, as_json: bool) -> None:
    summary = review.summary(work)
    between = review.git, summary.base, summary.tip
    if as_json:
        common.print_json(common.as_json(summary) | {"diff": patch.to_apply(*between).decode(errors="replace")})
    elif sys.stdout.isatty():
        text = patch.to_read(*between)
        _page(text if os.environ.get("NO_COLOR") else _coloured(text))
    else:
        sys.stdout.buffer.write(patch.to_apply(*between))
    if note := review.note_on_uncommitted(work):
        common.warn(note)


def _coloured(diff: str) -> str:
    lines, in_header = [], False
    for line in diff.split("\n"):
        in_header = line.startswith("diff --git ") or (in_header and not line.startswith("@@"))
        colour = _BOLD if in_header else {"@": _CYAN, "+": _GREEN, "-": _RED}.get(line[:1])
        lines.append(f"\x1b[{colour}m{line}\x1b[m" if colour and line else line)
    return "\n".join(lines)


def _page(text: str) -> None:
    pager = os.environ.get("GIT_PAGER", os.environ.get("PAGER", "less" if shutil.which("less") else ""))
    if not pager:
        print(text, end="", flush=True)
        return
    before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the pager's.
    try:
        env = {"LESS": "FRX", **os.environ}
        done = subprocess.run(["/bin/sh", "-c", pager], input=text.encode(), env=env, check=False)
    finally:
        signal.signal(signal.SIGINT, before)
    if done.returncode == 127:  # The shell has said that there is no such pager.
        print(text, end="", flush=True)
