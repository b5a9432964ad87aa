"""Chats that got a new id, as a Telegram group does when it becomes a supergroup. Both ids mean one chat."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths, agent_names, default_files
from heartbeatd.base.routes import Route
from heartbeatd.base.text import decode
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.store import records

log = logging.getLogger(__name__)


class _Moved(records.Versioned):
    """What `moves.json` holds."""

    routes: dict[str, str] = {}  # The new one for each old one.


class Moves:
    """Always read from the file, since a command that sends by itself may learn of a move too."""

    def __init__(self, paths: GatewayPaths) -> None:
        self._paths = paths

    def record(self, old: Route, new: Route) -> None:
        if (known := self._known()).get(old) != new:
            records.save(self._paths.moves, _Moved(routes=known | {str(old): str(new)}))
            log.warning("The chat %s has become %s. Both work; change the old id to the new in your settings", old, new)

    def names(self, route: Route) -> list[Route]:
        """Every route of the same chat or topic, from today's to the first."""
        chat, slash, topic = route.partition("/")
        known = self._known()
        current = known.get(chat, chat)
        former = [old for old, new in known.items() if new == current]
        return [Route(name + slash + topic) for name in (current, *former)]

    def _known(self) -> dict[str, str]:
        moved = self._paths.load(self._paths.moves, _Moved, "A chat with a new id must be named by that id")
        return moved.routes if moved else {}


def advice(paths: GatewayPaths) -> Iterator[str]:
    """For each file of settings that still has a chat's old id, what to change. It changes nothing."""
    moved = None
    with suppress(HeartbeatError, OSError):
        moved = records.load(paths.moves, _Moved)
    if not moved:
        return
    for path in (paths.settings, *default_files(), *(AgentPaths(name).settings for name in agent_names())):
        with suppress(OSError):
            ids = set(re.findall(r"-\d+", re.sub(r"(?m)(^|\s)#.*", "", decode(path.read_bytes()))))
            for old, new in moved.routes.items():
                if (id := Route(old).address) in ids:
                    yield f"the chat {old} has become {new}\n  Change {id} to {Route(new).address} in {path}"
