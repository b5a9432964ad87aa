"""One message, beat, job or task: its attempts, and the steps of one of them."""

import math
import os
from pathlib import Path
from typing import NamedTuple

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.text import count
from heartbeatd.claude import timeline
from heartbeatd.claude.home import private_holding
from heartbeatd.client import history
from heartbeatd.client.agent import Client
from heartbeatd.gateway.web.bounds import Excerpt, excerpt, number_in, part_of, weight
from heartbeatd.gateway.web.screen import Done, NotFound, Page, Routes, Visit, run_path
from heartbeatd.mail import failed
from heartbeatd.mail.history import FAILURES, Record, RunRecord
from heartbeatd.mail.message import new_id
from heartbeatd.store.fence import NO_FENCE

routes = Routes()

_MOST_STEPS = 50
_MOST_INPUTS = 12
_STEPS_WEIGH = 40_000
_ONE_TEXT = 6000
_ATTEMPTS_SHOWN = 10


class Shown(NamedTuple):
    """A step, cut to size."""

    step: timeline.Step
    input: dict[str, Excerpt]
    text: Excerpt


class Steps(NamedTuple):
    """A page of an attempt's steps, or why there are none."""

    shown: list[Shown] = []
    next: int | None = None
    why_not: str = ""


@routes.page("/agents/{agent}/runs/{id:[^/]*}")
def run(visit: Visit) -> Page:
    client = visit.client
    try:
        record = history.find(client, visit.parts["id"] or visit.query.get("id", ""))
    except HeartbeatError as error:
        raise NotFound(str(error)) from None
    number = min(number_in(visit, "attempt") or len(record.runs), len(record.runs))
    worker, first = history.worker_of(client, record), number_in(visit, "from")
    page_of_attempts = max(number - 1, 0) // _ATTEMPTS_SHOWN * _ATTEMPTS_SHOWN
    return Page(
        "run.html",
        record=record,
        message=excerpt(record.message.content, 12_000),
        reply=excerpt(record.reply, 16_000),
        is_failure=record.outcome in FAILURES,
        can_retry=record.outcome in FAILURES and failed.load(client.paths.failed, record.id) is not None,
        branch=history.branch_of(record),
        worker=worker.name if worker.name in visit.agents else "",
        attempts=part_of(list(enumerate(record.runs, 1)), page_of_attempts, _ATTEMPTS_SHOWN),
        number=number,
        first=first,
        steps=_steps(worker, record, record.runs[number - 1], first) if number else Steps(),
    )


@routes.action("/agents/{agent}/runs/retry")
def retry(visit: Visit) -> Done:
    id = visit.client.command("retry", id=visit.query.get("id", ""), new_id=new_id())
    return Done("Sent again.", run_path(visit.client.name, id))


def _steps(worker: Client, record: Record, run: RunRecord, first: int) -> Steps:
    transcript, until = Path(run.transcript), math.inf
    if not run.transcript or run.transcript == os.devnull:
        if record.host:
            return Steps(why_not=f"The transcript is on the host {record.host}.")
        return Steps(why_not="This attempt left no transcript." if run.result else "Its steps will show here.")
    if not os.path.lexists(transcript):
        if not (fork := history.last_fork(worker, record, run)):
            why = "The transcript has been pruned, so the steps are gone. `[retention] transcripts` keeps them longer."
            return Steps(why_not=why)
        transcript, until = Path(fork.run.transcript), fork.went_on
    home = private_holding(transcript, worker.paths.private_home)
    try:
        steps = timeline.steps_in(
            transcript, home.fence if home else NO_FENCE, run.started, until, first, _MOST_STEPS + 1
        )
    except OSError as error:
        return Steps(why_not=f"Cannot read the transcript {describe(error)}")
    if not steps and run.tools and not first:
        return Steps(why_not=f"The transcript no longer has its {count(sum(run.tools.values()), 'tool call')}.")
    if steps and not steps[-1].tool and steps[-1].text.strip() == record.reply.strip():
        steps.pop()  # The page has the reply already.
    return _fitted(steps, first)


def _fitted(steps: list[timeline.Step], first: int) -> Steps:
    shown: list[Shown] = []
    left = _STEPS_WEIGH
    for step in steps:
        if left <= 0 or len(shown) == _MOST_STEPS:
            return Steps(shown, first + len(shown))
        inputs = list(step.input.items())[:_MOST_INPUTS]
        size = _ONE_TEXT * 2 // max(len(inputs), 2)
        given = {name: excerpt(value, size) for name, value in inputs}
        shown.append(Shown(step, given, excerpt(step.text, _ONE_TEXT)))
        left -= sum(200 + weight(each.text) for each in (*given.values(), shown[-1].text))
    return Steps(shown)
