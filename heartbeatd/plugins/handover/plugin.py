"""Context health: a run that fills its context saves checkpoints, and is handed over to a fresh session."""

from heartbeatd.mail.events import Closed
from heartbeatd.plugins.handover.cards import Cards
from heartbeatd.plugins.handover.log import CheckpointLog
from heartbeatd.plugins.handover.state import ContextState, context_file
from heartbeatd.plugins.handover.watch import ContextWatch
from heartbeatd.supervisor.plugin import Plugin, RunPlugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.state_file import BestEffortFile


class HandoverPlugin(Plugin):
    """Keeps the checkpoints of open entries, and makes the health card."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.cards = Cards(services)
        self._file = BestEffortFile(context_file(services.paths), ContextState, services)
        self._log = CheckpointLog(services)
        services.events.subscribe(Closed, self._forget_checkpoint)

    def begin(self, run: Run) -> RunPlugin:
        return ContextWatch(self.services, run, self._file, self._log, self.cards)

    def _forget_checkpoint(self, event: Closed) -> None:
        if self._file.value.carried.pop(event.record.id, None):
            self._file.save()
