"""The health card. It only reads, and needs neither a model nor the daemon."""

import os
import time
from itertools import islice

import msgspec

from heartbeatd import __version__
from heartbeatd.config.agent import Settings
from heartbeatd.errors import describe
from heartbeatd.mail.history import History, Record
from heartbeatd.mail.ledger import Ledger
from heartbeatd.paths import AgentPaths
from heartbeatd.persona import files
from heartbeatd.persona.files import Folder

_ASKS = ("heartbeat", "status", "health check")
_GRADES = (("🟢", "healthy"), ("🟡", "attention recommended"), ("🔴", "action required"))
_RECORDS_SEARCHED = 1000


class Health(msgspec.Struct, kw_only=True):
    agent: str
    time: str
    model: str
    version: str = __version__
    persona: bool
    context: int
    memory_bytes: int | None = 0  # None where it cannot be read.
    memory_limit: int
    advisor: bool = False
    uncompleted: int = 0
    items: list[str] = []
    unreadable: list[str] = []


def is_asked_for(content: str) -> bool:
    return len(content) < 40 and " ".join(content.casefold().split()).rstrip("?!. ") in _ASKS


def last_with_run(history: History) -> Record | None:
    return next((record for record in islice(history.newest(), _RECORDS_SEARCHED) if record.runs), None)


def last_context(ledger: Ledger, history: History) -> int:
    """Per cent of the context that the last finished run used."""
    recorded = last_with_run(history)
    runs = [run for entry in ledger.entries for run in entry.runs if run.result]
    runs += (run for record in ledger.unrecorded for run in record.runs)
    last = max([*runs, *(recorded.runs if recorded else ())], key=lambda run: run.started, default=None)
    return last.context if last else 0


def examine(paths: AgentPaths, settings: Settings, context: int, model: str = "") -> Health:
    now, folder = settings.local(time.time()), Folder(settings.workspace_of(paths))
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
        health.memory_bytes = os.path.getsize(path) if files.read_bytes(path, 2) else 0
    except OSError as error:
        health.memory_bytes = None
        health.unreadable.append(describe(error))
    try:
        health.advisor = health.persona and folder.advisor_is_on()
    except OSError as error:
        health.unreadable.append(describe(error))
    try:
        items, errors = folder.unfinished(now.date())
    except OSError as error:
        items, errors = [], [error]
    health.uncompleted, health.items = len(items), [item.text for item in items]
    health.unreadable += map(describe, errors)
    return health


def card(health: Health) -> str:
    size, limit = health.memory_bytes, health.memory_limit
    lines = (
        f"🫀 {health.time} | {health.model} | heartbeatd v{health.version}",
        _graded("Context", f"{health.context}%", (health.context >= 70) + (health.context >= 85)),
        _graded("Memory", "unreadable", 2)
        if size is None
        else _graded("Memory", f"{size / 1024:.1f}KB", (size >= limit) + (size >= 2 * limit)),
        "🟢 Advisor: Active" if health.advisor else "⚪ Advisor: Inactive",
        f"🟡 Uncompleted: {health.uncompleted}" if health.uncompleted else "⚪ Uncompleted: None",
        *(f"🔴 Cannot read {problem}" for problem in health.unreadable[:3]),
    )
    return "\n\n".join(lines)


def _graded(name: str, value: str, grade: int) -> str:
    colour, meaning = _GRADES[grade]
    return f"{colour} {name}: {value} ({meaning})"
