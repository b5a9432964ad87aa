"""Opening the ledger, and making a new one from the other files when it is damaged or lost.

Invariant: the damaged file stays in place until the first commit replaces it, so a crash only repeats the salvage.
"""

import logging
import re
from pathlib import Path

from heartbeatd.base.paths import AgentPaths
from heartbeatd.mail import outbox
from heartbeatd.mail.history import History
from heartbeatd.mail.inbox import Cursor
from heartbeatd.mail.ledger import Ledger, Place
from heartbeatd.mail.spool import Spool
from heartbeatd.store import follow, records

log = logging.getLogger(__name__)


class _Essentials(records.Versioned):
    """A ledger without these is damaged, not empty."""

    inbox: Cursor
    head: Place
    end: Place


def open_ledger(paths: AgentPaths, outbox_file: Path, notify: str | None) -> Ledger:
    try:
        if records.load(paths.ledger, _Essentials) and (ledger := records.load(paths.ledger, Ledger)):
            return ledger
        if not paths.spool.exists() and not paths.history.exists():
            ledger = Ledger()
            records.save(paths.ledger, ledger)
            return ledger
        problem = "is missing"
    except records.Damaged:
        problem = f"was damaged, and is set aside as {records.set_aside(paths.ledger, paths.damaged)}"
    ledger = _rebuild(paths, outbox_file)
    text = (
        f"The state file {paths.ledger} {problem}. The queue was rebuilt from the spool and history; waiting: "
        f"{ledger.backlog}. Attempt counts, a pause and the usage totals were lost."
    )
    if not (paths.taken.is_file() and re.fullmatch(rb"(?:[0-9a-f]{16}\n)*", paths.taken.read_bytes())):
        text += " So was the list of lines already taken: those in the inbox that have no id run again."
    log.error(text)
    ledger.unsent.append(outbox.announce(notify, "notice", text))
    return ledger


def _rebuild(paths: AgentPaths, outbox_file: Path) -> Ledger:
    """Whatever is in the spool and was never closed is waiting. The inbox is compared with the taken lines."""
    ledger = Ledger(inbox=Cursor(taken=records.size_of(paths.taken)))
    spool = Spool(paths.spool)
    if not (segments := spool.segments()):
        return ledger
    closed = set(History(paths.history).closing_times())
    for path in (*follow.rotated(outbox_file).values(), outbox_file):
        lines = records.read_lines(path, outbox.Line)
        closed.update(line.reply_to for line in lines if line.kind in ("reply", "failure"))
    ledger.end = segments[-1], records.size_of(spool.file(segments[-1]))
    ledger.head = segments[0], 0
    for message, place, after in spool.between(ledger.head, ledger.end):
        if not (message and message.id in closed):
            ledger.backlog += 1
        elif ledger.backlog:
            ledger.skipped.add(place)
        else:
            ledger.head = after
    return ledger
