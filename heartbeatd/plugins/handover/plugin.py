"""Context health: a run that fills its context saves checkpoints, and is handed over to a fresh session."""

from heartbeatd.base.events import Event
from heartbeatd.mail.events import Closed
from heartbeatd.plugins.handover import health
from heartbeatd.plugins.handover.cards import Cards
from heartbeatd.plugins.handover.log import CheckpointLog
from heartbeatd.plugins.handover.watch import ContextUsed, ContextWatch
from heartbeatd.plugins.memory import state
from heartbeatd.plugins.memory.state import ContextState, Kept
from heartbeatd.supervisor.plugin import Plugin, RunPlugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services


class HandoverPlugin(Plugin):
    """Keeps the checkpoints of open entries, and makes the health card."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._kept = Kept(state.context_file(services.paths), ContextState, services.paths.damaged, services.notify)
        self._cards = Cards(services)
        self._log = CheckpointLog(services)
        self._used: ContextUsed | None = None
        services.events.subscribe(Event, self._on_event)

    def begin(self, run: Run) -> RunPlugin:
        return ContextWatch(self.services, run, self._kept, self._log, self._cards)

    async def card(self) -> str:
        return await self._cards.complete(*self._usage())

    def card_at_once(self) -> str:
        return self._cards.at_once(*self._usage())

    def _usage(self) -> tuple[int, str]:
        if not self._used:
            self._used = ContextUsed(health.last_context(self.services.queue.ledger, self.services.queue.history))
        return self._used.percent, self._used.model

    def _on_event(self, event: Event) -> None:
        match event:
            case ContextUsed():
                self._used = event
            case Closed(record) if record.id in self._kept.state.carried:
                del self._kept.state.carried[record.id]
                self._kept.save()
