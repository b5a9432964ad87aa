"""What the daemon says of itself, in `status.json` and to systemd."""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress

from heartbeatd import __version__
from heartbeatd.base.events import Event
from heartbeatd.base.text import one_line
from heartbeatd.daemon.settings import LiveSettings
from heartbeatd.mail import failed
from heartbeatd.mail.events import Announcing
from heartbeatd.mail.status import State, Status, StatusFile
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor.plugin import Plugin
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.supervisor import Supervisor
from heartbeatd.system.notify import Notifier


class StatusWriter:
    """Writes the status anew after any event."""

    def __init__(
        self,
        services: Services,
        plugins: Sequence[Plugin],
        supervisor: Supervisor,
        settings: LiveSettings,
        notifier: Notifier,
    ) -> None:
        self.file = StatusFile(services.paths.status)
        self._services = services
        self._plugins = plugins
        self._supervisor = supervisor
        self._settings = settings
        self._notifier = notifier
        self._started = time.time()
        self._bell = Bell()
        services.events.subscribe(Event, self._bell.ring)

    async def run(self) -> None:
        # Whoever has seen a reply finds it counted in the status.
        unsubscribe = self._services.events.subscribe(Announcing, lambda _: self.write())
        try:
            while True:
                await self._bell.wait()
                await asyncio.sleep(0)  # Whatever else that event woke goes first.
                self.write()
        finally:
            unsubscribe()

    def write(self) -> None:
        status = self._status()
        for plugin in self._plugins:
            plugin.describe(status)
        self._notifier.status(_status_line(status))
        with suppress(OSError):
            self.file.publish(status)

    def _status(self) -> Status:
        services, run = self._services, self._supervisor.current
        ledger, block = services.queue.ledger, services.blocked
        state, reason = self._state()
        return Status(
            agent=services.paths.name,
            state=state,
            reason=reason,
            queued=ledger.queued,
            failed=failed.count(services.paths.failed),
            cause=block.cause if block else None,
            remedy=block.remedy if block else None,
            paused=ledger.paused,
            current=run.status if run else None,
            approvals=run.approvals.waiting if run else [],
            today=services.spent_today,
            day=services.today,
            timezone=str(services.settings.timezone or ""),
            model=services.settings.claude.model,
            context=run.progress.context_used if run else None,
            settings_error=self._settings.error,
            settings_edited=self._settings.edited,
            pid=os.getpid(),
            version=__version__,
            started=self._started,
            io_dir=str(services.queue.inbox.parent),
            runtime=str(services.paths.runtime),
        )

    def _state(self) -> tuple[State, str | None]:
        """With the reason for it."""
        ledger = self._services.queue.ledger
        if block := self._services.blocked:
            return "blocked", block.reason
        if run := self._supervisor.current:
            waiting = run.approvals.waiting
            return "busy", f"waiting for approval of {waiting[0].id}" if waiting else None
        if ledger.paused:
            return "paused", "paused by the operator"
        for entry in ledger.entries:
            if entry.wait(time.time()):
                return "busy", f"retrying {entry.id} at {self._services.settings.local(entry.not_before):%H:%M:%S}"
        return "busy" if ledger.queued else "idle", None


def _status_line(status: Status) -> str:
    """It holds no message text."""
    work = f" with {status.current.source} {status.current.id}" if status.current else ""
    parts = [status.state + work, f"{status.queued:,} queued"]
    if status.failed:
        parts.append(f"{status.failed:,} failed")
    if status.reason:
        parts.append(status.reason)
    if status.settings_error:
        parts.append("the new settings were not taken")
    return one_line("; ".join(parts))
