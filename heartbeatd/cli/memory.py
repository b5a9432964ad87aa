"""`heartbeatctl memory`: searching, adding to, removing from and tidying an agent's memory."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from heartbeatd.base.errors import HeartbeatError, UsageError
from heartbeatd.base.text import decode, one_line
from heartbeatd.cli.common import add_actions, add_json, print_json, print_result, say, warn
from heartbeatd.client.agent import Client
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.recall import Memory


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    actions = add_actions(
        parser,
        search="rank the entries of MEMORY.md, the daily logs and the archive",
        add="append a dated entry to MEMORY.md, and print its id",
        about="list the facts in force about a person or thing, with their sources",
        forget="remove an entry for good, from the files and the index",
        tidy="move old entries and old daily logs to memory/archive/",
    )
    for each in actions.values():
        add_json(each)
    search, add, about, forget, tidy = actions.values()
    search.add_argument("words", metavar="QUERY", nargs="+", help="plain words; put -- before one with a leading dash")
    search.add_argument("-n", "--limit", metavar="N", type=int, default=10, help="the best N; 0 is all (default: 10)")
    add.add_argument("words", metavar="TEXT", nargs="+", help="the entry; with - it is read from stdin")
    add.add_argument("--corrects", metavar="ID", help="the entry that this one replaces, which recall then hides")
    add.add_argument("--pin", action="store_true", help="a lasting rule: never archived, and slower to fade")
    add.add_argument("--log", action="store_true", help="append it to today's log instead")
    add.add_argument(
        "--fact",
        metavar=("SUBJECT", "RELATION", "OBJECT"),
        nargs=3,
        action="append",
        default=[],
        help="a fact that the entry states; may be repeated",
    )
    about.add_argument("words", metavar="ENTITY", nargs="+", help="its name; case and accents do not matter")
    forget.add_argument("id", metavar="ID", help="as `memory search` shows it")
    tidy.add_argument("--dry-run", action="store_true", help="show what would move, and change nothing")


def run(arguments: Namespace) -> None:
    actions = {"search": _search, "add": _add, "about": _about, "forget": _forget, "tidy": _tidy}
    actions[arguments.action](Client.existing(arguments.name), arguments)


def _search(client: Client, arguments: Namespace) -> None:
    limit = arguments.limit if arguments.limit > 0 else sys.maxsize
    with _progress() as show:
        results = Memory(client.paths, client.settings).search(_text(arguments.words), limit, show)
    if results.warning:
        warn(f"{results.warning}. See `heartbeatctl doctor {client.name}`")
    if arguments.json:
        print_json(results.hits)
    elif results.hits:
        for hit in results.hits:
            pinned = "pinned" if hit.pinned else ""
            labels = (hit.id, hit.date, f"{hit.file}:{hit.line}", pinned, one_line(hit.heading, 60))
            say("  ".join(filter(None, labels)) + "\n  " + hit.text.replace("\n", "\n  "))
    else:
        say("Nothing found.")
    if results.unreadable:
        raise HeartbeatError(f"cannot search all of the memory: {'; '.join(results.unreadable[:5])}")


@contextmanager
def _progress() -> Iterator[Callable[[int | None], None]]:
    """A line on a terminal's stderr, which is gone afterwards."""
    is_shown = False

    def show(left: int | None) -> None:
        nonlocal is_shown
        if left != 0 and sys.stderr.isatty():
            is_shown = True
            text = (
                f"Embedding: {left:,} entries to go" if left else "Loading the model; the first time, it is downloaded"
            )
            print(f"\r\x1b[K{text}…", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if is_shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _add(client: Client, arguments: Namespace) -> None:
    if arguments.corrects == "":
        raise UsageError("cannot correct: the id is empty")
    text = decode(sys.stdin.buffer.read(1 << 20)) if arguments.words == ["-"] else _text(arguments.words)
    facts = [[_text([part]) for part in fact] for fact in arguments.fact]
    id = Memory(client.paths, client.settings).add(text, arguments.corrects or "", arguments.pin, arguments.log, facts)
    print_result(arguments.json, {"id": id}, id)
    if not Folder(client.settings.workspace_of(client.paths)).is_on(client.settings.persona):
        warn(f"{client.name} has no persona, so its runs do not get this. See `heartbeatctl init --persona`")


def _about(client: Client, arguments: Namespace) -> None:
    facts = Memory(client.paths, client.settings).about(_text(arguments.words))
    if arguments.json:
        print_json(facts)
        return
    for fact in facts:
        source = "  ".join(filter(None, (fact.id, fact.date, f"{fact.file}:{fact.line}")))
        say(f"{fact.subject} | {fact.relation} | {fact.object}\n  {source}")
    if not facts:
        say(f"No facts about that. `heartbeatctl memory search {client.name} WORDS` looks in the entries' text.")


def _forget(client: Client, arguments: Namespace) -> None:
    if "HEARTBEAT_AGENT" in os.environ:
        raise HeartbeatError("only a person may remove a memory. Correct the entry, or ask the operator to run this")
    entry = Memory(client.paths, client.settings).forget(arguments.id)
    print_result(arguments.json, {"id": entry.id, "text": entry.text}, f"Forgot {entry.id}: {one_line(entry.text)}")


def _tidy(client: Client, arguments: Namespace) -> None:
    from heartbeatd.client.tidying import tidy

    report = tidy(client, arguments.dry_run)
    if arguments.json:
        counts = {"pruned": len(report.pruned), "archived": len(report.archived)}
        lists = {"entries": report.pruned, "logs": report.archived, "problems": report.problems}
        print_json({**counts, **lists, "dry_run": arguments.dry_run, "deferred": report.deferred})
    elif report.deferred:
        say(f"{client.name} is in a run. Housekeeping follows as soon as that ends.")
    elif report.moved and arguments.dry_run:
        say(f"Would prune {len(report.pruned)} old memory entries, and archive {len(report.archived)} old daily logs:")
        say("\n".join(f"  {line}" for line in (*report.pruned, *report.archived)))
    elif report.moved:
        say(report.notice)
    elif not report.problems:
        say("Nothing to tidy.")
    if report.problems:
        raise HeartbeatError("; ".join(report.problems))


def _text(words: list[str]) -> str:
    return decode(os.fsencode(" ".join(words)))
