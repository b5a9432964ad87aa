"""The Python API for one agent. It works through the agent's files, as heartbeatctl does."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.client.agent import Client
from heartbeatd.mail.ledger import Entry
from heartbeatd.mail.message import Message, new_id
from heartbeatd.mail.status import Status
from heartbeatd.plugins.hooks.handlers import HooksSystem
from heartbeatd.plugins.schedule.state import load_tasks
from heartbeatd.plugins.schedule.tasks import Task, priority_of

if TYPE_CHECKING:
    from heartbeatd.plugins.memory import recall
    from heartbeatd.plugins.memory.search import Hit


class MessageFailed(HeartbeatError):
    """`reason` is "gave_up", "refused" or "cancelled"."""

    def __init__(self, text: str, reason: str) -> None:
        super().__init__(text)
        self.reason = reason


@dataclass(frozen=True)
class Reply:
    """The agent's answer to a message."""

    id: str
    content: str
    denied: tuple[str, ...] = ()  # The tool calls that were not permitted.


class Agent:
    """`hooks` gets the events of what this client does. The daemon's own hooks get them too, in its processes."""

    def __init__(self, name: str) -> None:
        self.name = AgentPaths(name).name
        self.hooks = HooksSystem()
        self.memory = Memory(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    @property
    def client(self) -> Client:
        return Client.existing(self.name)

    def send(self, content: str, **fields: Any) -> "SentMessage":
        """Append a message durably. The fields are those of an inbox object, such as `id`, `thread` and `model`."""
        id = self.client.send(content, **fields)
        self.announce("message", "received", Message(id, content).described() | fields | {"id": id})
        return SentMessage(self, id)

    def status(self) -> Status:
        return self.client.status()

    def shutdown(self) -> None:
        """Ends this client's work. The daemon goes on."""
        self.announce("agent", "shutdown", {})

    def announce(self, type: str, action: str, context: dict[str, Any]) -> None:
        self.hooks.trigger(type, action, {"agent": self.name, **context})


class SentMessage:
    """A message that is in the inbox, whose reply can be waited for."""

    def __init__(self, agent: Agent, id: str) -> None:
        self.id = id
        self._agent = agent
        self._announced = False

    def wait(self, timeout: float | None = None) -> Reply:
        """Raises MessageFailed, or TimeoutError, which leaves the message queued."""
        if not (record := self._agent.client.wait(self.id, timeout)):
            raise TimeoutError(f"no reply from {self._agent.name} within {timeout} s. Message {self.id} stays queued")
        if not self._announced:
            self._announced = True
            self._agent.announce("message", "completed" if record.outcome == "reply" else "failed", record.described())
        if record.outcome != "reply":
            raise MessageFailed(f"message {self.id} got no reply. {record.reply}", record.outcome)
        return Reply(self.id, record.reply, record.denied)


class Memory:
    """An agent's memory and tasks."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    @property
    def _client(self) -> Client:
        (client := self._agent.client).need_an_agent("memory and tasks")
        return client

    def add(self, text: str, corrects: str = "", pinned: bool = False, facts: Sequence[Sequence[str]] = ()) -> str:
        """Append a dated entry to MEMORY.md, and return its id."""
        return self._files().add(text, corrects, pinned, facts=facts)

    def about(self, entity: str) -> "list[recall.KnownFact]":
        return self._files().about(entity)

    def search(self, query: str, limit: int = 10) -> "list[Hit]":
        results = self._files().search(query, limit)
        if results.warning:
            warnings.warn(results.warning, RuntimeWarning, stacklevel=2)
        return results.hits

    def add_task(self, title: str, priority: int | str = 0, after: Iterable[str] = ()) -> str:
        """Returns the task's id. A higher priority goes first; `after` names tasks that must be done before it."""
        given = {"priority": str(priority_of(priority)), "after": after if isinstance(after, str) else " ".join(after)}
        running = self._this_run()
        if running and (route := load_tasks(self._client.paths).route_for(running)):
            given["route"] = route
        is_another_agent = os.environ.get("HEARTBEAT_AGENT", "") not in ("", self._agent.name)
        if is_another_agent or (running and (running.is_second_hand or not running.message.is_a_persons)):
            given["second_hand"] = "yes"
        return self._change("created", "add a task", id=new_id()[:8], title=title, **given)

    def complete_task(self, id: str) -> str:
        return self._change("completed", "finish a task", id=id)

    def answer_task(self, id: str, text: str) -> str:
        return self._client.command("answer a task", id=id, text=text)

    def tasks(self) -> list[Task]:
        return load_tasks(self._client.paths).tasks

    def _this_run(self) -> Entry | None:
        """Only for the agent itself: a person at a terminal has nothing to do with the chat that it is answering."""
        if os.environ.get("HEARTBEAT_AGENT") != self._agent.name:
            return None
        return next((entry for entry in self._client.ledger().entries if entry.running), None)

    def _files(self) -> "recall.Memory":
        from heartbeatd.plugins.memory import recall

        client = self._client
        return recall.Memory(client.paths, client.settings)

    def _change(self, action: str, command: str, **arguments: str) -> str:
        client = self._client
        id = client.command(command, **arguments)
        self._agent.announce("task", action, load_tasks(client.paths).find(id).described())
        return id
