"""A guard for a process other than the daemon. It has a folder of its own, locked for as long as it lives."""

import os
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from heartbeatd.base.paths import AgentPaths
from heartbeatd.plugins.sandbox.guard.watch import Guard
from heartbeatd.store import durable
from heartbeatd.store.locks import locked

FILE = "guard.json"


@asynccontextmanager
async def guard_of_a_visit(paths: AgentPaths, tell: Callable[[str], object]) -> AsyncIterator[Guard]:
    durable.make_folder(folder := paths.guard / os.urandom(6).hex())
    with locked(folder, 10):
        guard = Guard(paths, folder / FILE, tell)
        guard.learn_from(paths.guard / FILE)
        try:
            yield guard
        finally:
            await guard.inspect()
            shutil.rmtree(folder)


async def inspect_what_is_left(paths: AgentPaths, tell: Callable[[str], object]) -> None:
    """For an agent whose daemon has stopped, perhaps by a crash."""
    await inspect_after_killed_visits(paths, tell)
    await Guard(paths, paths.guard / FILE, tell).inspect()


async def inspect_after_killed_visits(paths: AgentPaths, tell: Callable[[str], object]) -> None:
    for file in paths.guard.glob(f"*/{FILE}"):
        with locked(file.parent, 0) as is_held:
            if is_held:
                await Guard(paths, file, tell).inspect()
                shutil.rmtree(file.parent, ignore_errors=True)
