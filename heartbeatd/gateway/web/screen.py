"""What a screen is made of. A screen is a module in `screens/`, with its template in `templates/`:

    routes = Routes()

    @routes.page("/agents/{agent}/queue")
    def queue(visit: Visit) -> Page:
        return Page("queue.html", waiting=list(visit.client.waiting()))

    @routes.action("/agents/{agent}/pause")
    def pause(visit: Visit) -> Done:
        return Done(visit.client.command("pause"))

Both run in a worker thread, after the guards, so they may block. A `HeartbeatError` is shown to the person.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

from heartbeatd.base.errors import HeartbeatError, suggest
from heartbeatd.base.text import one_line
from heartbeatd.client.agent import Client
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.gateway.agents import AgentHandle
from heartbeatd.gateway.files import Upload
from heartbeatd.mail.status import Status


class NotFound(HeartbeatError):
    """The address names something that is not there."""


class Page:
    """A template, with its values."""

    def __init__(self, template: str, /, **values: Any) -> None:
        self.template = template
        self.values = values


class Done(NamedTuple):
    """An action's result: words for the person, and a `path` to go to. Without one they stay where they were."""

    text: str = ""
    to: str = ""


class Download(NamedTuple):
    """A file to save. It is never shown on our origin."""

    name: str
    data: bytes


@dataclass
class Visit:
    """One request of a signed-in person. Templates have it as `visit`."""

    here: str  # The path below /ui, with the query.
    parts: Mapping[str, str]  # What the route's {placeholders} matched.
    query: Mapping[str, str]
    form: Mapping[str, str]  # Line ends are "\n".
    uploads: list[Upload]
    agents: Mapping[str, AgentHandle]  # Pools too.
    settings: GatewaySettings
    key: str  # The browser's.

    @cached_property
    def client(self) -> Client:
        """Of the agent or pool that the address names as `{agent}`."""
        return self.client_of(self.parts["agent"])

    @cached_property
    def status(self) -> Status:
        return status_of(self.client)

    def agent_for(self, what: str) -> Client:
        """For what a pool does not have. A new client, since the gateway's own may have older settings."""
        self.client.need_an_agent(what)
        return Client(self.client.name)

    def client_of(self, name: str) -> Client:
        if name not in self.agents:
            raise NotFound(f"cannot find the agent {one_line(name, 80)}.{suggest(name[:80], self.agents)}")
        return self.agents[name].client

    @property
    def clients(self) -> list[Client]:
        """Of all agents and pools, by name."""
        return [self.agents[name].client for name in sorted(self.agents)]

    def url(self, path: str) -> str:
        """Relative to this page, so that it holds under whatever path a proxy puts us."""
        return ("../" * (self.here.partition("?")[0].count("/") - 1) or "./") + path.lstrip("/")


def status_of(client: Client) -> Status:
    """By a new client, since the gateway's own makes do with broken settings, and would not say so."""
    return Client(client.name).status()


def path(*parts: str, **query: object) -> str:
    """`path("agents", name, "runs", id, page=2)`, escaped. A last part of "" gives a closing slash."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return "/" + "/".join(quote(part, safe="") for part in parts) + (f"?{given}" if given else "")


def run_path(agent: str, id: str, **query: object) -> str:
    """An id that a browser or a proxy would rewrite in a path goes in the query."""
    if re.fullmatch(r"\w[\w.:~-]*", id, re.ASCII):
        return path("agents", agent, "runs", id, **query)
    return path("agents", agent, "runs", "", id=id, **query)


def thread_path(agent: str, thread: str, **query: object) -> str:
    """Browsers and proxies rewrite dots and slashes in a path, so a name that has any goes in the query."""
    if re.fullmatch(r"\w[\w:-]*", thread, re.ASCII):
        return path("agents", agent, "threads", thread, **query)
    return path("agents", agent, "threads", "-", name=thread, **query)


Handler = Callable[[Visit], Page | Done | Download]
H = TypeVar("H", bound=Handler)


class Routes:
    """A screen's addresses, below /ui."""

    def __init__(self) -> None:
        self.all: list[tuple[str, str, Handler]] = []

    def page(self, pattern: str) -> Callable[[H], H]:
        """A GET, which changes nothing."""
        return self._adder("GET", pattern)

    def action(self, pattern: str) -> Callable[[H], H]:
        """A POST from a `ui.form`. To show the form again, as after a conflict, it returns a `Page`."""
        return self._adder("POST", pattern)

    def _adder(self, method: str, pattern: str) -> Callable[[H], H]:
        def add(handler: H) -> H:
            self.all.append((method, pattern, handler))
            return handler

        return add
