"""The health card. It only reads, and needs neither a model nor the daemon."""

import os
import time
from contextlib import suppress
from datetime import date
from itertools import islice

import msgspec

from heartbeatd import __version__
from heartbeatd.base.errors import describe
from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import Settings
from heartbeatd.config.persona import Persona
from heartbeatd.mail.history import History, Record
from heartbeatd.mail.ledger import Ledger
from heartbeatd.plugins.memory import files
from heartbeatd.plugins.memory.files import Folder

_ASKS = ("heartbeat", "status", "health check")
_ADVISOR = {True: "🟢 Advisor: Active", False: "⚪ Advisor: Inactive", None: "⏳ Advisor: still being read"}
_RECORDS_SEARCHED = 1000


class Health(msgspec.Struct, kw_only=True):
    """What the card shows. Its fields are those of `heartbeatctl health --json`."""

    agent: str
    time: str
    model: str
    version: str = __version__
    persona: bool
    context: int
    memory_bytes: int | None = 0  # None where it cannot be read.
    memory_limit: int
    advisor: bool | None = False  # None, here and below, while the files are still being read.
    uncompleted: int | None = 0
    items: list[str] = []
    unreadable: list[str] = []


class Survey(msgspec.Struct):
    """What takes parsing to know. Each part is None until it is known, so another thread may look meanwhile."""

    advisor: bool | None = None
    uncompleted: int | None = None
    unreadable: list[str] = []

    def take(self, folder: Folder, settings: Persona, today: date) -> None:
        try:
            self.advisor = folder.is_on(settings) and folder.advisor_is_on()
        except OSError as error:
            self.advisor = False
            self.unreadable.append(describe(error))
        work = folder.open_work(today)
        self.unreadable += map(describe, work.errors)
        self.uncompleted = work.number


def is_asked_for(content: str) -> bool:
    return len(content) < 40 and " ".join(content.casefold().split()).rstrip("?!. ") in _ASKS


def last_with_run(history: History) -> Record | None:
    newest = islice(history.newest(), _RECORDS_SEARCHED)
    return next((record for record in newest if record.runs and not record.is_chore), None)


def last_context(ledger: Ledger, history: History) -> int:
    """Per cent of the context that the last finished run used. A chore's does not count."""
    recorded = last_with_run(history)
    runs = [run for entry in ledger.entries if not entry.is_chore for run in entry.runs if run.result]
    runs += (run for record in ledger.unrecorded if not record.is_chore for run in record.runs)
    last = max([*runs, *(recorded.runs if recorded else ())], key=lambda run: run.started, default=None)
    return last.context if last else 0


def examine(
    paths: AgentPaths, settings: Settings, context: int, model: str = "", survey: Survey | None = None
) -> Health:
    now, folder = settings.local(time.time()), Folder.of(paths, settings)
    health = Health(
        agent=paths.name,
        time=f"{now:%Y-%m-%d %H:%M}",
        model=model or settings.claude.model,
        persona=folder.is_on(settings.persona),
        context=context,
        memory_limit=int(settings.persona.memory_size),
    )
    try:
        path = folder.file(files.MEMORY)
        health.memory_bytes = os.path.getsize(path) if files.read_bytes(path, folder.fence, 2) else 0
    except OSError as error:
        health.memory_bytes = None
        health.unreadable.append(describe(error))
    if survey is None:
        survey = Survey()
        survey.take(folder, settings.persona, now.date())
        with suppress(OSError):  # The survey has noted it.
            health.items = [item.text for item in folder.unfinished(now.date())[0]]
    health.advisor, health.uncompleted = survey.advisor, survey.uncompleted
    health.unreadable += survey.unreadable
    return health


def card(health: Health) -> str:
    lines = (
        f"🫀 {health.time} | {health.model} | heartbeatd v{health.version}",
        _graded(f"Context: {health.context}%", health.context, yellow=70, red=85),
        _memory(health.memory_bytes, health.memory_limit),
        _ADVISOR[health.advisor],
        _uncompleted(health.uncompleted),
        *(f"🔴 Cannot read {problem}" for problem in health.unreadable[:3]),
    )
    return "\n\n".join(lines)


def _uncompleted(number: int | None) -> str:
    if number is None:
        return "⏳ Uncompleted: still being counted; ask again shortly"
    return f"🟡 Uncompleted: {number}" if number else "⚪ Uncompleted: None"


def _memory(size: int | None, limit: int) -> str:
    if size is None:
        return "🔴 Memory: unreadable (action required)"
    return _graded(f"Memory: {size / 1024:.1f}KB", size, yellow=limit, red=2 * limit)


def _graded(text: str, amount: int, yellow: int, red: int) -> str:
    if amount >= red:
        return f"🔴 {text} (action required)"
    return f"🟡 {text} (attention recommended)" if amount >= yellow else f"🟢 {text} (healthy)"
