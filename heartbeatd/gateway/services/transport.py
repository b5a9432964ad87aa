"""HTTP requests to services: limited in size, through the usual proxy, and with failures told apart."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec

from heartbeatd import __version__
from heartbeatd.base.text import decode, one_line
from heartbeatd.config.gateway_values import is_loopback
from heartbeatd.config.values import Size
from heartbeatd.gateway.files import Upload
from heartbeatd.gateway.secrets import redact
from heartbeatd.gateway.services.errors import Refused, TryAgain, seconds_in
from heartbeatd.gateway.services.shapes import parse_json

SLOW = aiohttp.ClientTimeout(total=300, sock_connect=10, sock_read=120)
_LARGEST_ANSWER = Size(16 * 1024 * 1024)


class Answer(NamedTuple):
    """An HTTP response, with its body read."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def json(self) -> Any:
        return parse_json(self.body, Any) or {}

    @property
    def is_web_page(self) -> bool:
        return self.body.lstrip()[:20].lower().startswith((b"<!doctype html", b"<html"))

    def failure(self, who: str, cause: object = "", after: object = 0) -> Refused | TryAgain:
        """For an answer that is no success. `cause` and `after` may be whatever its body held."""
        cause = cause if isinstance(cause, str) else ""
        if self.status == 413:
            cause = f"it is too large ({cause})" if cause else "it is too large"
        elif self.is_web_page and not cause:
            cause = "a web page, where its API should be. Check the address, and any proxy"
        text = f"{who} answered {self.status}: {one_line(redact(cause or decode(self.body[:4000])))}".rstrip(": ")
        if self.status in (408, 425, 429) or self.status >= 500 or self.status < 300:
            return TryAgain(text, seconds_in(after) or retry_after(self.headers))
        return Refused(text, self.status)


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),  # With a limit, routes that hang could hold up the others.
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": f"heartbeatd/{__version__}"},
        timeout=aiohttp.ClientTimeout(total=30, sock_connect=10),
        json_serialize=lambda value: msgspec.json.encode(value).decode(),
    )


async def request(
    session: aiohttp.ClientSession, method: str, url: str, limit: Size = _LARGEST_ANSWER, **options: Any
) -> Answer:
    """Redirects are not followed unless asked for. Past `limit` the body is cut, at one byte too many."""
    async with session.request(method, url, **{"allow_redirects": False, "proxy": proxy_for(url), **options}) as answer:
        body = bytearray()
        while len(body) <= limit and (block := await answer.content.read(limit + 1 - len(body))):
            body += block
        return Answer(answer.status, answer.headers, bytes(body))


async def fetch(session: aiohttp.ClientSession, url: str, limit: Size, **options: Any) -> Answer:
    answer = await request(session, "GET", url, limit, allow_redirects=True, timeout=SLOW, **options)
    if answer.status != 200:
        raise answer.failure("the file's server", "no file")
    if len(answer.body) > limit:
        raise Refused(f"it is larger than {limit}")
    return answer


def form_with(field: str, upload: Upload, **fields: object) -> aiohttp.FormData:
    form = aiohttp.FormData({name: str(value) for name, value in fields.items()}, quote_fields=False)
    form.add_field(field, upload.data, filename=upload.name)
    return form


def proxy_for(url: str) -> str | None:
    """From the usual variables. aiohttp's own switch for them would also send passwords from ~/.netrc."""
    parts = urlsplit(url)
    return _proxy(parts.scheme.replace("ws", "http"), parts.hostname or "")


@cache
def _proxy(scheme: str, host: str) -> str | None:
    return None if is_loopback(host) or proxy_bypass(host) else getproxies().get(scheme)


def retry_after(headers: Mapping[str, str]) -> float:
    return seconds_in(headers.get("Retry-After") or headers.get("retry-after"))
