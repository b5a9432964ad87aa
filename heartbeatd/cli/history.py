"""`heartbeatctl history`: the closed entries, filtered."""

import time
from argparse import ArgumentParser, Namespace

from heartbeatd.base.text import clip, compact, span
from heartbeatd.cli import common
from heartbeatd.client import history
from heartbeatd.mail.history import Record

_WORK_KEPT = 2000  # Characters. More than a row can show.


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    common.add_name_or_all(parser)
    parser.add_argument("-n", "--limit", metavar="N", type=int, default=20, help="the last N; 0 is all (default: 20)")
    parser.add_argument("--since", metavar="D", type=common.duration, help="only from the last D, like 2h or 1d")
    parser.add_argument("--failed", action="store_true", help="only what failed, was cancelled or could not check")
    parser.add_argument(
        "--outcome", metavar="O", choices=history.OUTCOMES, help="only this outcome, like reply or alert"
    )
    parser.add_argument("--source", choices=history.SOURCES, help="only this kind of work")
    parser.add_argument("--thread", metavar="T", help="only this thread")
    parser.add_argument("--grep", metavar="TEXT", help="only those with this text in the message or the reply")
    common.add_json(parser)


def run(arguments: Namespace) -> None:
    chosen = common.clients(arguments.name)
    wanted = history.Filter(
        since=time.time() - arguments.since if arguments.since is not None else 0,
        failed=arguments.failed,
        outcome=arguments.outcome,
        source=arguments.source,
        thread=arguments.thread,
        text=arguments.grep,
    )
    if arguments.name:
        records = history.last(chosen[0].history, wanted, arguments.limit)
    else:
        records = history.last_of_all(chosen, wanted, arguments.limit)
    names_agents = not arguments.name or chosen[0].is_pool
    if arguments.json:
        common.print_json_list(records)
    elif rows := [_row(record, names_agents) for record in records]:
        member = ["AGENT"] if names_agents else []
        common.print_table(("ID", "ENDED", *member, "OUTCOME", "TOOK", "TOKENS", "WORK"), rows)
    else:
        common.say("Nothing to show.")


def _row(record: Record, names_agent: bool) -> tuple[object, ...]:
    took, tokens = span(sum(run.seconds for run in record.runs)), compact(record.usage.tokens)
    work = ("(tool denied) " if record.denied else "") + clip(record.message.content, _WORK_KEPT)
    if record.merged_into:  # Its time and tokens are in the row of that message.
        took, tokens, work = "-", "-", f"(with {clip(record.merged_into, 24)}) {work}"
    elif record.message.new:
        work = f"(new conversation) {work}"
    member = [common.member_at(record.agent, record.host) or "-"] if names_agent else []
    return clip(record.id, 24), common.when(record.closed), *member, record.outcome, took, tokens, work
