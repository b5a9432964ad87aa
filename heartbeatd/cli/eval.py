"""`heartbeatctl eval`: run cases with and without a source of context, and have a blind judge compare the answers."""

import os
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from heartbeatd.base.errors import HeartbeatError, UsageError
from heartbeatd.base.text import count, mend, one_line
from heartbeatd.cli.common import (
    add_json,
    add_name,
    agrees_to_pay,
    console,
    print_fields,
    print_json,
    print_table,
    say,
    stop_as_at_ctrl_c,
    warn,
)
from heartbeatd.client.agent import Client

if TYPE_CHECKING:
    from heartbeatd.evaluation.evaluation import Evaluation
    from heartbeatd.evaluation.report import Report
    from heartbeatd.evaluation.sides import Comparison

_MOST_AT_ONCE = 16
_MOST_TOLD = 5
_GOES_ON = "The runs that have ended are kept, and the same command goes on from there"


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = (
        "Each case takes four runs: one on each side, in throwaway copies of the workspace, and the judge in both "
        "orders. After an interruption the same command goes on; after a report it measures afresh."
    )
    add_name(parser)
    parser.add_argument("cases", metavar="CASES.toml", nargs="?", type=Path, help="the cases")
    parser.add_argument("--from-history", metavar="N", type=_positive, help="take the last N messages as the cases")
    change = parser.add_mutually_exclusive_group(required=True)
    change.add_argument("--without", metavar="SOURCE", help="test `recall`, `persona` or a file of the workspace")
    change.add_argument("--with", metavar="FILE", dest="added", type=Path, help="test a file that it does not have")
    change.add_argument("--set", metavar="KEY=VALUE", action="append", help="test a setting; may be repeated")
    parser.add_argument("--judge", metavar="MODEL", help="the judge's model; default: the agent's")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="decides which answer the judge sees first")
    parser.add_argument("--allow-writes", action="store_true", help="give the copies the agent's own tools and rules")
    parser.add_argument("--parallel", metavar="N", type=_positive, default=2, help="runs at once; default: 2")
    parser.add_argument("--html", metavar="FILE", type=Path, help="where to write the page with the pairs")
    parser.add_argument("--yes", action="store_true", help="do not ask before the runs")
    add_json(parser)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError("expected a whole number, 1 or more")
    return int(text)


def run(arguments: Namespace) -> int:
    from heartbeatd.evaluation import cases
    from heartbeatd.evaluation.evaluation import Evaluation
    from heartbeatd.evaluation.scratch import scratch_folder
    from heartbeatd.system.units import as_the_unit_sees_it

    if bool(arguments.cases) == bool(arguments.from_history):
        raise UsageError("cannot evaluate: give either CASES.toml, straight after NAME, or --from-history N")
    client = Client.existing(arguments.name)
    paths = client.paths
    chosen = (
        cases.from_file(arguments.cases)
        if arguments.cases
        else cases.from_history(client.history, arguments.from_history)
    )
    page = _page(arguments.html) if arguments.html else paths.evaluations / time.strftime("%Y%m%d-%H%M%S.html")
    stop_as_at_ctrl_c()
    with as_the_unit_sees_it(paths.environment), scratch_folder(paths, client.settings) as folder:
        judge = mend(arguments.judge or client.settings.claude.model)
        evaluation = Evaluation(paths, _compare(client, folder, arguments), chosen, judge, arguments.seed)
        if not _is_agreed(evaluation, arguments):
            warn("Nothing was run.")
            return 1
        try:
            with _progress_bar(evaluation) as on_progress:
                evaluation.run(folder, min(arguments.parallel, _MOST_AT_ONCE), on_progress, warn)
        except KeyboardInterrupt:
            warn(f"Stopped with {count(evaluation.runs_left, 'run')} left. {_GOES_ON}.")
            raise
        except HeartbeatError as error:
            raise HeartbeatError(f"{error}.\n{_GOES_ON}") from None
        report = evaluation.finish(page)
    (print_json if arguments.json else _print)(report)
    return 0


def _page(given: Path) -> Path:
    """Checked before anything is paid for."""
    if (given.exists() and not given.is_file()) or not os.access(given.parent, os.W_OK):
        raise HeartbeatError(f"cannot write the page to {given}. Give --html a file in a folder that you can write")
    return given.absolute()


def _compare(client: Client, folder: Path, arguments: Namespace) -> "Comparison":
    from heartbeatd.evaluation.sides import Comparer
    from heartbeatd.evaluation.snapshot import Snapshot

    paths, settings, copy = client.paths, client.settings, folder / "snapshot"
    snapshot = Snapshot(settings.workspace_of(paths), settings.fence_of(paths), copy)
    snapshot.take()
    _tell([f"Left out of the copies: {trouble}" for trouble in snapshot.troubles], warn)
    comparer = Comparer(paths, settings, copy, arguments.allow_writes)
    if arguments.set:
        return comparer.with_settings(arguments.set)
    return comparer.with_file(arguments.added) if arguments.added else comparer.without(arguments.without)


def _is_agreed(evaluation: "Evaluation", arguments: Namespace) -> bool:
    from heartbeatd.evaluation.statistics import FEWEST_CASES

    cases, runs, left = len(evaluation.trials), evaluation.runs, evaluation.runs_left
    warn(
        f"{count(cases, 'case')}, with and without {evaluation.comparison.subject}: {runs:,} runs, "
        f"{runs // 2:,} of {arguments.name} and {runs // 2:,} of the judge ({evaluation.judge})."
    )
    if left < runs:
        warn(f"Going on from last time, with {count(left, 'run')} left.")
    elif evaluation.journal.results:
        warn("Starting afresh: the cases, settings or workspace have changed since it was interrupted.")
    if cases < FEWEST_CASES:
        warn(f"No result of fewer than {FEWEST_CASES} cases can be significant.")
    return arguments.yes or not left or agrees_to_pay("Each spends tokens. Go ahead?", count(left, "run"))


@contextmanager
def _progress_bar(evaluation: "Evaluation") -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = "Runs", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    # With no thread to redraw it, since this process forks.
    with Progress(*columns, console=console(stderr=True), auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task("", total=evaluation.runs, completed=evaluation.runs - evaluation.runs_left)
        yield lambda: bar.update(task, completed=evaluation.runs - evaluation.runs_left, refresh=True)


def _print(report: "Report") -> None:
    from heartbeatd.evaluation.report import summary, tables

    print_fields(*summary(report))
    for header, rows in tables(report):
        say("")
        print_table([title.upper() for title in header], rows)
    say("")
    unjudged = [(number, case) for number, case in enumerate(report.cases, 1) if case.outcome == "unjudged"]
    _tell([f"Case {number} is unjudged. {one_line(case.note)}" for number, case in unjudged], say)
    say(f"{report.verdict}\nThe pairs are in {report.html}")


def _tell(lines: list[str], show: Callable[[str], None]) -> None:
    for line in lines[:_MOST_TOLD]:
        show(line)
    if len(lines) > _MOST_TOLD:
        show(f"And {len(lines) - _MOST_TOLD:,} more.")
