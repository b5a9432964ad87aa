"""An agent's sandbox for a process other than its daemon, with a proxy of its own."""

import os
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import Settings
from heartbeatd.plugins.sandbox.enclosure import Enclosure
from heartbeatd.plugins.sandbox.guard.visits import guard_of_a_visit
from heartbeatd.plugins.sandbox.network import Refusal
from heartbeatd.system.processes import Children


@asynccontextmanager
async def visit(
    paths: AgentPaths,
    settings: Settings,
    on_refusal: Callable[[Refusal], None] = lambda _: None,
    on_finding: Callable[[str], object] = lambda _: None,
) -> AsyncIterator[tuple[Enclosure, Children]]:
    children = Children(os.urandom(6).hex())  # With the agent's key, a daemon that starts would end them.
    with tempfile.TemporaryDirectory(prefix="heartbeat-") as folder:
        async with guard_of_a_visit(paths, on_finding) as guard:
            enclosure = Enclosure(paths, lambda: settings, children, on_refusal, guard, Path(folder))
            try:
                yield enclosure, children
            finally:
                await enclosure.close()
