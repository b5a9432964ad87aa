"""Appends a notice for the route of the run that asks. A session never names a route."""

import asyncio
import time
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import count
from heartbeatd.mail import outbox
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.supervisor.plugin import Plugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.tools import Arguments, Tool

_DESCRIPTION = (
    "Send files, or a short update during long work, to whoever this run is for, now. "
    "Your final message is sent anyway: do not repeat it here."
)
_MOST_SENDS = 20


class _Send(Arguments, frozen=True):
    """The arguments of `send`."""

    text: Annotated[str, Meta(max_length=16_000)] = ""
    files: Annotated[list[str], Meta(max_length=10, description="Paths inside the working folder")] = []


class SendPlugin(Plugin):
    """Gives every run the tool `send`."""

    def tools(self, entry: Entry | None) -> Sequence[Tool[Any]]:
        return [Tool("send", _DESCRIPTION, _Send, self._send, most_calls=_MOST_SENDS)]

    async def _send(self, run: Run, arguments: _Send) -> str:
        if not arguments.text.strip() and not arguments.files:
            raise HeartbeatError("Give text, files or both")
        if run.message.is_for_an_agent:
            raise HeartbeatError("Not sent: the agent that asked gets only your final message. Put it all there")
        files = await self._copies(run, arguments.files) if arguments.files else ()
        if run.entry.source == PEOPLE:
            line = outbox.answer(run.message, "notice", arguments.text, files=files, markdown=True)
        else:
            line = outbox.announce(
                run.route, "notice", arguments.text, files=files, markdown=True, thread=run.entry.asked_in
            )
        with self.services.queue.change() as ledger:
            ledger.unsent.append(line)
        return f"Sent, with a copy of {count(len(files), 'file')}." if files else "Sent."

    async def _copies(self, run: Run, names: list[str]) -> tuple[str, ...]:
        from heartbeatd.plugins.send import copies  # An agent that sends no file does not pay for pathspec.

        taken = await asyncio.to_thread(copies.take, names, run.launch, self.services.paths.outgoing, time.time())
        return tuple(map(str, taken))
