"""Putting the real key into a request for the model, and keeping it out of the answer."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from heartbeatd.plugins.sandbox.proxy.rules import DOOR, PLACEHOLDERS, SHORTEST_SECRET, Refused, Rules, Url
from heartbeatd.plugins.sandbox.proxy.wire import Headers

_CARRY_A_KEY = (b"authorization", b"x-api-key")


def at_the_endpoint(rules: Rules, method: bytes, path: str) -> Url:
    """Where a request to the door goes."""
    if method == b"TRACE" or ".." in re.split(r"[/\\;]", unquote(unquote(path.partition("?")[0]))):
        raise Refused(DOOR, "that is not a request for the model")
    return rules.endpoint._replace(path=rules.endpoint.path.rstrip("/") + path)


def with_keys(rules: Rules, headers: Headers) -> Headers:
    def real(value: bytes) -> bytes:
        for name, key in rules.keys.items():
            if value.removeprefix(b"Bearer ") == PLACEHOLDERS[name].encode():
                return value.replace(PLACEHOLDERS[name].encode(), key.encode())
        return value

    headers = [(name, real(value) if name.lower() in _CARRY_A_KEY else value) for name, value in headers]
    if rules.endpoint.credentials and all(name.lower() != b"authorization" for name, _ in headers):
        headers.append((b"Authorization", rules.endpoint.credentials.encode()))
    # A key could not be found in a compressed answer.
    return [*(each for each in headers if each[0].lower() != b"accept-encoding"), (b"Accept-Encoding", b"identity")]


class Mask:
    """Some gateways quote the key in an error. It is starred out, which keeps the length."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self._keys = [key.encode() for key in keys if len(key) >= SHORTEST_SECRET]
        self.held = b""

    def whole(self, data: bytes) -> bytes:
        for key in self._keys:
            data = data.replace(key, b"*" * len(key))
        return data

    def piece(self, data: bytes) -> bytes:
        """Holds back only an end that could be the start of a key."""
        data = self.whole(self.held + data)
        starts = (size for key in self._keys for size in range(1, len(key)) if data.endswith(key[:size]))
        cut = len(data) - max(starts, default=0)
        self.held = data[cut:]
        return data[:cut]
