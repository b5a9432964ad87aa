"""Changing the pools in `gateway.toml`, which is the user's file: its comments, its mode and a link to it stay.

Invariant: a new text is written only if it parses to the old settings with just that change.
"""

import json
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import gateway_settings
from heartbeatd.base.text import decode
from heartbeatd.store import durable
from heartbeatd.store.files import read_regular

OPENING = "# The gateway runs these pools. `heartbeatctl gateway init` adds settings for chats and HTTP.\n"


def read() -> str:
    return decode(read_regular(path)) if (path := gateway_settings()).exists() else OPENING


def write(text: str) -> None:
    if not durable.create(gateway_settings(), text.encode()) and text != read():
        durable.edit(gateway_settings(), text.encode())


def with_members(text: str, pool: str, members: Sequence[str]) -> str:
    """Those that it lists already keep their places."""
    import tomlkit

    document: Any = tomlkit.parse(text)
    if "pools" not in document:
        return f"{text.rstrip()}\n\n[pools.{pool}]\nagents = {json.dumps(list(members))}\n".lstrip("\n")
    if "agents" not in document["pools"].setdefault(pool, {"agents": []}):
        document["pools"][pool]["agents"] = []
    listed = document["pools"][pool]["agents"]
    for name in [each for each in listed if each not in members]:
        listed.remove(name)
    listed.extend([name for name in members if name not in listed])
    wanted = tomllib.loads(text)
    wanted["pools"].setdefault(pool, {})["agents"] = list(members)
    return _checked(tomlkit.dumps(document), wanted, f"list the agents {', '.join(members)} under [pools.{pool}]")


def without(text: str, pool: str) -> str:
    """The comments that follow its table stay, since they are likely to be about something else."""
    import tomlkit

    document: Any = tomlkit.parse(text)
    wanted = tomllib.loads(text)
    del wanted["pools"][pool]
    table = document["pools"][pool]
    comments = "".join(re.findall(r"(?m)^#.*\n", table.as_string())) if hasattr(table, "as_string") else ""
    del document["pools"][pool]
    changed = tomlkit.dumps(document)
    return _checked(f"{changed.rstrip()}\n\n{comments}" if comments else changed, wanted, f"take [pools.{pool}] out")


def _checked(text: str, wanted: dict[str, object], by_hand: str) -> str:
    with suppress(ValueError):
        if {"pools": {}} | tomllib.loads(text) == wanted:
            return text
    raise HeartbeatError(f"cannot edit {gateway_settings()}: more than its pools would change. By hand, {by_hand}")
