"""Telling systemd how the daemon is doing."""

import asyncio
import os
from collections.abc import Callable

import sdnotify


class Notifier:
    """Each fact goes in a datagram of its own, so that one which cannot be sent takes no other with it."""

    def __init__(self) -> None:
        self._status = ""

    def ready(self) -> None:
        self._send("READY=1")

    def stopping(self, within: float) -> None:
        self._send("STOPPING=1")
        self._send(f"EXTEND_TIMEOUT_USEC={int(within * 1e6)}")

    def status(self, text: str) -> None:
        if text != self._status:
            self._status = text
            self._send(f"STATUS={' '.join(text.split())}")

    async def feed_watchdog(self, is_healthy: Callable[[], bool]) -> None:
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        if microseconds.isdecimal() and os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid()):
            while True:
                if is_healthy():
                    self._send("WATCHDOG=1")
                await asyncio.sleep(int(microseconds) / 3e6)

    def _send(self, fact: str) -> None:
        if "NOTIFY_SOCKET" not in os.environ:
            return
        # A new one each time: sdnotify never reconnects, as it must after the manager re-executes.
        notifier = sdnotify.SystemdNotifier()
        if notifier.socket:
            with notifier.socket:
                notifier.socket.settimeout(1)
                notifier.notify(fact.encode(errors="replace").decode("latin-1"))  # It encodes as Latin-1.
