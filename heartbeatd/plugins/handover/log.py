"""Writes checkpoints to the day's log, off the daemon's loop."""

import logging
import time
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from heartbeatd.base.errors import describe
from heartbeatd.plugins.memory import files
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.worker import Worker
from heartbeatd.supervisor.services import Services

log = logging.getLogger(__name__)


class CheckpointLog:
    """The persona's daily log, or for an agent without one, a log in the state folder."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._worker = Worker(services.children)

    def now(self) -> datetime:
        return self._services.settings.local(time.time())

    async def append(self, text: str) -> str:
        return await self._worker.do(partial(self._append, text))

    def _append(self, text: str) -> str:
        """To the workspace's log, or failing that to the one in the state folder. Returns its path, or ""."""
        paths = self._services.paths
        workspace, own, now = Folder.of(paths, self._services.settings), Folder(paths.state), self.now()
        for folder in (workspace, own) if workspace.is_on(self._services.settings.persona) else (own,):
            try:
                files.append(path := folder.log_for(now.date()), folder.fence, text)
            except OSError as error:
                log.warning("Cannot append to today's log: %s", describe(error))
                continue
            if folder is workspace:
                return str(path.relative_to(folder.root))
            self._drop_old_logs(own, now)
            return str(path)
        return ""

    def _drop_old_logs(self, own: Folder, now: datetime) -> None:
        """Those in the state folder are copies from transcripts, and last as long as history does."""
        first = (now - timedelta(seconds=self._services.settings.retention.history)).date()
        with suppress(OSError):
            for old in own.logs:
                if old.day < first:
                    (own.logs_folder / old.name).unlink()
