"""Where a run of a thread starts from: a session that it forks, or nothing. No I/O but a look for the transcript."""

import os
from collections.abc import Collection
from typing import NamedTuple

from heartbeatd.base.text import span
from heartbeatd.claude.ending import Cause
from heartbeatd.config.threads import Threads
from heartbeatd.mail.history import RunRecord
from heartbeatd.mail.ledger import Entry
from heartbeatd.mail.threads import Thread

_FAILURES_IN_A_ROW = 2  # By then it is likely to be the conversation that the API refuses.
GONE = "Claude Code no longer has this conversation"
FORGOTTEN = "This thread was quiet for longer than its words are kept ([retention] history)"


class Start(NamedTuple):
    """With no `point`, the run starts afresh."""

    point: RunRecord | None = None
    why_afresh: str = ""  # To be told, if a conversation is given up that nobody asked to end.


def start_of(entry: Entry, thread: Thread, settings: Threads, unusable: Collection[str], now: float) -> Start:
    """A failed attempt is never a point to go on from. A steered one is."""
    for run in reversed(entry.runs):
        if run.handed_over:  # The handover has told of itself, and carries its own checkpoint.
            return Start()
        if run.result == Cause.STEERED and run.knows is not None and _can_be_forked(run, unusable):
            return Start(run)
    if settings.context != "resume" or entry.message.new:
        return Start()
    if thread.was_forgotten:
        return Start(why_afresh=FORGOTTEN)
    if not (point := thread.last_run):
        return Start(why_afresh="The file that kept this conversation is damaged" if thread.was_damaged else "")
    if 0 < settings.reset_after < now - thread.last_at:
        return Start(why_afresh=f"This thread was quiet for over {span(settings.reset_after)}")
    if not _can_be_forked(point, unusable):
        return Start(why_afresh=GONE)
    if thread.failures >= _FAILURES_IN_A_ROW:
        return Start(why_afresh=f"The last {thread.failures} messages of this conversation failed")
    return Start(point)


def _can_be_forked(run: RunRecord, unusable: Collection[str]) -> bool:
    return run.id not in unusable and os.path.isfile(run.transcript)
