"""The dead man's switch. Requests are made by a short-lived process, which keeps TLS and slow servers out of ours."""

import logging
import sys
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import decode, one_line
from heartbeatd.claude.environment import inherited
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor.services import Services

log = logging.getLogger(__name__)

_TIMEOUT = 10
_TRIES = 3
_BETWEEN_TRIES = 15  # Healthchecks takes five pings a minute.
# The URL is a secret, so it goes in on stdin, and no error repeats it.
_REQUEST = """\
import sys, urllib.request
try:
    urllib.request.urlopen(urllib.request.Request(sys.stdin.read(), headers={"User-Agent": "heartbeatd"}))
except OSError as error:
    sys.exit(str(error))
except Exception:
    sys.exit("ping_url is not a usable URL, or the answer was not HTTP")
"""


def address(url: str, trouble: str) -> str:
    """Uptime Kuma takes a status in the query. Healthchecks takes /fail on the path."""
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    if "/api/push/" in parts.path or "status" in query:
        query |= {"status": "down" if trouble else "up", "msg": trouble or "OK"}
        return parts._replace(query=urlencode(query)).geturl()
    return parts._replace(path=f"{parts.path.rstrip('/')}/fail").geturl() if trouble else url


class Pinger:
    """A newer ping replaces one that is still waiting or being retried."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._bell = Bell()
        self._trouble = ""
        self._tries_left = 0

    def send(self, trouble: str) -> None:
        self._trouble, self._tries_left = trouble, _TRIES
        self._bell.ring()

    async def run(self) -> None:
        retry = False
        while True:
            await self._bell.wait(_BETWEEN_TRIES if retry else None)
            self._tries_left -= 1
            if error := await self._request():
                log.warning("Cannot ping: %s", error)
            retry = bool(error and self._tries_left)

    async def _request(self) -> str:
        settings = self._services.settings
        if not settings.heartbeat.ping_url:
            return ""
        try:
            url = address(settings.heartbeat.ping_url.reveal(self._services.paths.environment), self._trouble)
            argv, env = [sys.executable, "-ISc", _REQUEST], inherited(settings.claude)
            done = await self._services.children.run(argv, env, Path("/"), _TIMEOUT, url.encode())
        except (HeartbeatError, OSError) as error:
            return str(error)
        except ValueError:
            return "ping_url is not a usable URL"
        return f"no answer within {_TIMEOUT} s" if done.status is None else one_line(decode(done.errors))
