"""What can still be made of an agent's settings when they do not load."""

import re
import tomllib
from contextlib import suppress
from typing import Any

from heartbeatd.base.paths import AgentPaths, default_files
from heartbeatd.base.routes import Route
from heartbeatd.base.text import decode
from heartbeatd.config.agent import Settings
from heartbeatd.config.sandbox import Sandbox
from heartbeatd.store.files import read_regular


def salvaged_settings(paths: AgentPaths) -> Settings:
    """The lines that say where the agent's files are, whom to tell, and whether it is confined."""
    found: dict[str, Any] = {}
    sandbox: dict[str, Any] = {}
    for path in (*default_files(), paths.settings):
        with suppress(OSError):
            text = decode(read_regular(path))
            sandbox |= _sandbox_in(text)
            top = re.split(r"(?m)^\s*\[", text)[0]
            for line in re.findall(r"(?m)^\s*(?:workspace|io_dir|notify)\s*=.*", top):
                with suppress(ValueError):
                    [(key, value)] = tomllib.loads(line.strip()).items()
                    found[key] = Route.parse(value) if key == "notify" else str(value)
    write = tuple(map(str, sandbox["write"])) if isinstance(sandbox.get("write"), list) else ()
    return Settings(**found, sandbox=Sandbox(bool(sandbox.get("enabled")), write=write))


def _sandbox_in(text: str) -> dict[str, Any]:
    """A section that cannot be read counts as switched on."""
    own = re.findall(r"(?ms)^[ \t]*(?:\[sandbox\].*?(?=^\s*\[|\Z)|sandbox\s*[.=][^\n]*)", text)
    for part in (text, "\n".join(own)):
        with suppress(ValueError):
            if isinstance(table := tomllib.loads(part).get("sandbox", {}), dict):
                return table
    return {"enabled": True}
