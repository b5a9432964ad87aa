"""What a crew and a desk say to each other. There is no I/O here."""

import msgspec

from heartbeatd.mail.message import Message
from heartbeatd.mail.pool_book import Name, Report, Ticket
from heartbeatd.mail.progress import Step
from heartbeatd.mail.status import Approval, RunStatus, State
from heartbeatd.mail.verdicts import Verdict


class Standing(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a member is."""

    agent: Name
    state: State
    is_usable: bool = False  # It can be given the next message of its threads.
    is_free: bool = False  # It can be given any message.
    is_gone: bool = False  # It has been unusable for too long, so its threads move.


class Activity(msgspec.Struct, omit_defaults=True):
    """What a crew's members are doing for one desk, under their own ids and routes. It is a hint only."""

    running: list[RunStatus] = []
    approvals: list[Approval] = []
    steps: list[Step] = []  # Since the last call.
    verdicts: dict[str, Verdict] = {}  # Likewise.


class Call(msgspec.Struct, omit_defaults=True):
    """From a crew to a desk."""

    epoch: str
    members: list[Standing] = []
    held: dict[Ticket, bool] = {}  # Whether the crew has the message, or needs its order again.
    reports: list[Report] = []
    claims: list[Name] = []  # Members that ask for a message.
    activity: Activity = msgspec.field(default_factory=Activity)
    files: dict[str, bytes] = {}  # Between hosts: those of the reports' lines, by the name that the line has.


class Order(msgspec.Struct, frozen=True, omit_defaults=True):
    """A message for a member."""

    ticket: Ticket
    agent: Name
    message: Message
    files: dict[str, bytes] = {}  # Its attachments, by the path that its text has.

    @property
    def size(self) -> int:
        return len(self.message.content) + len(self.message.outside) + sum(map(len, self.files.values()))


class Answer(msgspec.Struct, omit_defaults=True):
    """From a desk to a crew."""

    heard: int = 0  # The number of the last report that is on the desk's disk.
    orders: list[Order] = []
    cancelled: list[Ticket] = []
    void: list[Ticket] = []  # Nothing that comes back under these counts any more.
    decisions: dict[str, bool] = {}  # Whether each permission request is approved.
    has_more: bool = False  # Call again for further orders.
