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
from heartbeatd.plugins.worktrees.review import Review, Summary, how_to_restore
from heartbeatd.plugins.worktrees.state import WorksFile
from heartbeatd.plugins.worktrees.workshop import Workshop
from heartbeatd.setup.worktrees import settings_even_if_removed

_BOLD, _CYAN, _GREEN, _RED = 1, 36, 32, 31


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "For an agent with [worktree] enabled. All of these also work while it is stopped."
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
    paths = AgentPaths(arguments.name)
    if not paths.removed_settings.exists():
        Client.existing(paths.name)
    settings = settings_even_if_removed(paths)
    if arguments.action == "list" and not WorksFile(paths).read().all:
        hint = "" if settings.worktree.enabled else f" [worktree] is not enabled in {paths.settings}."
        common.print_result(arguments.json, [], f"There is no work to review.{hint}")
        return
    review = Review(workshop := Workshop(paths, settings))
    match arguments.action:
        case "list":
            _list([review.summary(work) for work in review.works()], arguments.json)
        case "diff":
            _diff(workshop, review, arguments.id, arguments.json)
        case "merge":
            merged = review.merge(arguments.id)
            common.print_result(arguments.json, merged, merged.text)
        case "discard":
            work = review.discard(arguments.id)
            text = f"Discarded {work.branch}. It is kept for 30 days.\n{how_to_restore(paths.name, work.branch)}"
            common.print_result(arguments.json, work, text)
        case "restore":
            work = review.restore(arguments.id)
            common.print_result(arguments.json, work, f"Restored {work.branch}: {work.changes}.")


def _list(works: list[Summary], as_json: bool) -> None:
    """Not a table, since branches and folders are long, and must be whole to be copied."""
    blocks = [
        common.format_fields(
            ("Branch", work.branch),
            (
                "State",
                work.state + (f", kept until {common.when(work.restorable_until)}" if work.restorable_until else ""),
            ),
            ("Asked", work.title),
            ("Id", work.ids[-1] if work.ids else ""),
            ("Thread", work.thread),
            ("Changes", str(work.changes)),
            ("Folder", work.folder),
        )
        for work in works
    ]
    common.print_result(as_json, works, "\n\n".join(blocks) or "There is no work to review.")


def _diff(workshop: Workshop, review: Review, id: str, as_json: bool) -> None:
    summary = review.summary(work := review.find(id, review.works()))
    between = workshop.git, summary.base, summary.tip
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
