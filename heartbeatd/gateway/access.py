"""Which routes an agent's lines may reach: those configured for it, and the chats in which allowed people wrote to it.

Invariant: a chat is in `chats.json` before the message that came from it is in an inbox, so its reply is never refused.
"""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from heartbeatd.base.paths import AgentPaths, agent_names, default_files
from heartbeatd.base.routes import Route
from heartbeatd.base.text import decode
from heartbeatd.config.agent import Settings
from heartbeatd.config.gateway import CHANNELS, GatewaySettings
from heartbeatd.gateway.moves import Moves
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.store import records

T = TypeVar("T")
_CHATS_KEPT = 2000
_COMMANDS_KEPT = 200


class _Chats(records.Versioned):
    agents: dict[str, dict[str, str]] = {}  # For each agent its routes, oldest first, with the user who wrote there.
    commands: list[str] = []  # The last messages that we answered ourselves, since a service may repeat them.


class Access:
    def __init__(self, settings: GatewaySettings, paths: GatewayPaths) -> None:
        self._settings = settings
        self._path = paths.chats
        self.moves = Moves(paths)
        consequence = "Replies to a chat are set aside until someone writes in it again"
        self._chats = paths.load(self._path, _Chats, consequence) or _Chats()

    def record(self, agent: str, route: str, user: str) -> None:
        known = self._chats.agents.get(agent, {})
        if known.get(route) != user or route in list(known)[: -_CHATS_KEPT // 2]:
            kept = [each for each in known.items() if each[0] != route][1 - _CHATS_KEPT :]
            self._save(agents=self._chats.agents | {agent: dict([*kept, (route, user)])})

    def is_recorded(self, agent: str, route: str) -> bool:
        """Taking a user off the allowlist also closes the chats that they opened."""
        section = self._settings.chat_sections.get(route.partition(":")[0])
        return section is not None and self._chats.agents.get(agent, {}).get(route) in section.allow

    def was_answered(self, id: str) -> bool:
        return id in self._chats.commands

    def note_answered(self, id: str) -> None:
        self._save(commands=[*self._chats.commands, id][-_COMMANDS_KEPT:])

    def permits(self, agent: str, own: set[str], route: str) -> bool:
        """`own` are the routes in the agent's settings. A configured chat includes its threads."""
        configured = own.union(configured_for(self._settings, agent))

        def is_granted(name: str) -> bool:
            return name in configured or name.partition("/")[0] in configured or self.is_recorded(agent, name)

        return is_granted(route) or any(map(is_granted, self.moves.names(route)))

    def resolve(self, agent: str, own: set[str], channel_id: str) -> list[str]:
        """The routes that a line with no `channel` may mean."""
        if channel_id.partition(":")[0] in CHANNELS and ":" in channel_id:
            return [channel_id]
        return [route for channel in CHANNELS if self.permits(agent, own, route := f"{channel}:{channel_id}")]

    def _save(self, **changes: Any) -> None:
        records.save(self._path, changed := msgspec.structs.replace(self._chats, **changes))
        self._chats = changed


def configured_for(settings: GatewaySettings, agent: str) -> Iterator[str]:
    """The routes that gateway.toml gives an agent."""

    def is_chosen(choice: str | None) -> bool:
        return choice == agent if choice else agent_names() == [agent]

    yield from settings.routes.get(agent, ())
    yield from (hook.reply_to for hook in settings.inbound.values() if hook.reply_to and is_chosen(hook.agent))
    for channel, section in settings.chat_sections.items():
        yield from (f"{channel}:{chat}" for chat, owner in section.chats.items() if owner == agent)
        if channel != "discord" and is_chosen(section.agent):  # There a user's id is also their direct chat's.
            yield from (f"{channel}:{user}" for user in section.allow if user not in section.chats)


def routes_in(settings: msgspec.Struct) -> Iterator[str]:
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


def salvaged_settings(paths: AgentPaths) -> Settings:
    """From settings that do not load, the lines that say where the agent's files are and whom to tell."""
    found: dict[str, Any] = {}
    for path in (*default_files(), paths.settings):
        with suppress(OSError):
            top = re.split(r"(?m)^\s*\[", decode(path.read_bytes()))[0]
            for line in re.findall(r"(?m)^\s*(?:workspace|io_dir|notify)\s*=.*", top):
                with suppress(ValueError):
                    [(key, value)] = tomllib.loads(line.strip()).items()
                    found[key] = Route.parse(value) if key == "notify" else str(value)
    return Settings(**found)
