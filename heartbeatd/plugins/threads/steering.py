"""Which waiting messages may join a run of their thread."""

import asyncio
from collections.abc import Iterator
from itertools import chain, islice, takewhile

from heartbeatd.claude.ending import Cause
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.message import Message
from heartbeatd.mail.queue import Queue
from heartbeatd.store import records

MOST_STEERS = 10
MOST_TOGETHER = 20
_LOOKS_AHEAD = 500  # A message that is further back in a backlog runs in its turn.
_LOOKS_AHEAD_BYTES = 16 * 1024 * 1024
_INBOX_IS_READ_WITHIN = 0.5


def may_join(first: Message, later: Message) -> bool:
    """One reply has to serve both, and it goes to the sender of the later one."""
    reaches_both = first.route == later.route or not first.may_be_from_a_chat
    wants_the_same = first.model == later.model and not later.new
    return first.is_a_persons and later.is_a_persons and reaches_both and wants_the_same


def joining(queue: Queue, entry: Entry) -> list[Entry]:
    """The later messages of its thread, up to the first that cannot join, so that they keep their order."""
    if entry.source != PEOPLE or not entry.message.thread:
        return []
    waiting = chain(queue.ledger.entries, _start_of_the_backlog(queue))
    later = (each for each in waiting if each.message.thread == entry.message.thread and each.id != entry.id)
    return list(islice(takewhile(lambda each: may_join(entry.message, each.message), later), MOST_TOGETHER - 1))


def has_steers_left(entry: Entry) -> bool:
    return sum(1 for run in entry.runs if run.result == Cause.STEERED) < MOST_STEERS


async def inbox_taken(queue: Queue) -> None:
    """So that a message which was sent before a tool ended is never too late for the next request."""
    try:
        async with asyncio.timeout(_INBOX_IS_READ_WITHIN):
            while records.size_of(queue.inbox) > queue.ledger.inbox.offset:
                await asyncio.sleep(0.005)
    except OSError:  # A timeout too. The inbox's reader reports what is wrong with it.
        return


def _start_of_the_backlog(queue: Queue) -> Iterator[Entry]:
    room = _LOOKS_AHEAD_BYTES
    for each in islice(queue.spool.waiting(queue.ledger), _LOOKS_AHEAD):
        yield Entry(each.message.summary(), each.place)
        if (room := room - len(each.message.content)) < 0:
            return
