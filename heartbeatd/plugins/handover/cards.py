"""The health card, as the daemon makes it: the files are read by a worker."""

import asyncio
from concurrent import futures
from datetime import date
from functools import partial

from heartbeatd.plugins.handover import health
from heartbeatd.plugins.handover.health import Survey
from heartbeatd.plugins.memory.faults import carrying_on_without
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.worker import Worker
from heartbeatd.supervisor.services import Services

_AT_ONCE = 0.2  # The longest that the loop waits for the files.
_SHARED_FOR = 0.01  # So a batch of messages gets one card, and the loop turns before it waits again.


class Cards:
    """Makes cards, with or without waiting for the files."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._worker = Worker(services.children)
        self._survey = Survey()
        self._surveying: futures.Future[None] | None = None
        self._shared = ""
        self._use: tuple[int, str] | None = None

    def note_use(self, percent: int, model: str) -> None:
        """How full the context of the current or last run is. The model is given only while it runs."""
        self._use = percent, model

    async def complete(self, use: tuple[int, str] | None = None) -> str:
        use, survey = use or self._last_use(), Survey()
        await asyncio.wrap_future(self._start(survey))
        return self._card(*use, survey)

    def at_once(self) -> str:
        """What takes longer to read is shown as not known yet."""
        if self._shared:
            return self._shared
        if self._surveying is None or self._surveying.done():
            self._survey = Survey()
            self._surveying = self._start(self._survey)
            futures.wait([self._surveying], _AT_ONCE)
        self._shared = self._card(*self._last_use(), self._survey)
        asyncio.get_running_loop().call_later(_SHARED_FOR, self._stop_sharing)
        return self._shared

    def _last_use(self) -> tuple[int, str]:
        if not self._use:
            self._use = health.last_context(self._services.queue.ledger, self._services.queue.history), ""
        return self._use

    def _stop_sharing(self) -> None:
        self._shared = ""

    def _start(self, survey: Survey) -> futures.Future[None]:
        services = self._services
        folder, today = Folder.of(services.paths, services.settings), date.fromisoformat(services.today)
        take = carrying_on_without("part of the health card")(survey.take)
        return self._worker.start(partial(take, folder, services.settings.persona, today))

    def _card(self, percent: int, model: str, survey: Survey) -> str:
        return health.card(health.examine(self._services.paths, self._services.settings, percent, model, survey))
