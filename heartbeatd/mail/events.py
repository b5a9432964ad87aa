"""What the queue tells of. Each is published after the commit that it is about."""

from heartbeatd.base.events import Event
from heartbeatd.mail.history import Record
from heartbeatd.mail.message import Message


class QueueChanged(Event, frozen=True):
    """A new ledger is on disk."""


class Announcing(Event, frozen=True):
    """The lines that the ledger owes are about to reach the outbox, where other processes see them."""


class Accepted(Event, frozen=True):
    """A line of the inbox has been taken."""

    message: Message


class Closed(Event, frozen=True):
    """An entry has ended: its lines are in the outbox, and its record is in history."""

    record: Record
