"""An index of a pool's backlog by thread, so that a message can leave it out of turn.

Invariant: the index is only a view of the spool and the ledger. After a commit that failed, a new one is made.
"""

import heapq
from collections.abc import Container

from heartbeatd.mail.ledger import Entry, Ledger, Place
from heartbeatd.mail.spool import Spool

_COST_OF_A_LINE = 4096
_BYTES_AT_ONCE = 4 * 1024 * 1024


class Backlog:
    """Holds each waiting message's place, and none of its text."""

    def __init__(self, spool: Spool, head: Place) -> None:
        self.damaged = 0  # Lines that could not be read, and that nobody has been told of.
        self._spool = spool
        self._read_to = head
        self._lanes: dict[str, list[Place]] = {}  # Messages with no thread share the lane "".
        self._heads: list[tuple[Place, str]] = []  # A heap of each lane's first place, with stale ones among them.

    def is_behind(self, ledger: Ledger) -> bool:
        return self._read_to < ledger.end

    def read_on(self, ledger: Ledger) -> None:
        """Only a part, so that a long backlog does not hold up the gateway's loop."""
        room = _BYTES_AT_ONCE
        for message, place, after in self._spool.between(self._read_to, ledger.end):
            self._read_to, thread = after, message.thread if message else ""
            self._lanes.setdefault(thread, []).append(place)
            if len(self._lanes[thread]) == 1:
                heapq.heappush(self._heads, (place, thread))
            if (room := room - _COST_OF_A_LINE - len(message.content if message else "")) < 0:
                return
        self._read_to = ledger.end

    def open_next(self, ledger: Ledger, passing: Container[str]) -> Entry | None:
        """Open the oldest message whose thread is not among those to pass."""
        passed, entry = [], None
        while not entry and (first := self._first()):
            if first[1] in passing:
                passed.append(heapq.heappop(self._heads))
            else:
                entry = self.open_in(ledger, first[1], only_the_first=True)
        for head in passed:
            heapq.heappush(self._heads, head)
        return entry

    def open_in(self, ledger: Ledger, thread: str, only_the_first: bool = False) -> Entry | None:
        """Open the next message of a thread, wherever it stands."""
        while lane := self._lanes.get(thread):
            place = lane.pop(0)
            if lane:
                heapq.heappush(self._heads, (lane[0], thread))
            else:
                del self._lanes[thread]
            if place not in ledger.skipped:  # Else it was cancelled, or opened before a restart.
                ledger.skip(place)
                if message := self._spool.read(place):
                    ledger.entries.append(Entry(message.summary(), place))
                    return ledger.entries[-1]
                self.damaged += 1
            if only_the_first:
                break
        return None

    def move_head(self, ledger: Ledger) -> None:
        """To the oldest message that still waits."""
        head = first[0] if (first := self._first()) else self._read_to
        if head != ledger.head:
            ledger.head, ledger.skipped = head, {place for place in ledger.skipped if place >= head}
        ledger.backlog = 0 if head >= ledger.end else max(ledger.backlog, 0)

    def _first(self) -> tuple[Place, str] | None:
        while self._heads:
            place, thread = self._heads[0]
            if (lane := self._lanes.get(thread)) and lane[0] == place:
                return place, thread
            heapq.heappop(self._heads)
        return None
