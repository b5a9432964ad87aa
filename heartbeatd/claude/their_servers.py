"""Waiting for the user's own MCP servers, so that a run's first request has their tools.

Claude Code's switches for this work in print mode alone, and no hook tells of a server. Its debug log does. That is an
internal format: if it says nothing that we know, the session goes on after a second.
"""

import asyncio
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from heartbeatd.base.text import decode
from heartbeatd.claude.launch import SERVER, Launch
from heartbeatd.store.files import open_unlinked

_LINE = re.compile(r'(?m)^\S+ \[\w+\] MCP server "(.+?)":? (.*)$')
_MOST_AT_ONCE = 8 * 1024 * 1024
_LOOK_EVERY = 0.02
_BEGINS_WITHIN = 1.0  # One that Claude Code has not begun to start by then is one that it does not use.
_LISTS_WITHIN = 5.0  # From its connection to the list of its tools.
_TAKES_EFFECT = 0.1  # From the line in the log.


class TheirServers:
    """Follows one session's start. Afterwards `missing` says of each server that it goes without what went wrong."""

    def __init__(self, launch: Launch, log: Path) -> None:
        self.is_waiting = False
        self.missing: dict[str, str] = {}
        self._launch = launch
        self._log = log
        self._offset = 0
        self._seen: set[str] = set()
        self._connecting: set[str] = set()
        self._listing: set[str] = set()
        self._began = self._changed = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def wait(self, then: Callable[[], None]) -> None:
        if self._launch.awaited_servers and not self._began:
            self.is_waiting = True
            self._began = self._changed = time.monotonic()
            self._look(then)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _look(self, then: Callable[[], None]) -> None:
        self._read()
        now, limit = time.monotonic(), self._launch.claude.mcp_wait
        if now - self._began < limit and not self._have_settled(now - self._changed):
            self._timer = asyncio.get_running_loop().call_later(_LOOK_EVERY, self._look, then)
            return
        self.missing |= dict.fromkeys(self._connecting, f"did not start within {limit}")
        self.is_waiting = False
        with suppress(OSError):  # The rest of the log would only fill the runtime folder.
            (nowhere := self._log.with_suffix(".null")).symlink_to(os.devnull)
            nowhere.replace(self._log)
        then()

    def _have_settled(self, quiet_for: float) -> bool:
        if self._connecting:
            return False
        if self._listing:
            return quiet_for >= _LISTS_WITHIN
        return quiet_for >= (_TAKES_EFFECT if self._seen >= self._launch.awaited_servers else _BEGINS_WITHIN)

    def _read(self) -> None:
        with suppress(OSError), open_unlinked(self._log) as file:
            file.seek(self._offset)
            lines, end, _ = file.read(_MOST_AT_ONCE).rpartition(b"\n")
            self._offset += len(lines + end)
            for name, text in _LINE.findall(decode(lines)):
                if name != SERVER:
                    self._take(name, text)

    def _take(self, name: str, text: str) -> None:
        if text.startswith("Starting connection") and name not in self._seen:
            self._connecting.add(name)
        elif text.startswith("Successfully connected"):
            self._connecting.discard(name)
            self.missing.pop(name, None)
            if self._launch.claude.mode == "interactive":  # In print mode, Claude Code waits for the list itself.
                self._listing.add(name)
        elif text.startswith("Channel notifications"):  # It looks into these once it has the tools.
            self._listing.discard(name)
        elif re.match(r"(\w+ )?Connection failed|Authentication required", text):
            self._connecting.discard(name)
            self.missing[name] = "could not be started or reached"  # The log's own words can hold a secret.
        else:
            return
        self._seen.add(name)
        self._changed = time.monotonic()
