"""Deciding permission requests from a chat, and taking the buttons off those that have ended.

Invariant: a message with buttons is in `buttons.json` until they are gone. A press needs nothing from that file.
"""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.routes import Route
from heartbeatd.base.text import mend, one_line
from heartbeatd.gateway.inbound.commands import Chat, Command
from heartbeatd.gateway.outbound.courier import Courier
from heartbeatd.gateway.outbound.deliveries import Delivery
from heartbeatd.gateway.paths import GatewayPaths, StateFile
from heartbeatd.gateway.secrets import explain
from heartbeatd.gateway.services.base import ChatService
from heartbeatd.gateway.services.buttons import Posted
from heartbeatd.gateway.services.errors import Refused, TryAgain, as_failures
from heartbeatd.mail.status import live_status
from heartbeatd.mail.verdicts import verdicts_of
from heartbeatd.store import records

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.25
_STATUS_LAGS_BY = 5  # At most, behind the outbox line that asks.
_LONGEST_BACK_OFF = 300  # Times retry_delay.
_DECIDERS_KEPT = 200
_OUTCOMES = {
    "approved": "Approved {by}.",
    "denied": "Denied {by}.",
    "timed_out": "It timed out, and was denied.",
    "run_ended": "Its run ended before anyone answered.",
}
_UNKNOWN = "It is no longer waiting."


class _Kept(records.Versioned):
    """What `buttons.json` holds."""

    posted: list[Posted] = []
    deciders: dict[str, str] = {}  # By request, oldest first.


class Approvals:
    """The daemon knows how a request ended, and this knows who in a chat ended it."""

    def __init__(
        self, paths: GatewayPaths, chats: Mapping[str, ChatService], courier: Courier, retry_delay: float
    ) -> None:
        self._chats = chats
        self._courier = courier
        self._retry_delay = retry_delay
        self._kept = StateFile(paths.buttons, _Kept, "Old requests keep their buttons")
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # By request.
        self._watching: dict[Posted, asyncio.Task[None]] = {}
        for service in chats.values():
            if service.buttons:
                service.buttons.on_posted = self._note_posted
        for posted in self._kept.value.posted:
            self._watch(posted)

    def close(self) -> None:
        for task in self._watching.values():
            task.cancel()

    async def decide(self, chat: Chat, command: Command, who: str) -> str:
        """Returns what to tell them."""
        found = chat.requests(command.id)
        id = found[0][1].id if len(found) == 1 else command.id
        async with self._turns.setdefault(id, asyncio.Lock()):
            for client in chat.everyone:
                if outcome := self._outcome(client.paths, id):
                    return f"Request {id} has ended. {outcome}"
            if not found:
                return f"No {'such request' if id else 'request'} is waiting here. It may have timed out."
            if len(found) > 1:
                return f"Several requests are waiting. Name one: {', '.join(request.id for _, request in found)}"
            client, deciders = found[0][0], self._kept.value.deciders
            # First, since a command outlasts our crash, and a daemon that hangs applies it later.
            self._keep_deciders({**deciders, id: deciders.get(id) or one_line(mend(who), 40)})
            try:
                return await asyncio.to_thread(client.command, command.verb, id=id)
            except (HeartbeatError, OSError) as error:
                if id not in deciders and (isinstance(error, OSError) or id in verdicts_of(client.paths)):
                    self._keep_deciders(
                        {other: name for other, name in self._kept.value.deciders.items() if other != id}
                    )
                return self._outcome(client.paths, id) or f"That did not work: {explain(error)}"

    def _keep_deciders(self, deciders: dict[str, str]) -> None:
        with suppress(OSError):  # Only a name is lost.
            self._kept.update(deciders=dict(list(deciders.items())[-_DECIDERS_KEPT:]))

    def _outcome(self, paths: AgentPaths, request: str) -> str:
        who = self._kept.value.deciders.get(request)
        outcome = _OUTCOMES.get(verdicts_of(paths).get(request, ""), "")
        return outcome.format(by=f"by {who}" if who else "with heartbeatctl")

    async def _note_posted(self, posted: Posted) -> None:
        if posted not in self._kept.value.posted:
            await self._courier.patiently(lambda: self._kept.update(posted=[*self._kept.value.posted, posted]))
            self._watch(posted)

    def _watch(self, posted: Posted) -> None:
        self._watching[posted] = asyncio.create_task(self._see_out(posted))

    async def _see_out(self, posted: Posted) -> None:
        await self._remove_buttons(posted, await self._end_of(AgentPaths(posted.agent), posted.request))
        await self._courier.patiently(partial(self._forget, posted))
        del self._watching[posted]

    def _forget(self, posted: Posted) -> None:
        self._kept.update(posted=[each for each in self._kept.value.posted if each != posted])

    async def _end_of(self, paths: AgentPaths, request: str) -> str:
        last_seen = time.monotonic()
        while True:
            async with self._turns.setdefault(request, asyncio.Lock()):  # A name that is noted may yet be withdrawn.
                if outcome := self._outcome(paths, request):
                    return outcome
            with suppress(HeartbeatError, OSError):
                if (status := live_status(paths.status)) and any(each.id == request for each in status.approvals):
                    last_seen = time.monotonic()
            if time.monotonic() - last_seen > _STATUS_LAGS_BY:  # A daemon that is killed leaves no verdict.
                return _UNKNOWN
            await asyncio.sleep(_LOOK_EVERY)

    async def _remove_buttons(self, posted: Posted, outcome: str) -> None:
        route = Route(posted.route)
        if not (service := self._chats.get(route.channel)) or not service.buttons:
            return
        text = "\n".join([posted.text, *service.render(Delivery(route=route, content=outcome, literal=True).markdown)])
        pause = self._retry_delay
        while True:
            try:
                with as_failures():
                    await service.buttons.remove(route.address, posted.message, text)
                return
            except TryAgain as error:
                await asyncio.sleep(error.after or pause)
                pause = min(2 * pause, _LONGEST_BACK_OFF * self._retry_delay)
            except Refused as error:
                log.warning("Cannot take the buttons off request %s in %s: %s", posted.request, route, explain(error))
                return
