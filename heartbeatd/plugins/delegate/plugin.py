"""Offers the tool, and runs the loop that brings the answers back."""

from collections.abc import Sequence
from typing import Any

from heartbeatd.mail.ledger import Entry
from heartbeatd.plugins.delegate.asking import Asking
from heartbeatd.plugins.delegate.book import Book
from heartbeatd.plugins.delegate.briefing import Briefing
from heartbeatd.plugins.delegate.follower import Follower
from heartbeatd.supervisor.plugin import Plugin, RunPlugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.tools import Arguments, Tool


class _Delegate(Arguments, frozen=True):
    """What the model passes."""

    agent: str
    text: str


class DelegatePlugin(Plugin):
    """Every agent has it, since one that is asked needs no tools."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._book = Book(services)
        self._follower = Follower(self._book)
        self._asking: Asking | None = None  # That of the run under way.

    def tools(self, entry: Entry | None) -> Sequence[Tool[Any]]:
        if not (agents := self.services.settings.tools.delegate):
            return ()
        description = (
            f"Hand work to another agent that is better placed to do it: {', '.join(agents)}. It sees only `text`. "
            "Returns at once; the answer comes later as a new message."
        )
        return [Tool("delegate", description, _Delegate, self._delegate)]

    def begin(self, run: Run) -> RunPlugin | None:
        self._asking = Asking(self.services, self._book, run)
        return Briefing(run.message, list(self._asking.earlier))

    async def run(self) -> None:
        await self._follower.run()

    async def _delegate(self, run: Run, call: _Delegate) -> str:
        assert self._asking
        try:
            return self._asking.delegate(call.agent.strip(), call.text)
        finally:
            if self._book.state.awaited:
                self._follower.bell.ring()
