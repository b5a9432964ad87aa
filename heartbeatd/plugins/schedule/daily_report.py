"""The report: an agent's last 24 hours in at most 60 lines of Markdown, made without the model."""

import time
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import DAY, count, one_line
from heartbeatd.config.agent import Settings
from heartbeatd.mail.history import TROUBLE, History, Usage
from heartbeatd.mail.ledger import Ledger
from heartbeatd.plugins.schedule.added import ADDED
from heartbeatd.plugins.schedule.schedule import BEAT, key_of
from heartbeatd.plugins.schedule.state import Progress, Timetable
from heartbeatd.plugins.schedule.tasks import Tasks

_LINES_A_SECTION = 8
_MOST_READ = 10_000


class Facts(NamedTuple):
    """The state that a report is made from."""

    ledger: Ledger
    timetable: Timetable
    tasks: Tasks
    is_running: bool = True


def render(paths: AgentPaths, settings: Settings, facts: Facts) -> str:
    now = time.time()
    outcomes: dict[str, Counter[str]] = {}
    failures = []
    for record in islice(History(paths.history).newest(now - DAY), _MOST_READ):
        outcomes.setdefault(record.source, Counter())[record.outcome] += 1
        if record.outcome in TROUBLE:
            failures.append(f"{_time(settings, record.closed)} {record.source} {record.id}: {record.reply}")
        elif record.denied:
            failures.append(f"{_time(settings, record.closed)} {record.id} was denied {record.runs[-1].denied[0]}")
    today = facts.ledger.usage.get(settings.day(now), Usage())
    runs = [f"{source}s: {_tally(tally)}" for source, tally in sorted(outcomes.items())]
    runs += [f"waiting now: {facts.ledger.queued:,}"]
    runs += [f"use today: {count(today.runs, 'run')}, {count(today.tokens, 'token')}, ${today.cost:.2f}"]
    sections = {
        "Blocked": _obstacles(facts),
        "Runs in the last 24 hours": runs,
        "Failures": failures,
        "Tasks": _tasks(facts.tasks),
        "Schedule": _schedule(settings, facts.timetable),
    }
    title = f"# {paths.name}, {settings.local(now):%Y-%m-%d %H:%M}\n"
    return title + "".join(_section(heading, list(lines)) for heading, lines in sections.items())


def _obstacles(facts: Facts) -> Iterable[str]:
    if not facts.is_running:
        yield "the daemon is stopped"
    if facts.ledger.paused:
        yield "paused by the operator"
    if block := facts.ledger.blocked:
        yield from (block.reason, block.remedy)
    phases = facts.timetable.phases.items()
    yield from (f"the last cycle's {name} phase {how}" for name, how in phases if how.startswith("failed"))


def _tasks(tasks: Tasks) -> Iterable[str]:
    if tasks.tasks:
        yield _tally(Counter(task.status for task in tasks.tasks))
    blocked = (task for task in tasks.tasks if task.status == "blocked")
    yield from (f"{task.id} is blocked: {one_line(task.title, 40)}: {task.result}" for task in blocked)
    yield from (f"{task.id} is pending: {task.title}" for task in tasks.pending())


def _schedule(settings: Settings, timetable: Timetable) -> Iterable[str]:
    added = [key for key in timetable.progress if key.startswith(ADDED)]
    for key in (BEAT, *(key_of(job.name) for job in settings.jobs), *added):
        name = BEAT if key == BEAT else f"job {timetable.name_of(key)}"
        progress = timetable.progress.get(key, Progress())
        last = f"last {_time(settings, progress.last)}, {progress.outcome}: {progress.text}" if progress.last else ""
        yield "; ".join(filter(None, (f"{name}: next {_time(settings, progress.next)}", last)))


def _section(heading: str, lines: list[str]) -> str:
    if len(lines) > _LINES_A_SECTION:
        lines[_LINES_A_SECTION - 1 :] = [f"and {len(lines) - _LINES_A_SECTION + 1:,} more"]
    return f"\n## {heading}\n\n" + "".join(f"- {one_line(line, 160)}\n" for line in lines) if lines else ""


def _tally(tally: Counter[str]) -> str:
    return ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in tally.most_common())


def _time(settings: Settings, moment: float | None) -> str:
    return f"{settings.local(moment):%m-%d %H:%M}" if moment else "none"
