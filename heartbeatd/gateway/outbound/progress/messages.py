"""Posts, edits and deletes progress messages. Answers go through the courier, which never waits for any of this.

Invariant: a message is in `progress.json` from when its id is known until it is deleted, so the next gateway deletes
what this one leaves.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

from heartbeatd.base.back_off import back_off
from heartbeatd.base.routes import Route
from heartbeatd.gateway.agents import AgentHandle
from heartbeatd.gateway.outbound.courier import Courier
from heartbeatd.gateway.outbound.deliveries import Delivery
from heartbeatd.gateway.outbound.progress.view import RunView
from heartbeatd.gateway.paths import GatewayPaths, StateFile
from heartbeatd.gateway.secrets import explain
from heartbeatd.gateway.services.base import ChatService
from heartbeatd.gateway.services.errors import Refused, TryAgain, as_failures
from heartbeatd.mail.status import live_status
from heartbeatd.store import records

log = logging.getLogger(__name__)

_QUICK = 3  # A run that ends sooner shows nothing.
_TICK = 0.25
_BETWEEN_WRITES = 2
_BETWEEN_WRITES_IN_A_GROUP = 6  # Half of the 20 a minute that Telegram allows there.
_AFTER_A_DELIVERY = 1
_FOR_THE_TIME_ALONE = 15
_BETWEEN_ATTEMPTS = 5  # A steered run is out of the status for a moment.
_LONGEST_BACK_OFF = 300
_TIME_TO_TIDY = 2


class _Posted(records.Versioned):
    """What `progress.json` holds."""

    messages: list[tuple[str, str]] = []  # The route of each, and the service's name for it.


class ProgressMessages:
    """Keeps one message up to date for each run that it is given."""

    def __init__(self, paths: GatewayPaths, chats: Mapping[str, ChatService], courier: Courier) -> None:
        self._chats = chats
        self._courier = courier
        self._file = StateFile(paths.progress, _Posted, "A progress message may stay in its chat")
        self._posted = list(self._file.value.messages)
        self._not_before: dict[str, float] = {}  # By chat, since its threads and agents share one limit.
        self._tasks: set[asyncio.Task[None]] = set()

    def recover(self) -> None:
        """Delete what an earlier gateway left, also where progress has been switched off since."""
        for route, message in self._posted:
            if Route(route).channel in self._chats:
                self._start(self._delete(Route(route), message))

    def show(self, agent: AgentHandle, route: Route, run: RunView) -> None:
        self._start(self._show(agent, route, run))

    async def close(self) -> None:
        """Call when every run has been marked as ended."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_TIME_TO_TIDY)
        for task in self._tasks:
            task.cancel()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _show(self, agent: AgentHandle, route: Route, run: RunView) -> None:
        service, message = self._chats[route.channel], ""
        shown, shown_at, failures = None, 0.0, 0
        seen_running = time.monotonic()
        try:
            while True:
                await asyncio.sleep(_TICK)
                status, now = live_status(agent.paths.status), time.monotonic()
                if status and status.current:
                    seen_running = now
                if run.has_ended or not status or now - seen_running > _BETWEEN_ATTEMPTS:
                    break  # A daemon that is killed writes no last step.
                is_direct = service.is_direct(route.address)
                needs_approval = any(not each.agent or each.message == run.id for each in status.approvals)
                lines = run.lines(is_direct)
                is_due = (lines, needs_approval) != shown or now - shown_at >= _FOR_THE_TIME_ALONE
                if not (self._has_turn(route) and is_due and run.seconds >= _QUICK):
                    continue
                # Each failure slows it for the rest of the run, since more of them could cost the chat its answer.
                gap = _BETWEEN_WRITES if is_direct else _BETWEEN_WRITES_IN_A_GROUP
                self._hold(route, gap * back_off(1, failures, longest=32))
                try:
                    message = await self._write(route, message, "\n".join([run.heading(needs_approval), *lines]))
                    shown, shown_at = (lines, needs_approval), now
                except TryAgain as error:
                    if not message and not error.after:  # It may have arrived, and a second must not join it.
                        raise
                    failures += 1
                    self._hold(route, error.after)
                    log.info("Progress in %s waits: %s", route, explain(error))
        except Exception as error:  # It is a courtesy, and no cause to end the gateway.
            log.warning("Cannot show the progress of this run in %s: %s", route, explain(error))
        run.has_ended = True
        if message:
            await self._delete(route, message)

    async def _write(self, route: Route, message: str, text: str) -> str:
        service = self._chats[route.channel]
        with as_failures():
            if message:
                await service.edit_progress(message, self._as_text(route, text))
            else:
                message = await service.post_progress(route.address, self._as_text(route, text))
                self._posted.append((str(route), message))
                self._save()
        return message

    async def _delete(self, route: Route, message: str) -> None:
        for failures in count():
            await asyncio.sleep(_TICK)  # The answer may still be on its way from the outbox.
            while self._courier.is_sending_to(route):
                await asyncio.sleep(_TICK)
            try:
                await self._delete_or_empty(route, message)
                break
            except TryAgain as error:
                await asyncio.sleep(error.after or back_off(1, failures, _LONGEST_BACK_OFF))
            except Exception as error:
                log.warning("Cannot remove a progress message from %s: %s", route, explain(error))
                break
        self._posted.remove((route, message))
        self._save()

    async def _delete_or_empty(self, route: Route, message: str) -> None:
        service = self._chats[route.channel]
        with as_failures():
            try:
                await service.delete_progress(message)
            except Refused:  # As Telegram does after 48 hours.
                await service.edit_progress(message, self._as_text(route, "Ended"))

    def _as_text(self, route: Route, text: str) -> str:
        """In a block of code, where nothing is markup or a mention."""
        return self._chats[route.channel].render(Delivery(route=route, content=text, literal=True).markdown)[0]

    def _has_turn(self, route: Route) -> bool:
        if self._courier.is_sending_to(route):
            self._hold(route, _AFTER_A_DELIVERY)
        return time.monotonic() >= self._not_before.get(route.partition("/")[0], 0)

    def _hold(self, route: Route, seconds: float) -> None:
        now, chat = time.monotonic(), route.partition("/")[0]
        self._not_before = {other: until for other, until in self._not_before.items() if until > now}
        self._not_before[chat] = max(now + seconds, self._not_before.get(chat, 0))

    def _save(self) -> None:
        with suppress(OSError):  # The courier reports a full disk, and this gateway still deletes the message.
            self._file.update(messages=list(self._posted))
