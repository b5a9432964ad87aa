"""Sign-in links and signed-in browsers. It is quick to import, since `heartbeatctl web` makes the links.

Invariant: each key is an empty file that is named by the key's hash, so reading the folder signs nobody in. Its age is
the file's. A link is spent by deleting its file, which only one of two callers can do.
"""

import hashlib
import secrets
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from heartbeatd.base.text import DAY
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.store import durable

LINK_LASTS = 15 * 60
BROWSER_LASTS = 90 * DAY


class Keys:
    """Makes, checks and revokes keys."""

    def __init__(self) -> None:
        self._folder = GatewayPaths().web
        self._links = self._folder / "links"
        self.browsers = self._folder / "browsers"

    @cached_property
    def cookie(self) -> str:
        """Its name is this gateway's own, because a browser shares cookies between all ports of localhost."""
        durable.create(path := self._folder / "cookie-name", secrets.token_hex(4).encode())
        return f"heartbeat-{_hash(path.read_text(errors='replace'))[:8]}"

    def new_link(self, page: str) -> str:
        """`page` is the address of the overview."""
        return f"{page}sign-in?key={_add(self._links, LINK_LASTS, 'tls-' if page.startswith('https:') else '')}"

    def sign_in(self, link_key: str) -> str | None:
        """The browser's key, if the link was good."""
        if not _holds(self._links, link_key, LINK_LASTS):
            return None
        try:
            (self._links / _hash(link_key)).unlink()
        except FileNotFoundError:
            return None
        durable.sync_folder(self._links)
        return _add(self.browsers, BROWSER_LASTS)

    def is_signed_in(self, key: str) -> bool:
        return _holds(self.browsers, key, BROWSER_LASTS)

    def sign_out(self, key: str) -> None:
        durable.remove(self.browsers / _hash(key))

    def count(self) -> int:
        return sum(_is_fresh(path, BROWSER_LASTS) for path in self.browsers.glob("*"))

    def revoke_all(self) -> int:
        """Unused links go too. Returns how many browsers were signed in."""
        number = self.count()
        for path in (*self._links.glob("*"), *self.browsers.glob("*")):
            durable.remove(path)
        return number


def is_for_tls(link_key: str) -> bool:
    """A proxy need not tell us that the browser used TLS, so the link does."""
    return link_key.startswith("tls-")


def form_token(key: str) -> str:
    """What this browser's forms carry, and another site cannot know."""
    return _hash(f"form:{key}")[:32]


def _add(folder: Path, lasts: float, prefix: str = "") -> str:
    for path in folder.glob("*"):
        if not _is_fresh(path, lasts):
            durable.remove(path)
    key = prefix + secrets.token_hex(24)
    durable.create(folder / _hash(key), b"")
    return key


def _holds(folder: Path, key: str, lasts: float) -> bool:
    return _is_fresh(folder / _hash(key), lasts)


def _is_fresh(path: Path, lasts: float) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime < lasts
    return False


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
