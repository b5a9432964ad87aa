"""Which member gets which message.

Invariant: a thread's open entries are in the order in which they came. Those that are posted come first, and are all
with one member. Nothing here is on disk until the caller commits the ledger.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator

from msgspec.structs import replace

from heartbeatd.gateway.pools.backlog import Backlog
from heartbeatd.gateway.pools.roster import Roster
from heartbeatd.mail import threads
from heartbeatd.mail.ledger import Entry, Ledger
from heartbeatd.mail.message import THREAD_AFTER, Message, new_id
from heartbeatd.mail.pool_book import HERE, Posting, Seat
from heartbeatd.mail.queue import Queue

_READY = 8  # Entries that are kept open for the next free members.
_OF_A_THREAD = 20  # As many as one run can answer.
_MOST_BEHIND_OTHERS = 256  # Open entries that wait for one certain member. The ledger grows with them.

# Takes a thread, the seat that we believe it to have and the one that it should have. Returns what the hosts agree on.
Agree = Callable[[str, Seat | None, Seat | None], Awaitable[Seat | None]]


async def alone(thread: str, known: Seat | None, wanted: Seat | None) -> Seat | None:
    return wanted


class Dispatcher:
    """Opens entries from the backlog, and posts them."""

    def __init__(self, queue: Queue, roster: Roster, host: str) -> None:
        self.agree: Agree = alone
        self.wanted = 0  # How many free members could be given something.
        self.backlog = Backlog(queue.spool, queue.ledger.head)
        self._queue = queue
        self._roster = roster
        self._host = host
        self._homes: dict[str, Seat | None] = {}  # The seat of its thread, by the id of an entry that waits.

    async def dispatch(self, ledger: Ledger, claims: list[Seat]) -> None:
        """Post what belongs to a member, and the oldest of the rest to those that claim it."""
        self.backlog.read_on(ledger)
        ready: list[Entry] = []
        claims = [seat for seat in claims if self._roster.is_usable(seat)]
        while not ledger.paused:
            ready = await self._open(ledger, len(claims) + _READY)
            if not ready or not claims:
                break
            for entry in ready[: len(claims)]:
                if await self._post(entry, claims[0]):
                    claims.pop(0)
        self.wanted = len(ready) + (ledger.backlog if len(ready) >= _READY else 0)
        self.backlog.move_head(ledger)
        waiting = {entry.id for entry in ledger.entries if not entry.posting}
        self._homes = {id: seat for id, seat in self._homes.items() if id in waiting}

    async def _open(self, ledger: Ledger, enough: int) -> list[Entry]:
        """Returns the entries that any member may have."""
        counts = Counter(entry.message.thread for entry in ledger.entries if entry.message.thread)
        for thread, count in counts.items():
            while count < _OF_A_THREAD and self.backlog.open_in(ledger, thread):
                count += 1
        seats: dict[str, Seat | None] = {}
        closing = {record.message.thread for record in ledger.unrecorded}
        ready: list[Entry] = []
        behind_others = len(ledger.entries) - len({entry.posting.seat for entry in ledger.entries if entry.posting})

        def entries() -> Iterator[Entry]:
            nonlocal behind_others
            yield from list(ledger.entries)
            while len(ready) < enough and behind_others - len(ready) < _MOST_BEHIND_OTHERS:
                if not (entry := self.backlog.open_next(ledger, seats)):
                    return
                behind_others += 1
                yield entry
                for _ in range(_OF_A_THREAD - 1 if entry.message.thread else 0):
                    if not (entry := self.backlog.open_in(ledger, entry.message.thread)):
                        break
                    behind_others += 1
                    yield entry

        for entry in entries():
            thread = entry.message.thread
            if entry.posting:
                pass
            elif not thread:
                ready.append(entry)
            elif thread in seats:
                if (seat := seats[thread]) and self._roster.is_usable(seat):
                    entry.posting = Posting(seat, new_id())
            elif thread not in closing and await self._is_for_anyone(entry):  # Else its file is about to change.
                ready.append(entry)
            if thread:
                seats[thread] = entry.posting.seat if entry.posting else None
        return ready

    async def _is_for_anyone(self, entry: Entry) -> bool:
        """If its thread has a member, it is posted there, or waits for it."""
        if entry.id not in self._homes:
            last = self._last_seat(entry.message)
            agreed = await self.agree(entry.message.thread, None, last)
            is_stale = agreed is None or (last and self._roster.is_gone(agreed) and not self._roster.is_gone(last))
            self._homes[entry.id] = last if is_stale else agreed
        home = self._homes[entry.id]
        if not home or self._roster.is_gone(home):
            return True
        if self._roster.is_usable(home):
            entry.posting = Posting(home, new_id())
        return False

    async def _post(self, entry: Entry, seat: Seat) -> bool:
        """It fails if another host has just given the thread to another member."""
        known = self._homes.get(entry.id)
        if entry.message.thread:
            self._homes[entry.id] = await self.agree(entry.message.thread, known, seat)
            if self._homes[entry.id] != seat:
                return False
        entry.posting = Posting(seat, new_id(), needs_recap=known not in (None, seat))
        return True

    def _last_seat(self, message: Message) -> Seat | None:
        folder = self._queue.paths.threads
        thread = threads.load_thread(folder, message.thread)
        if not thread.exchanges and message.thread.startswith(THREAD_AFTER) and message.is_the_owners:
            earlier = next(self._queue.history.find(message.thread.removeprefix(THREAD_AFTER), whole=True), None)
            if earlier and not earlier.message.thread and earlier.message.is_the_owners:
                threads.note_exchange(folder, replace(earlier, message=replace(earlier.message, thread=message.thread)))
                thread = threads.load_thread(folder, message.thread)
        return replace(thread.seat, host=HERE) if thread.seat and thread.seat.host == self._host else thread.seat
