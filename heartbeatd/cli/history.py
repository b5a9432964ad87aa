"""`heartbeatctl history`: the closed entries, filtered."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from itertools import islice

from heartbeatd.base.text import clip, span
from heartbeatd.cli import common
from heartbeatd.client.agent import Client
from heartbeatd.mail.history import TROUBLE, History, Record

_OUTCOMES = sorted({*TROUBLE, "reply", "ok", "alert", "suppressed", "skipped", "missed", "done", "blocked", "not_done"})
_WORK_KEPT = 2000  # Characters. More than a row can show.


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    common.add_name(parser)
    parser.add_argument("-n", "--limit", metavar="N", type=int, default=20, help="the last N; 0 is all (default: 20)")
    parser.add_argument("--since", metavar="D", type=common.duration, help="only from the last D, like 2h or 1d")
    parser.add_argument("--failed", action="store_true", help="only what failed, was cancelled or could not check")
    parser.add_argument("--outcome", metavar="O", choices=_OUTCOMES, help="only this outcome, like reply or alert")
    parser.add_argument(
        "--source", choices=("message", "beat", "job", "task", "extraction"), help="only this kind of work"
    )
    parser.add_argument("--thread", metavar="T", help="only this thread")
    parser.add_argument("--grep", metavar="TEXT", help="only those with this text in the message or the reply")
    common.add_json(parser)


def run(arguments: Namespace) -> None:
    client = Client.existing(arguments.name)
    records = _chosen(client.history, arguments)
    if arguments.json:
        common.print_json_list(records)
    elif rows := [_row(record, client.is_pool) for record in records]:
        member = ["AGENT"] if client.is_pool else []
        common.print_table(("ID", "ENDED", *member, "OUTCOME", "TOOK", "TOKENS", "WORK"), rows)
    else:
        common.say("Nothing to show.")


def _chosen(history: History, arguments: Namespace) -> Iterable[Record]:
    """Oldest first. Without a limit they are read one at a time, since the history can be larger than memory."""
    since = time.time() - arguments.since if arguments.since is not None else 0
    if arguments.limit <= 0:
        return (record for record in history.oldest(since) if _matches(record, arguments))
    wanted = (record for record in history.newest(since) if _matches(record, arguments))
    return reversed(list(islice(wanted, arguments.limit)))


def _matches(record: Record, arguments: Namespace) -> bool:
    return (
        (not arguments.failed or record.outcome in TROUBLE)
        and arguments.outcome in (None, record.outcome)
        and arguments.source in (None, record.source)
        and arguments.thread in (None, record.message.thread)
        and (not arguments.grep or arguments.grep.casefold() in f"{record.message.content}\n{record.reply}".casefold())
    )


def _row(record: Record, is_of_a_pool: bool) -> tuple[object, ...]:
    took, tokens = span(sum(run.seconds for run in record.runs)), common.compact(record.usage.tokens)
    work = ("(tool denied) " if record.denied else "") + clip(record.message.content, _WORK_KEPT)
    if record.merged_into:  # Its time and tokens are in the row of that message.
        took, tokens, work = "-", "-", f"(with {clip(record.merged_into, 24)}) {work}"
    elif record.message.new:
        work = f"(new conversation) {work}"
    member = [common.member_at(record.agent, record.host) or "-"] if is_of_a_pool else []
    return clip(record.id, 24), common.when(record.closed), *member, record.outcome, took, tokens, work
