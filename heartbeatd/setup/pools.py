"""Changing the pools in `gateway.toml`, which is the user's file: its comments, its mode and a link to it stay.

Invariant: a new text is written only if it parses to the old settings with just that change.
"""

import json
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import gateway_settings
from heartbeatd.base.text import decode
from heartbeatd.store import durable
from heartbeatd.store.files import read_regular

OPENING = "# The gateway runs these pools. `heartbeatctl gateway init` adds settings for chats and HTTP.\n"
_LIST = re.compile(r"(?m)^[ \t]*agents[ \t]*=[ \t]*\[(?P<items>(?:#[^\n]*\n|[^\]#])*)\]")


def read() -> str:
    return decode(read_regular(path)) if (path := gateway_settings()).exists() else OPENING


def write(text: str) -> None:
    if not durable.create(gateway_settings(), text.encode()) and text != read():
        durable.edit(gateway_settings(), text.encode())


def with_members(text: str, pool: str, members: Sequence[str]) -> str:
    """Those that it lists already keep their places."""
    wanted = tomllib.loads(text)
    table = wanted.setdefault("pools", {}).setdefault(pool, {})
    listed = table.get("agents", [])
    if listed == list(members):
        return text
    table["agents"], line = list(members), f"agents = {json.dumps(list(members))}"
    if not (header := _header_of(pool, text)):
        changed = f"{text.rstrip()}\n\n[pools.{pool}]\n{line}\n".lstrip("\n")
    elif not listed and not _LIST.search(text, header.end(), _end_of_table(text, header)):
        changed = f"{text[: header.end()].rstrip()}\n{line}\n{text[header.end() :]}"
    elif found := _LIST.search(text, header.end()):
        changed = text[: found.start("items")] + _items(found["items"], listed, members) + text[found.end("items") :]
    else:
        changed = text
    return _checked(changed, wanted, f"set {line} under [pools.{pool}]")


def without(text: str, pool: str) -> str:
    wanted = tomllib.loads(text)
    del wanted["pools"][pool]
    if header := _header_of(pool, text):
        found = _LIST.search(text, header.end(), _end_of_table(text, header))
        rest = text[found.end() :].partition("\n")[2] if found else text[header.end() :]
        text = text[: header.start()] + text[header.end() : found.start() if found else 0] + rest
    return _checked(text, wanted, f"take [pools.{pool}] out")


def _header_of(pool: str, text: str) -> re.Match[str] | None:
    return re.search(rf"""(?m)^[ \t]*\[ *pools *\. *["']?{re.escape(pool)}["']? *\].*\n?""", text)


def _end_of_table(text: str, header: re.Match[str]) -> int:
    following = re.compile(r"(?m)^[ \t]*\[").search(text, header.end())
    return following.start() if following else len(text)


def _items(items: str, listed: Sequence[str], members: Sequence[str]) -> str:
    """What stands between the brackets. A list of several lines may have comments in it."""
    if "\n" not in items:
        return json.dumps(list(members))[1:-1]
    for name in set(listed) - set(members):
        items = re.sub(rf"""(?m)^([^#\n]*?)["']{re.escape(name)}["'][ \t]*,?""", r"\1", items, count=1)
    if added := [name for name in members if name not in listed]:
        pieces = [each for each in re.finditer(r"#[^\n]*|[^\s#]+", items) if not each[0].startswith("#")]
        if pieces and not pieces[-1][0].endswith(","):
            items = f"{items[: pieces[-1].end()]},{items[pieces[-1].end() :]}"
        items = items.rstrip() + "\n" + "".join(f'  "{name}",\n' for name in added)
    return items


def _checked(text: str, wanted: dict[str, object], by_hand: str) -> str:
    with suppress(ValueError):
        if {"pools": {}} | tomllib.loads(text) == wanted:
            return text
    raise HeartbeatError(f"cannot edit {gateway_settings()}: its pools are written in another way. By hand, {by_hand}")
