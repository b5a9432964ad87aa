"""What the supervisor and the daemon tell of."""

from typing import Any

from heartbeatd.base.events import Event
from heartbeatd.claude.ending import Ending
from heartbeatd.claude.terminal import Terminal
from heartbeatd.mail.ledger import Block, Entry
from heartbeatd.mail.status import Approval


class RunStarted(Event, frozen=True):
    """An attempt at this entry is counted. Until `RunEnded`, its session's events are on the stream too."""

    entry: Entry


class RunEnded(Event, frozen=True):
    """The run's session is over. What becomes of the entry is not decided yet."""

    ending: Ending


class Requeued(Event, frozen=True):
    """The run's entry is still open, and waits for another attempt."""

    ending: Ending


class ApprovalAsked(Event, frozen=True):
    """A person has been asked whether a tool call may run."""

    approval: Approval


class PlanChanged(Event, frozen=True):
    """A plug-in would now `prepare` the parked session differently."""


class CannotFork(Event, frozen=True):
    """Claude Code starts, but not as a fork of this session. Whoever asked for that should stop asking."""

    session: str


class Blocked(Event, frozen=True):
    """The agent cannot work, for a cause that the operator has not been told of yet."""

    block: Block


class StatusChanged(Event, frozen=True):
    """Something that `heartbeatctl status` shows has changed, and no other event says so."""


class SettingsChanged(Event, frozen=True):
    """The settings were reloaded."""


class StateLost(Event, frozen=True):
    """The state folder was deleted. Whoever holds one of its files in memory should store it again."""


class RuntimeLost(Event, frozen=True):
    """The runtime folder was deleted, and with it the files of every session."""


class TerminalSwitched(Event, frozen=True):
    """Another session is now the one to show, or none is."""

    terminal: Terminal | None


class Announced(Event, frozen=True):
    """An event for the user's own hooks, under its documented name, "type:action"."""

    name: str
    context: dict[str, Any]
