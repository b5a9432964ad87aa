"""Pools as every program but the gateway sees them: their names, their members and their settings.

Only the `pools` table of `gateway.toml` is read, and leniently, so a mistake elsewhere in it stops no `send`.
"""

import re
import tomllib
from contextlib import suppress
from typing import TYPE_CHECKING

from heartbeatd.base.errors import SettingsError
from heartbeatd.base.paths import AgentPaths, agent_names, default_files, gateway_settings, is_name
from heartbeatd.base.text import decode
from heartbeatd.store.files import read_regular

if TYPE_CHECKING:
    from heartbeatd.config.agent import Settings


def pools() -> dict[str, tuple[str, ...]]:
    """Each pool with its members on this host. A name that an agent has is the agent's."""
    return {
        name: tuple(filter(is_name, _listed_in(table)))
        for name, table in sorted(_tables().items())
        if is_name(name) and not AgentPaths(name).settings.exists()
    }


def pool_names() -> list[str]:
    return list(pools())


def pools_of(agent: str) -> list[str]:
    return [name for name, members in pools().items() if agent in members]


def names_a_pool(name: str) -> bool:
    """Even if an agent has that name too."""
    return name in _tables()


def the_only_one() -> str | None:
    """Who is meant where no agent is named: the only agent, or the only pool if every agent is its member."""
    agents, found = agent_names(), pools()
    if len(found) == 1 and set(agents) <= set(*found.values()):
        return next(iter(found))
    return agents[0] if len(agents) == 1 else None


def pool_settings(name: str) -> "Settings":
    """The shared defaults, with what the members say of time, limits, models and whom to tell.

    Where they differ, the first one counts. A message may ask for any model that one of them allows.
    """
    from msgspec.structs import replace

    from heartbeatd.config.agent import Claude, Settings, load_settings
    from heartbeatd.config.files import load_layers

    found = []
    for member in map(AgentPaths, pools().get(name, ())):
        with suppress(SettingsError):  # Its daemon says what is wrong.
            if member.settings.exists():
                found.append(load_settings(member))
    found = found or [load_layers(Settings, default_files())]
    first = found[0]
    models = dict.fromkeys(model for each in found for model in (each.claude.model, *each.claude.models))
    return Settings(
        notify=next((each.notify for each in found if each.notify), None),
        timezone=first.timezone,
        claude=Claude(model=first.claude.model, models=tuple(models)[1:], approvals=first.claude.approvals),
        limits=replace(first.limits, runs_per_day=0, tokens_per_day=0),  # Each member keeps its own budget.
        threads=first.threads,
        retention=first.retention,
    )


def _tables() -> dict[str, object]:
    try:
        text = decode(read_regular(gateway_settings()))
    except OSError:
        return {}
    if "pools" not in text:
        return {}
    with suppress(ValueError):
        return _pools_in(text)
    found: dict[str, object] = {}
    for part in re.findall(r"(?ms)^[ \t]*\[pools\..*?(?=^\s*\[|\Z)", text):
        for attempt in (part.partition("\n")[0], part):  # Its name at least.
            with suppress(ValueError):
                found |= _pools_in(attempt)
    return found


def _pools_in(text: str) -> dict[str, object]:
    table = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n")).get("pools")
    return table if isinstance(table, dict) else {}


def _listed_in(table: object) -> list[str]:
    agents = table.get("agents") if isinstance(table, dict) else None
    return list(dict.fromkeys(str(each).strip() for each in agents)) if isinstance(agents, list) else []
