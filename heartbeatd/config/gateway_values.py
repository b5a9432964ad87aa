"""The kinds of value that only the gateway's settings have: ids, names and addresses."""

import re
from contextlib import suppress
from ipaddress import ip_address
from typing import Self
from urllib.parse import urlsplit

from heartbeatd.base.errors import UsageError
from heartbeatd.base.paths import AgentPaths, is_name


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


class Id(str):
    """A user's id, written as a number or as text."""

    @classmethod
    def parse(cls, value: object) -> Self:
        if type(value) not in (int, str) or not re.fullmatch(r"[A-Z0-9]+", text := str(value).strip()):
            raise ValueError(
                f"{value!r} is not a user id. Names and wildcards are not taken: write to the bot, and the "
                "gateway's log gives your id"
            )
        return cls(text)


class AgentName(str):
    """A name that an agent could have."""

    @classmethod
    def parse(cls, value: object) -> Self:
        try:
            return cls(AgentPaths(str(value).strip()).name)
        except UsageError as error:
            raise ValueError(str(error)) from None


class Address(str):
    """`host:port`. A port alone is on loopback."""

    host, port = "127.0.0.1", 3457

    @classmethod
    def parse(cls, value: object) -> Self:
        found = re.fullmatch(r"(?:(?:\[([\da-fA-F:.]+)\]|([\w.-]*)):)?(\d{1,5})", str(value).strip())
        if not found or int(found[3]) > 65535:
            raise ValueError(f'{value!r} is not an address. Write it as host:port, like "127.0.0.1:3457"')
        address = cls(found[0])
        address.host, address.port = found[1] or found[2] or cls.host, int(found[3])
        return address


class Url(str):
    """An http:// or https:// URL."""

    @classmethod
    def parse(cls, value: object) -> Self:
        with suppress(ValueError):
            parts = urlsplit(text := str(value).strip())
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return cls(text)
        raise ValueError("it is not a URL that starts with https:// or http://")  # Not quoted: it may be a secret.


class NatsUrl(str):
    """A nats:// or tls:// URL."""

    @classmethod
    def parse(cls, value: object) -> Self:
        with suppress(ValueError):
            parts = urlsplit(text := str(value).strip())
            if parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0:
                return cls(text)
        raise ValueError('it is not a URL like "nats://127.0.0.1:4222" or "tls://…"')  # It may hold a password.


class HostName(str):
    """A host's name among those that share pools. It becomes one word of a NATS subject."""

    @classmethod
    def parse(cls, value: object) -> Self:
        if not is_name(name := str(value).strip().replace(".", "-")):
            raise ValueError(f"{value!r} is not a host's name: 1 to 64 letters, digits, '_', '-' or '.'")
        return cls(name)
