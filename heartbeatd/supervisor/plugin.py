"""How features plug into the supervisor, which imports none of them. docs/architecture.md has an example."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from heartbeatd.base.events import Event
from heartbeatd.claude.launch import SERVER, LaunchPlan
from heartbeatd.config.agent import Settings
from heartbeatd.mail.control import Handler
from heartbeatd.mail.history import RunRecord
from heartbeatd.mail.ledger import Entry
from heartbeatd.mail.message import Message
from heartbeatd.mail.outbox import Line
from heartbeatd.mail.status import Status
from heartbeatd.supervisor.brief import Draft, Section
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.tools import Tool

if TYPE_CHECKING:
    from heartbeatd.supervisor.run import Run


class Conclusion(NamedTuple):
    """How an entry ends, and the lines that this puts in the outbox."""

    outcome: str
    reply: str = ""
    lines: Sequence[Line] = ()


class Source(Protocol):
    """Gives meaning to the entries that a plug-in queues, such as beats. A crash can repeat any call."""

    def request(self, entry: Entry) -> str | Conclusion:
        """What to ask of the model; or how the entry ends, if it needs no run after all."""

    def route(self, entry: Entry) -> str | None:
        """Where its output goes."""

    def conclude(self, entry: Entry, reply: str, record: RunRecord) -> Conclusion: ...

    def give_up(self, entry: Entry, why: str) -> Conclusion: ...


class Chores(Source, Protocol):
    """A source whose entries are chores."""

    def put_off(self, entry: Entry, why: str) -> Conclusion:
        """It had no session, or no model. The entry is closed, so that the agent is idle until the next try."""


class RunPlugin:
    """A plug-in's part in one run, gone with it. Each method does nothing unless it is overridden."""

    async def sections(self) -> list[Section]:
        """What it adds to the brief."""
        return []

    def edit(self, draft: Draft) -> Draft:
        """Change the brief, once everyone's sections are in it."""
        return draft

    async def steers(self) -> bool:
        """Asked before each request that follows a tool call. True ends the run there, and the entry runs on."""
        return False

    def on_event(self, event: Event) -> None:
        """Gets all of the agent's events, from `RunStarted` until the run's outcome is stored."""

    async def finish(self, record: RunRecord) -> RunRecord:
        """Its last work after `RunEnded`, which comes before the reply. It may amend the run's record."""
        return record

    def revise(self, reply: str) -> str:
        """The reply to a person, as it is to be sent. A full disk can repeat the call."""
        return reply


class Plugin:
    """A feature of an agent, for as long as its daemon runs. Each method does nothing unless it is overridden."""

    attends_chores = False  # Whether it has a part in the chores of other plug-ins.

    def __init__(self, services: Services) -> None:
        self.services = services

    def answer_at_once(self, message: Message) -> str | None:
        """A reply that needs no model."""
        return None

    def answer_in_turn(self, message: Message) -> str | None:
        """The same, but only once the messages before it have ended."""
        return None

    def answer_together(self, entry: Entry) -> list[Message]:
        """Later messages, each with an open entry, that this entry's run is to answer too. The last gets the reply."""
        return []

    def is_ready(self, entry: Entry) -> bool:
        """If not, it gets ready in the background and then publishes `PlanChanged`. It may raise CannotLaunch."""
        return True

    def expects(self) -> Entry | None:
        """A stand-in for the message that is likely to come next, if it knows. The parked session is made for that."""
        return None

    def goes_on_from(self, entry: Entry, earlier: Entry) -> bool:
        """Whether the entry's session can be planned only once the earlier one has ended."""
        return False

    def prepare(self, entry: Entry | None, plan: LaunchPlan) -> LaunchPlan:
        """Amend what a session is started with. With no entry, it is the session that is parked for the next one."""
        return plan

    def tools(self, entry: Entry | None) -> Sequence[Tool[Any]]:
        """Those that apply to a run of this entry, or with none, of a person's message. Most need tools to be on."""
        return ()

    def begin(self, run: "Run") -> RunPlugin | None:
        """Its part in this run, if it has one."""
        return None

    async def between_runs(self) -> None:
        """Awaited whenever the supervisor is about to look for work, so it should be quick when there is none."""

    def sources(self) -> Mapping[str, Source]:
        """The kinds of entry that it queues, by the name that they have in `Entry.source`."""
        return {}

    def commands(self) -> Mapping[str, Handler]:
        """Control commands, by verb."""
        return {}

    def describe(self, status: Status) -> None:
        """Fill in its own fields of the agent's status."""

    async def run(self) -> None:
        """A loop of its own. It is cancelled when the daemon stops."""

    async def close(self) -> None:
        """Its last work, once the sessions have ended."""


def attending(entry: Entry | None, plugins: Sequence[Plugin]) -> Sequence[Plugin]:
    """Those that have a part in this entry's session and run."""
    if not entry or not entry.is_chore:
        return plugins
    return [plugin for plugin in plugins if plugin.attends_chores or entry.source in plugin.sources()]


def tools_for(entry: Entry | None, plugins: Sequence[Plugin], services: Services) -> list[Tool[Any]]:
    """One that is denied by name is left out, so that no brief recommends it."""
    if entry and entry.is_chore:  # They are its whole purpose, so `[tools] enabled` is not about them.
        return [tool for plugin in plugins if entry.source in plugin.sources() for tool in plugin.tools(entry)]
    settings = services.settings
    tools = [tool for plugin in plugins for tool in plugin.tools(entry)] if settings.tools.enabled else []
    return [tool for tool in tools if is_allowed(tool.name, settings)]


def is_allowed(tool: str, settings: Settings) -> bool:
    return settings.tools.enabled and f"mcp__{SERVER}__{tool}" not in settings.claude.deny
