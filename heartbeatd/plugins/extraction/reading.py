"""One extraction's run: its brief, and its form of the tool `remember`."""

from functools import partial

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.plugins.extraction import brief
from heartbeatd.plugins.extraction.notebook import Notebook, gist
from heartbeatd.plugins.extraction.state import Stretch, Unread
from heartbeatd.plugins.memory import entries
from heartbeatd.plugins.memory.faults import carrying_on_without
from heartbeatd.plugins.memory.worker import Worker
from heartbeatd.plugins.persona.tools import Remember
from heartbeatd.supervisor.brief import Draft, Section
from heartbeatd.supervisor.plugin import RunPlugin
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.state_file import BestEffortFile

_KNOWN = "Not saved again: that is known already."


class Reading(RunPlugin):
    """The reading of one stretch."""

    def __init__(self, services: Services, worker: Worker, file: BestEffortFile[Unread], stretch: Stretch) -> None:
        self._services = services
        self._worker = worker
        self._file = file
        self._stretch = stretch
        self._notebook = Notebook(services.paths, services.settings)
        self._sections: list[Section] = []

    async def sections(self) -> list[Section]:
        self._sections = await self._worker.do(self._compose)
        return self._sections

    def edit(self, draft: Draft) -> Draft:
        """Standing instructions are for other work, and so is the note on a retry: what was noted shows as known."""
        return Draft(self._sections, draft.requests)

    async def remember(self, call: Remember) -> str:
        stretch, digest = self._stretch, entries.id_of(gist(call.text))
        if digest in stretch.noted:
            return _KNOWN
        if len(stretch.noted) >= brief.MOST_NOTES:
            raise HeartbeatError(f"Not saved: a conversation gets {brief.MOST_NOTES} notes at most. Answer: Done")
        add = partial(self._notebook.add, call.text, call.corrects, call.facts, stretch)
        if not (id := await self._worker.do(add)):
            return _KNOWN
        stretch.noted.append(digest)
        self._file.save()
        return f"Remembered{' without a pin' if call.pin else ''}, with the id {id}."

    def _compose(self) -> list[Section]:
        exchanges = brief.exchanges_of(self._stretch, self._services.queue.history)
        user, known = "", "(They could not be read.)"
        with carrying_on_without("what is known already"):
            known = self._notebook.known([each.said for each in exchanges])
            user = self._notebook.about_the_user()
        return brief.sections(exchanges, self._stretch.summary, user, known, self._services.settings)
