"""The gateway's settings."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from heartbeatd.base.errors import SettingsError
from heartbeatd.base.paths import AgentPaths, gateway_settings, is_name
from heartbeatd.base.routes import Route
from heartbeatd.base.text import DAY
from heartbeatd.config.files import Section, about, load_layers
from heartbeatd.config.gateway_values import Address, AgentName, HostName, Id, NatsUrl, Url, is_loopback
from heartbeatd.config.values import Period, Secret, Size

_MB = 1024 * 1024
CHANNELS = ("discord", "slack", "telegram", "webhook", "apprise")


class Http(Section, frozen=True):
    """The `[http]` settings."""

    listen: Annotated[Address, about("The address to listen on.")] = Address("127.0.0.1:3457")
    token: Annotated[Secret | None, about("The bearer token for messages and metrics.")] = None
    no_token: Annotated[bool, about("Ask for no token. Only on a loopback address.")] = False
    agent: Annotated[AgentName | None, about("The agent for `POST /inject`. Default: the only one.")] = None
    max_body: Annotated[Size, about("The largest request. A message's own limit of 8 MiB also holds.")] = Size(9 * _MB)
    per_minute: Annotated[int, about("Messages a minute, and so the largest burst.", ge=1)] = 30_000

    def __post_init__(self) -> None:
        if self.no_token and self.token is not None:
            raise ValueError("it has both token and no_token. Remove one")
        if self.no_token and not is_loopback(self.listen.host):
            raise ValueError(f"no_token is only for a loopback address, and {self.listen} is not one. Set a token")


class Web(Section, frozen=True):
    """The `[web]` settings."""

    enabled: Annotated[bool, about("Serve the web page at `[http] listen`, under `/ui/`.")] = False
    url: Annotated[
        Url | None,
        about("Behind a reverse proxy: the address that leads to `/ui/`, like `https://example.org/agents/`."),
    ] = None

    def __post_init__(self) -> None:
        if self.url and re.search(r"[?#@\s]", self.url):
            raise ValueError('its url has more than a host and a path. Write it like "https://example.org/agents/"')


class Chat(Section, frozen=True):
    """What the settings of every chat service have."""

    token: Annotated[Secret, about("The bot's token.")]
    allow: Annotated[tuple[Id, ...], about("The ids of the users who are heard. Empty means nobody.")] = ()
    agent: Annotated[AgentName | None, about("The agent for every other chat. Default: the only one.")] = None
    chats: Annotated[dict[str, AgentName], about("Chat ids with their agents. These chats need no mention.")] = {}
    progress: Annotated[
        Literal["off", "edit"] | None,
        about("`edit` shows a run's steps in one message, until the answer comes. Default: `off`."),
    ] = None


class Telegram(Chat, frozen=True):
    """The `[telegram]` settings."""

    api_url: Annotated[Url, about("The Bot API server.")] = Url("https://api.telegram.org")


class Discord(Chat, frozen=True):
    """The `[discord]` settings."""

    api_url: Annotated[Url, about("The API, with its version.")] = Url("https://discord.com/api/v10")


class Slack(Chat, frozen=True, kw_only=True):
    """The `[slack]` settings."""

    app_token: Annotated[Secret, about("The app-level token, for Socket Mode.")]
    api_url: Annotated[Url, about("The Web API.")] = Url("https://slack.com/api")


class Webhook(Section, frozen=True):
    """A `[webhooks.NAME]` table: somewhere that lines are posted to."""

    url: Annotated[Secret, about("Where to post.")]
    secret: Annotated[Secret | None, about("Signs each request, by Standard Webhooks.")] = None
    kind: Annotated[
        Literal["auto", "standard", "discord", "slack"], about("The body's format. `auto` goes by the URL.")
    ] = "auto"


class Inbound(Section, frozen=True):
    """An `[inbound.NAME]` table: a sender of signed events."""

    secret: Annotated[Secret, about("The secret that the sender signs with.")]
    kind: Annotated[
        Literal["auto", "github", "standard"],
        about("How requests are signed. `auto` is `standard` for a whsec_ secret."),
    ] = "auto"
    events: Annotated[
        tuple[str, ...], about("The events that start a run, like `issues.opened` or `issues`. Empty means all.")
    ] = ()
    agent: Annotated[AgentName | None, about("The agent that handles them. Default: the only one.")] = None
    prompt: Annotated[str, about("What the agent is asked to do with the payload.", max_length=100_000)] = (
        "Summarise this event."
    )
    reply_to: Annotated[Route | None, about("The route for the reply. Default: the outbox only.")] = None
    max_body: Annotated[Size, about("The largest payload.")] = Size(25 * _MB)
    per_minute: Annotated[int, about("Events a minute that may start a run.", ge=1)] = 600


class DeliverySettings(Section, frozen=True):
    """The `[delivery]` settings."""

    retry_delay: Annotated[
        Period, about("The first back-off; it doubles, up to 300 times. Also paces reconnecting.")
    ] = Period(1)
    give_up: Annotated[Period, about("Set a delivery aside if it still fails at this age.")] = Period(DAY)
    max_file: Annotated[Size, about("The largest attachment, in either direction.")] = Size(20 * _MB)
    max_saved: Annotated[
        Size, about("The total of an agent's saved attachments and payloads. The oldest go first.")
    ] = Size(1024 * _MB)


class Voice(Section, frozen=True):
    """The `[voice]` settings."""

    command: Annotated[
        tuple[str, ...], about("A program and its arguments, run with no shell. It prints what `{file}` says.")
    ]
    timeout: Annotated[Period, about("How long it may take for one voice note.")] = Period(120)
    at_once: Annotated[int, about("How many voice notes are transcribed at a time.", ge=1)] = 2

    def __post_init__(self) -> None:
        if not any("{file}" in each for each in self.command[1:]):
            raise ValueError('its command needs {file} in an argument, as in ["whisper-cli", "-nt", "-f", "{file}"]')

    def command_for(self, file: Path) -> list[str]:
        return [os.path.expanduser(each).replace("{file}", str(file)) for each in self.command]


class Pool(Section, frozen=True):
    """A `[pools.NAME]` table: agents that share one queue."""

    agents: Annotated[tuple[AgentName, ...], about("This host's members. It may be empty where `[nats]` is set.")] = ()
    patience: Annotated[
        Period, about("How long work and threads wait for a member that is paused, blocked or stopped.")
    ] = Period(60)


class Nats(Section, frozen=True):
    """The `[nats]` settings."""

    servers: Annotated[tuple[NatsUrl, ...], about("The servers, with JetStream. A `tls://` one is only used with TLS.")]
    host: Annotated[HostName | None, about("This host's name, which no other may have. Default: the host name.")] = None
    credentials: Annotated[Secret | None, about("A NATS credentials file, or one that holds `USER:PASSWORD`.")] = None
    token: Annotated[Secret | None, about("The servers' token.")] = None
    ca: Annotated[str | None, about("The file of the authority that signed the servers' certificates.")] = None
    lease: Annotated[Period, about("A host that is silent this long loses its messages to another.")] = Period(60)

    def __post_init__(self) -> None:
        if not self.servers:
            raise ValueError('it has no servers. List them, as in servers = ["nats://127.0.0.1:4222"]')
        if self.credentials is not None and self.token is not None:
            raise ValueError("it has both credentials and token. Remove one")
        if self.lease < 1:
            raise ValueError('its lease is shorter than a second. Try lease = "1m"')

    @property
    def host_name(self) -> str:
        return str(self.host or re.sub(r"[^\w-]", "-", os.uname().nodename, flags=re.ASCII).lstrip("-_")[:64] or "host")


class GatewaySettings(Section, frozen=True):
    """The whole of `gateway.toml`."""

    http: Annotated[Http | None, about("Messages and metrics over HTTP.")] = None
    web: Annotated[Web, about("The web page.")] = Web()
    telegram: Annotated[Telegram | None, about("A Telegram bot.")] = None
    discord: Annotated[Discord | None, about("A Discord bot.")] = None
    slack: Annotated[Slack | None, about("A Slack app, in Socket Mode.")] = None
    webhooks: Annotated[dict[str, Webhook], about("The routes `webhook:NAME`.")] = {}
    apprise: Annotated[dict[str, Secret], about("The routes `apprise:NAME`, each an Apprise URL.")] = {}
    inbound: Annotated[dict[str, Inbound], about("The hooks at `POST /hooks/NAME`.")] = {}
    routes: Annotated[dict[str, tuple[Route, ...]], about("For each agent, more routes that it may write to.")] = {}
    pools: Annotated[dict[str, Pool], about("Names that stand for several agents.")] = {}
    nats: Annotated[Nats | None, about("Makes the pools of one name on all hosts one pool.")] = None
    voice: Annotated[Voice | None, about("Transcribes voice notes.")] = None
    delivery: Annotated[DeliverySettings, about("Retries and files.")] = DeliverySettings()

    def __post_init__(self) -> None:
        if self.http and self.http.token is None and not self.http.no_token and not (self.inbound or self.web.enabled):
            raise ValueError(
                "[http] has no token. Set one (`heartbeatctl gateway init` makes one), or on loopback no_token = true"
            )
        for name in self.pools:
            if why := self._objection_to_pool(name):
                raise ValueError(f"[pools.{name if is_name(name) else repr(name)}] {why}")

    def _objection_to_pool(self, name: str) -> str:
        members = self.pools[name].agents
        if not is_name(name):
            return "needs another name: 1 to 64 letters, digits, '_' or '-', starting with a letter or digit"
        if AgentPaths(name).settings.exists():
            return f"has the name of the agent {name}, and the two would share a state folder. Rename the pool"
        if inner := [each for each in members if each in self.pools]:
            return f"lists {inner[0]}, which is a pool. List agents only"
        if repeated := [each for each in members if members.count(each) > 1]:
            return f"lists {repeated[0]} twice. Remove one"
        if not members and not self.nats:
            return f'has no members. List them, as in agents = ["{name}-1", "{name}-2"]'
        return ""

    @property
    def listens(self) -> bool:
        return bool(self.http or self.inbound or self.web.enabled)

    @property
    def chat_sections(self) -> dict[str, Chat]:
        sections = {"discord": self.discord, "slack": self.slack, "telegram": self.telegram}
        return {channel: section for channel, section in sections.items() if section}

    @property
    def channels(self) -> list[str]:
        sections = {**self.chat_sections, "webhook": self.webhooks, "apprise": self.apprise}
        return [channel for channel, section in sections.items() if section]

    def agents(self) -> Iterator[tuple[str, str | None]]:
        """Each key that chooses an agent, with its choice."""
        if self.http and self.http.agent:
            yield "http.agent", self.http.agent
        for channel, section in self.chat_sections.items():
            if section.agent or not section.chats:
                yield f"{channel}.agent", section.agent
            yield from ((f"{channel}.chats", agent) for agent in section.chats.values())
        yield from ((f"inbound.{name}.agent", hook.agent) for name, hook in self.inbound.items())
        yield from (("routes", agent) for agent in self.routes)

    def objection_to(self, route: str) -> str:
        """Why nothing delivers to this route, or ""."""
        channel, address = Route(route).channel, Route(route).address
        if channel not in CHANNELS:
            return f"there is no channel {channel!r}; the channels are {', '.join(CHANNELS)}"
        if channel == "webhook":
            return "" if address in self.webhooks else f"gateway.toml has no [webhooks.{address}]"
        if channel == "apprise":
            return "" if address in self.apprise else f"gateway.toml has no {address} in [apprise]"
        if channel not in self.chat_sections:
            return f"gateway.toml has no [{channel}]"
        shape = {"discord": r"\d+", "slack": r"#?[\w-]+(/[\d.]+)?", "telegram": r"(-?\d+|@\w+)(/\d+)?"}[channel]
        return "" if re.fullmatch(shape, address, re.ASCII) else f"{address!r} is not the id of a {channel} chat"


def load_gateway_settings() -> GatewaySettings:
    if not (path := gateway_settings()).exists():
        raise SettingsError(f"cannot read the settings: there is no {path}. Run `heartbeatctl gateway init`")
    return load_layers(GatewaySettings, [path])
