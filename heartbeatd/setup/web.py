"""Turning the web page on in `gateway.toml`, which is the user's file.

Invariant: a new text is written only if it parses to the old settings with just that change.
"""

import tomllib
from contextlib import suppress
from typing import Any

import tomlkit

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import gateway_settings
from heartbeatd.config.gateway import Http


def with_the_page(text: str) -> str:
    """An `[http]` that it adds has no token, so the rest of HTTP stays shut."""
    wanted = tomllib.loads(text)
    if "http" not in wanted:
        wanted["http"] = {"listen": str(Http().listen)}
        text = f'{text.rstrip()}\n\n[http]\nlisten = "{Http().listen}"\n'
    if "web" in wanted:
        document: Any = tomlkit.parse(text)
        document["web"]["enabled"] = True
        text = tomlkit.dumps(document)
    else:
        text = f"{text.rstrip()}\n\n[web]\nenabled = true\n"
    wanted.setdefault("web", {})["enabled"] = True
    with suppress(ValueError):
        if tomllib.loads(text) == wanted:
            return text
    raise HeartbeatError(
        f"cannot edit {gateway_settings()}: more would change. By hand, set enabled = true under [web]"
    )
