"""Starts the agent's embedder when it is wanted, and sees it off."""

import asyncio
import logging
import subprocess
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from heartbeatd.base.errors import describe
from heartbeatd.plugins.memory.worker import Worker
from heartbeatd.supervisor.services import Services

if TYPE_CHECKING:
    from heartbeatd.plugins.memory.embedder import Embedder

log = logging.getLogger(__name__)

_RETRY_AFTER = 300


class Embedding:
    """The embedder is spoken to only in the worker's thread."""

    def __init__(self, services: Services, worker: Worker) -> None:
        self._services = services
        self._worker = worker
        self.running: Embedder | None = None
        self._watchers: set[asyncio.Task[None]] = set()
        self._retry_at: dict[str, float] = {}  # By model.
        self._logged = ""

    def start(self) -> "Embedder | None":
        """The one that runs, or a new one that is still cold. None without a model, and for a while after a failure."""
        model = self._services.settings.persona.embedding
        if self.running and self.running.model != model:
            self._worker.start(self.running.close)
            self.running = None
        if model and not self.running and time.monotonic() >= self._retry_at.get(model, 0):
            from heartbeatd.plugins.memory.embedder import Embedder

            self.running = Embedder(self._services.paths, self._services.settings, in_background=True)
            self._watchers.add(watcher := asyncio.create_task(self._watch(self.running)))
            watcher.add_done_callback(self._watchers.discard)
        return self.running

    async def close(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.gather(*self._watchers, return_exceptions=True)

    async def _watch(self, embedder: "Embedder") -> None:
        try:
            has_failed = bool(embedder.trouble) or await self._run(embedder) != 0
        except OSError as error:
            has_failed, embedder.trouble = True, describe(error)
        if self.running is embedder:
            self.running = None
        if has_failed:
            self._retry_at[embedder.model] = time.monotonic() + _RETRY_AFTER
        complaint = await self._worker.do(lambda: _last_words(embedder))
        if has_failed and complaint != self._logged:
            log.warning("For now, %s. See `heartbeatctl doctor %s`", complaint, self._services.paths.name)
        self._logged = complaint if has_failed else ""

    async def _run(self, embedder: "Embedder") -> int:
        children, quiet = self._services.children, subprocess.DEVNULL
        with embedder.stdin as stdin:
            child = children.start(
                embedder.command, embedder.environment, Path("/"), stdin=stdin, stdout=quiet, stderr=quiet
            )
        try:
            return await asyncio.shield(child.exited)
        finally:
            await children.end(child)


def _last_words(embedder: "Embedder") -> str:
    with closing(embedder):
        embedder.catch_up(1)
        return embedder.complaint
