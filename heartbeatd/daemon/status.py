"""The daemon's status, for `status.json` and for systemd."""

import os
import time

from heartbeatd import __version__
from heartbeatd.base.text import one_line
from heartbeatd.mail import failed
from heartbeatd.mail.status import State, Status
from heartbeatd.supervisor.services import Context
from heartbeatd.supervisor.supervisor import Supervisor


def status_of(context: Context, supervisor: Supervisor, started: float, settings_error: str | None) -> Status:
    ledger, block, attempt = context.queue.ledger, context.blocked, supervisor.attempt
    approvals = attempt.approvals.waiting if attempt else []
    state: State
    reason: str | None
    if block:
        state, reason = "blocked", block.reason
    elif attempt:
        state, reason = "busy", f"waiting for approval of {approvals[0].id}" if approvals else None
    elif ledger.paused:
        state, reason = "paused", "paused by the operator"
    else:
        waiting = next((entry for entry in ledger.entries if entry.wait(time.time())), None)
        state = "busy" if ledger.queued else "idle"
        reason = f"retrying {waiting.id} at {context.settings.local(waiting.not_before):%H:%M:%S}" if waiting else None
    return Status(
        agent=context.paths.name,
        state=state,
        reason=reason,
        queued=ledger.queued,
        failed=failed.count(context.paths.failed),
        cause=block.cause if block else None,
        remedy=block.remedy if block else None,
        paused=ledger.paused,
        current=attempt.work if attempt else None,
        approvals=approvals,
        today=context.spent_today,
        day=context.today,
        timezone=str(context.settings.timezone or ""),
        model=context.settings.claude.model,
        context=attempt.session.context_used if attempt else None,
        settings_error=settings_error,
        pid=os.getpid(),
        version=__version__,
        started=started,
        io_dir=str(context.queue.inbox.parent),
        runtime=str(context.paths.runtime),
    )


def status_line(status: Status) -> str:
    """It holds no message text."""
    parts = [status.state + (f" with {status.current.source} {status.current.id}" if status.current else "")]
    parts += [f"{status.queued:,} queued", f"{status.failed:,} failed" * bool(status.failed), status.reason or ""]
    parts += ["the new settings were not taken" * bool(status.settings_error)]
    return one_line("; ".join(filter(None, parts)))
