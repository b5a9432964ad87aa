"""The tool `report`, by which a beat, job or task states its outcome. It is kept in the run's record."""

from typing import Literal

from msgspec.structs import replace

from heartbeatd.base.text import clip, mend
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.tools import Arguments, Tool

_LONGEST = 64_000


class _Report(Arguments, frozen=True):
    """What `report` takes."""

    outcome: Literal["ok", "alert", "could_not_check"]
    text: str = ""


async def _report(run: Run, given: _Report) -> str:
    run.record = replace(run.record, reported=given.outcome, report=clip(mend(given.text).strip(), _LONGEST))
    if given.outcome != "ok" and not run.record.report:
        return "Noted. Your final message is taken as its text."
    return "Noted. Your final message is not sent, so end with one word."


REPORT = Tool("report", "State this run's outcome, when you are done. It outranks your reply.", _Report, _report)
