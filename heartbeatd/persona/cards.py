"""The health card, as the daemon makes it: the files are read by a worker."""

import asyncio
from concurrent import futures
from datetime import date
from functools import partial

from heartbeatd.persona import health
from heartbeatd.persona.files import Folder
from heartbeatd.persona.health import Survey
from heartbeatd.persona.notices import contained
from heartbeatd.persona.worker import Worker
from heartbeatd.supervisor.context import Context

_AT_ONCE = 0.2  # The longest that the loop waits for the files.
_SHARED_FOR = 0.01  # So a batch of messages waits once, and the loop turns before it waits again.


class Cards:
    """Makes cards, with or without waiting for the files."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._worker = Worker(context.children)
        self._survey = Survey()
        self._surveying: futures.Future[None] | None = None
        self._is_shared = False

    async def complete(self, percent: int, model: str) -> str:
        survey = Survey()
        await asyncio.wrap_future(self._start(survey))
        return self._card(percent, model, survey)

    def at_once(self, percent: int, model: str) -> str:
        """What takes longer to read is shown as not known yet."""
        is_under_way = self._surveying is not None and not self._surveying.done()
        if not (is_under_way or self._is_shared):
            self._survey = Survey()
            self._surveying = self._start(self._survey)
            futures.wait([self._surveying], _AT_ONCE)
            self._is_shared = True
            asyncio.get_running_loop().call_later(_SHARED_FOR, self._stop_sharing)
        return self._card(percent, model, self._survey)

    def _stop_sharing(self) -> None:
        self._is_shared = False

    def _start(self, survey: Survey) -> futures.Future[None]:
        context = self._context
        folder, today = Folder(context.workspace), date.fromisoformat(context.today)
        return self._worker.start(partial(contained(survey.take), folder, context.settings.persona, today))

    def _card(self, percent: int, model: str, survey: Survey) -> str:
        return health.card(health.examine(self._context.paths, self._context.settings, percent, model, survey))
