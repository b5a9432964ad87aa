"""Every change to what this agent has delegated, in an order that a crash cannot spoil.

Invariant: a delegation is stored before it is sent, and an answer is queued before its line counts as read. Each has an
id that comes out the same again, so a queue drops what a crash makes us repeat.
"""

import logging
import time
from contextlib import suppress

from msgspec.structs import replace

from heartbeatd.mail.delegation import Delegation
from heartbeatd.mail.events import Accepted
from heartbeatd.mail.ledger import Ledger
from heartbeatd.mail.message import Message, time_stamp
from heartbeatd.mail.outbox import Line
from heartbeatd.plugins.delegate.peer import Peer
from heartbeatd.plugins.delegate.state import Awaited, Call, Delegations, Work, id_from
from heartbeatd.store import records
from heartbeatd.store.follow import Position
from heartbeatd.supervisor.events import StateLost
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.state_file import StateFile

log = logging.getLogger(__name__)


class Book:
    """Keeps `delegations.json` and the ledger in step. A method that raises OSError is safe to repeat."""

    def __init__(self, services: Services) -> None:
        self._queue = services.queue
        self._paths = services.paths
        self._file = StateFile(services.paths.delegations, Delegations, services.queue)
        services.events.subscribe(StateLost, self._store_again)

    @property
    def state(self) -> Delegations:
        return self._file.value

    def open(self, call: Call, awaited: Awaited) -> None:
        with self._file.change() as state:
            state.awaited[call.id] = awaited
            state.work(awaited.within.origin).calls.append(call)

    def send(self, id: str, peer: Peer) -> None:
        awaited = self.state.awaited[id]
        if awaited.within.id:
            with self._queue.change() as ledger:
                still_open = [awaited.asker.id] if ledger.find(awaited.asker.id) else []
                ledger.track(awaited.within.id, begun=[id, *still_open])
        self._hold_rotation(peer)
        peer.send(awaited.unsent)
        log.info("Delegated %s to %s", id, peer.name, extra={"message_id": awaited.asker.id})
        with suppress(OSError), self._file.change() as state:  # Sending it again does no harm.
            state.awaited[id].unsent = ""

    def withdraw(self, id: str, peer: Peer) -> None:
        """It could not be sent, and the asking run is told so."""
        within = self.state.awaited[id].within
        with self._file.change() as state:
            del state.awaited[id]
            state.work(within.origin).calls = [call for call in state.calls(within.origin) if call.id != id]
        with self._queue.change() as ledger:
            ledger.track(within.id, ended=[id])
        self._hold_rotation(peer)

    def note_limit(self, entry_id: str, within: Delegation, why: str) -> None:
        """It goes back with the replies to where the work began, so that only one agent tells the operator."""
        with self._queue.change() as ledger:
            entry = ledger.entry(entry_id)
            if within.id:
                entry.message = replace(entry.message, delegation=replace(within, limited=why))
            self._tell(ledger, within, why)
        self._note_told(within, why)

    def take(self, id: str, line: Line, peer: Peer) -> None:
        """Queue a closing line of the other agent's as a message."""
        awaited = self.state.awaited[id]
        message = _answer(id, awaited, line)
        if not self._queue.has_seen(message.id, message.received):
            with self._queue.change() as ledger:
                self._queue.accept(ledger, [message])
                ledger.track(awaited.within.id, begun=[message.id], ended=[] if line.more else [id])
                self._tell(ledger, awaited.within, line.limited)
            self._queue.remember([message])
            log.info("Accepted message %s, which answers %s", message.id, id, extra={"message_id": message.id})
            self._queue.events.publish(Accepted(message))
        self._note_told(awaited.within, line.limited)
        if not line.more:
            with self._file.change() as state:
                del state.awaited[id]
            self._hold_rotation(peer)

    def advance(self, peer: Peer, position: Position) -> None:
        with self._file.change() as state:
            for id in self.waiting_for(peer.name):
                state.awaited[id].position = position
        self._hold_rotation(peer)

    def waiting_for(self, agent: str) -> list[str]:
        return [id for id, awaited in self.state.awaited.items() if awaited.question.agent == agent]

    def position_in(self, agent: str) -> Position | None:
        return min((self.state.awaited[id].position for id in self.waiting_for(agent)), default=None)

    def _hold_rotation(self, peer: Peer) -> None:
        peer.hold_rotation(self._paths.name, self.position_in(peer.name))

    def _tell(self, ledger: Ledger, within: Delegation, why: str) -> None:
        if why and not within.id and not self.state.works.get(within.origin, Work()).is_told:
            text = (
                f"Work that began at {self._paths.name} was not handed on further: {why}. "
                f"The agent was told to do without. See `heartbeatctl history {self._paths.name}`."
            )
            self._queue.notice(ledger, text)

    def _note_told(self, within: Delegation, why: str) -> None:
        if why and not within.id:
            with self._file.change() as state:
                state.work(within.origin).is_told = True

    def _store_again(self, event: StateLost) -> None:
        if self.state.awaited:
            records.save(self._paths.delegations, self.state)


def _answer(id: str, awaited: Awaited, line: Line) -> Message:
    failure = (line.reason or "failed") if line.kind == "failure" else ""
    question = replace(awaited.question, failure=failure, more=line.more)
    return replace(
        awaited.asker,
        id=awaited.asker.id_with_same_trust(id_from(id, line.id)),
        retry_of="",
        content=line.content,
        author=f"agent:{question.agent}",
        received=time.time(),
        ts=time_stamp(),
        delegation=replace(awaited.within, question=question, limited=line.limited),
    )
