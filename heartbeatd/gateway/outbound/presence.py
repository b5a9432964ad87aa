"""Showing in a chat that its message is being worked on. None of it is kept or retried: it is only a courtesy."""

import asyncio
import logging
from collections.abc import Awaitable, Coroutine, Mapping
from typing import Any, NamedTuple

from heartbeatd.base.routes import Route
from heartbeatd.client.agent import runs_in
from heartbeatd.gateway.access import Access
from heartbeatd.gateway.agents import AgentHandle
from heartbeatd.gateway.secrets import explain
from heartbeatd.gateway.services.base import ChatService
from heartbeatd.mail.status import live_status

log = logging.getLogger(__name__)

_RENEW = 4  # Telegram shows it for 5 s, and the others for longer.


class _Work(NamedTuple):
    """The message that an agent has in hand."""

    route: Route
    id: str


class Presence:
    """Keeps the typing sign on while an agent works."""

    def __init__(self, chats: Mapping[str, ChatService], access: Access) -> None:
        self._chats = chats
        self._access = access
        self._tasks: dict[object, asyncio.Task[None]] = {}
        self._working: dict[str, dict[_Work, asyncio.Event]] = {}

    def notice_work(self, agent: AgentHandle) -> None:
        """Call when an agent's status may have changed."""
        works, shown = _works_of(agent) if self._chats else set(), self._working.setdefault(agent.name, {})
        for work in shown.keys() - works:
            shown.pop(work).set()
        for work in works - shown.keys():
            if service := self._service_for(agent, work.route):
                ended = shown[work] = asyncio.Event()
                self._start(ended, self._type(agent, service, work, ended))

    def type_once(self, agent: AgentHandle, route: Route) -> None:
        if route not in self._tasks and (service := self._service_for(agent, route)):
            self._start(route, _try(service.typing(route.address, "")))

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    def _service_for(self, agent: AgentHandle, route: Route) -> ChatService | None:
        return None if self._access.objection_to(agent.name, agent.routes, route) else self._chats.get(route.channel)

    def _start(self, key: object, work: Coroutine[Any, Any, None]) -> None:
        self._tasks[key] = asyncio.create_task(work)
        self._tasks[key].add_done_callback(lambda _: self._tasks.pop(key))

    async def _type(self, agent: AgentHandle, service: ChatService, work: _Work, ended: asyncio.Event) -> None:
        while not ended.is_set():
            await _try(service.typing(work.route.address, work.id))
            try:
                await asyncio.wait_for(ended.wait(), _RENEW)
            except TimeoutError:
                self.notice_work(agent)  # A daemon that is killed changes no file.
        await _try(service.stop_typing(work.route.address, work.id))


def _works_of(agent: AgentHandle) -> set[_Work]:
    """Without a run that waits for a person."""
    if not (status := live_status(agent.paths.status)):
        return set()
    asking = {(each.host, each.agent) for each in status.approvals}
    return {_Work(Route(run.route), run.id) for run in runs_in(status) if (run.host, run.agent) not in asking}


async def _try(request: Awaitable[None]) -> None:
    try:
        await request
    except Exception as error:
        log.debug("Cannot show typing: %s", explain(error))
