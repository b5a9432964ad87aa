"""Which routes an agent's lines may reach: those configured for it, and the chats in which allowed people wrote to it.

Invariant: a chat is in `chats.json` before the message that came from it is in an inbox, so its reply is never refused.
"""

from collections.abc import Iterator
from typing import TypeVar

import msgspec

from heartbeatd.base.routes import Route
from heartbeatd.config.gateway import CHANNELS, GatewaySettings
from heartbeatd.config.pools import the_only_one
from heartbeatd.gateway.moves import Moves
from heartbeatd.gateway.paths import GatewayPaths, StateFile
from heartbeatd.store import records

T = TypeVar("T")
_CHATS_KEPT = 2000
_COMMANDS_KEPT = 200


class _Chats(records.Versioned):
    """What `chats.json` holds."""

    agents: dict[str, dict[str, str]] = {}  # For each agent its routes, oldest first, with the user who wrote there.
    commands: list[str] = []  # The last messages that we answered ourselves, since a service may repeat them.


class Access:
    """Decides where an agent may write, and remembers the chats that were opened to it."""

    def __init__(self, settings: GatewaySettings, paths: GatewayPaths) -> None:
        self._settings = settings
        self.moves = Moves(paths)
        consequence = "Replies to a chat are set aside until someone writes in it again"
        self._chats = StateFile(paths.chats, _Chats, consequence)

    def record(self, agent: str, route: Route, user: str) -> None:
        known = self._chats.value.agents.get(agent, {})
        if known.get(route) != user or route in list(known)[: -_CHATS_KEPT // 2]:
            kept = [each for each in known.items() if each[0] != route][1 - _CHATS_KEPT :]
            self._chats.update(agents=self._chats.value.agents | {agent: dict([*kept, (str(route), user)])})

    def is_recorded(self, agent: str, route: Route) -> bool:
        """Taking a user off the allowlist also closes the chats that they opened."""
        section = self._settings.chat_sections.get(route.channel)
        return section is not None and self._chats.value.agents.get(agent, {}).get(route) in section.allow

    def was_answered(self, id: str) -> bool:
        return id in self._chats.value.commands

    def note_answered(self, id: str) -> None:
        self._chats.update(commands=[*self._chats.value.commands, id][-_COMMANDS_KEPT:])

    def objection_to(self, agent: str, own: set[Route], route: Route) -> str:
        """Why a line may not go there, or "". `own` are the routes in the agent's settings. No agent is the gateway."""
        if why := self._settings.objection_to(route):
            return f"nothing delivers to it: {why}"
        if agent and not self._permits(agent, own, route):
            return f'{agent} may not write there. To allow it, add {agent} = ["{route}"] under [routes] in gateway.toml'
        return ""

    def resolve(self, agent: str, own: set[Route], channel_id: str) -> list[Route]:
        """The routes that a line with no `channel` may mean."""
        if ":" in channel_id and Route(channel_id).channel in CHANNELS:
            return [Route(channel_id)]
        return [route for channel in CHANNELS if self._permits(agent, own, route := Route.of(channel, channel_id))]

    def _permits(self, agent: str, own: set[Route], route: Route) -> bool:
        """A configured chat includes its threads."""
        configured = own.union(configured_for(self._settings, agent))

        def is_granted(name: Route) -> bool:
            return name in configured or name.partition("/")[0] in configured or self.is_recorded(agent, name)

        return is_granted(route) or any(map(is_granted, self.moves.names(route)))


def configured_for(settings: GatewaySettings, agent: str) -> Iterator[Route]:
    """The routes that gateway.toml gives an agent."""

    def is_chosen(choice: str | None) -> bool:
        return (choice or the_only_one()) == agent

    yield from settings.routes.get(agent, ())
    yield from (hook.reply_to for hook in settings.inbound.values() if hook.reply_to and is_chosen(hook.agent))
    for channel, section in settings.chat_sections.items():
        yield from (Route.of(channel, chat) for chat, owner in section.chats.items() if owner == agent)
        if channel != "discord" and is_chosen(section.agent):  # There a user's id is also their direct chat's.
            yield from (Route.of(channel, user) for user in section.allow if user not in section.chats)


def routes_in(settings: msgspec.Struct) -> Iterator[Route]:
    return values_in(settings, Route)


def values_in(value: object, kind: type[T]) -> Iterator[T]:
    """Every value of one kind, anywhere in some settings."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, msgspec.Struct):
        yield from values_in(msgspec.structs.astuple(value), kind)
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from values_in(item, kind)
