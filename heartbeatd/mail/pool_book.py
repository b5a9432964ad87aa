"""What a pool keeps in its ledger besides the queue, so that one commit covers both. There is no I/O here.

Some of it also travels between hosts, so names and tickets are checked as they are decoded.
"""

from typing import Annotated, Literal

import msgspec

from heartbeatd.mail.history import Record
from heartbeatd.mail.outbox import Line
from heartbeatd.store.follow import Position

Name = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_-]{0,63}\Z")]
Ticket = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{12}\Z")]
HERE = ""  # This host, whatever its name is today.


class Seat(msgspec.Struct, frozen=True, array_like=True):
    """A member, and its host."""

    host: str
    agent: str


class Posting(msgspec.Struct, frozen=True, omit_defaults=True):
    """An entry is with a member. Only what comes back under this ticket can close it."""

    seat: Seat
    ticket: str
    needs_recap: bool = False


class Job(msgspec.Struct, omit_defaults=True):
    """A message that one of this host's members has been given."""

    origin: str  # The host whose pool has it.
    agent: str
    id: str  # As the member knows it.
    is_in_a_thread: bool = False
    is_handed: bool = False  # It is in the member's inbox.
    wish: Literal["", "withdraw", "cancel", "drop"] = ""  # What the member is to do. Of a drop, nobody hears.


class Report(msgspec.Struct, frozen=True, omit_defaults=True):
    """News for the host that a message came from. It is sent until that host has heard its number."""

    number: int
    kind: Literal["said", "closed", "returned", "stuck", "lost"]  # The last three: not begun, held up, or cut off.
    agent: Name
    ticket: Ticket | None = None
    line: Line | None = None
    record: Record | None = None
    why: str = ""


class Book(msgspec.Struct, omit_defaults=True):
    """This host's part in one pool."""

    epoch: str  # Tells these reports' numbers from those of a book that was lost.
    reports: int = 0
    owed: dict[str, list[Report]] = {}  # By origin.
    jobs: dict[str, Job] = {}  # By ticket, oldest first.
    cursors: dict[str, Position] = {}  # In the outbox of each agent that is or was a member.
    heard: dict[str, tuple[str, int]] = {}  # From each host: its epoch, and the number of its last report.
    told: set[str] = set()  # The lasting troubles that have had their notice.
