"""Tells an agent's `notify` route of a block that keeps the agent from writing a notice of its own."""

import asyncio
import logging
from contextlib import suppress

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.gateway.agents import AgentHandle
from heartbeatd.gateway.outbound.courier import Courier
from heartbeatd.gateway.outbound.deliveries import Delivery
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.gateway.secrets import explain
from heartbeatd.mail.status import Status, live_status
from heartbeatd.store import durable, records
from heartbeatd.store.watch import Bell

log = logging.getLogger(__name__)

_SILENCING = ("outbox", "disk", "state_file")
_TRY_AGAIN = 30


class _Told(records.Versioned):
    """The block that was last reported."""

    block: str


class BlockWatch:
    """Tells of each block once, also across restarts of the gateway."""

    def __init__(self, agent: AgentHandle, paths: GatewayPaths, courier: Courier) -> None:
        self.bell = Bell()
        self._agent = agent
        self._courier = courier
        self._file = paths.state / "blocked" / f"{agent.name}.json"
        self._told = ""
        with suppress(OSError, records.Damaged):
            self._told = (records.load(self._file, _Told) or _Told(block="")).block

    async def run(self) -> None:
        while True:
            try:
                await self._look()
            except (HeartbeatError, OSError) as error:
                log.warning("Cannot tell whether or why %s is blocked: %s", self._agent.name, explain(error))
                await asyncio.sleep(_TRY_AGAIN)
            else:
                await self.bell.wait()

    async def _look(self) -> None:
        status = live_status(self._agent.paths.status)
        if not status or status.state == "starting":
            return
        block = f"{status.cause} {status.started}" if status.cause in _SILENCING else ""
        if block == self._told:
            return
        if block and (route := self._agent.client.settings.notify) and not self._has_said_so(status):
            parts = (f"{self._agent.name} is blocked", status.reason, status.remedy)
            text = " ".join(f"{part.rstrip('.')}." for part in parts if part)
            await self._courier.send_somehow(Delivery(route=route, content=text, agent=self._agent.name))
        self._told = block
        with suppress(OSError):  # The disk may be what is wrong.
            if block:
                records.save(self._file, _Told(block=block))
            else:
                durable.remove(self._file)

    def _has_said_so(self, status: Status) -> bool:
        """The full disk may be another than the outbox's."""
        with suppress(HeartbeatError, OSError):
            ledger = self._agent.client.ledger()
            return bool(ledger.blocked and status.cause in ledger.blocked.told and not ledger.unsent)
        return False
