"""`heartbeatctl usage`: tokens and cost, by day and agent."""

from argparse import ArgumentParser, Namespace

from heartbeatd.base.text import compact
from heartbeatd.cli import common
from heartbeatd.client.usage import Spent, spent
from heartbeatd.mail.history import Usage


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = (
        "CACHED is the share of cache reads in all that was sent to the model; JSON has `cache_share`, from 0 to 1. "
        "Cost is Claude Code's own estimate at API prices. A subscription is not billed that way. "
        "For a pool it shows the members on this host."
    )
    common.add_name_or_all(parser)
    parser.add_argument("--days", metavar="N", type=int, default=7, help="how many days; 92 are kept (default: 7)")
    common.add_json(parser)


def run(arguments: Namespace) -> None:
    found = common.clients(arguments.name)
    if arguments.name and found[0].is_pool:
        found = found[0].workers()
    rows = spent(found, arguments.days)
    if arguments.json:
        common.print_json([{"day": day, "agent": name, **_fields(usage)} for day, name, usage in rows])
    elif rows:
        if len(rows) > 1:
            rows.append(Spent("total", "", sum((usage for *_, usage in rows), Usage())))
        header = "DAY", "AGENT", "RUNS", "INPUT", "OUTPUT", "CACHE WRITE", "CACHE READ", "CACHED", "COST"
        common.print_table(header, [(day, name, *_figures(usage)) for day, name, usage in rows])
    else:
        common.say("No runs in that time.")


def _fields(usage: Usage) -> dict[str, object]:
    return {"tokens": usage.tokens, **common.as_json(usage), "cache_share": round(usage.cache_share, 4)}


def _figures(usage: Usage) -> list[object]:
    tokens = usage.input, usage.output, usage.cache_write, usage.cache_read
    return [usage.runs, *map(compact, tokens), f"{usage.cache_share:.0%}", f"${usage.cost:.2f}"]
