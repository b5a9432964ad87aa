"""Hosts and ports in one spelling, and the entries of `[sandbox] hosts`. The proxy loads this, so it imports little."""

import re
import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple, Self

_AUTHORITY = re.compile(r"(?:\[(?P<bracketed>[^\]]*:[^\]]*)\]|(?P<plain>[^:\[\]]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_LONGEST_NAME = 253
_EXAMPLES = '"git.example.com", "*.example.org", "127.0.0.1:8080" or "[::1]:8080"'


class Target(NamedTuple):
    """Where a connection is to go."""

    host: str
    port: int

    @classmethod
    def parse(cls, authority: str, default_port: int = 0) -> Self:
        """Raises ValueError."""
        host, port = _split(authority)
        if not (port or default_port):
            raise ValueError("the port is missing")
        return cls(_spell(host), port or default_port)

    def authority(self, default_port: int = 0) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == default_port else f"{host}:{self.port}"

    def __str__(self) -> str:
        return self.authority()


class Pattern(NamedTuple):
    """One entry. Without a port it allows every port; `*.` stands for the names below one, at any depth."""

    host: str
    port: int
    is_wild: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError, which says what to write."""
        try:
            return cls._parse(text)
        except ValueError as error:
            advice = f"such as {_EXAMPLES}"
            with suppress(ValueError):
                bare = re.sub(r"^\.", "*.", re.sub(r"^(\w[\w+]*://)?([^/]*@)?|(:\*)?(/.*)?$", "", text.strip()))
                if not re.search(r"[0-9a-f:]/[0-9]+$", text):  # One address would not stand for a range.
                    cls._parse(bare)
                    advice = f'here "{bare}"'
            shown = re.sub(r"[^/]*@", "", text)  # A pasted URL may hold a password.
            raise ValueError(f"{shown!r} is not a host ({error}): write a name or an address, {advice}") from None

    @classmethod
    def _parse(cls, text: str) -> Self:
        if "/" in text:
            raise ValueError("a URL, a path or a range cannot be listed")
        host, port = _split(text.removeprefix("*."))
        if "*" in host:
            raise ValueError("a * can only stand for the start of a name")
        pattern = cls(_spell(host), port, text.startswith("*."))
        if address_in(pattern.host) and (pattern.is_wild or not address_in(host)):
            raise ValueError("an address must be written in full")
        return pattern

    def allows(self, target: Target) -> bool:
        is_named = target.host.endswith(f".{self.host}") if self.is_wild else target.host == self.host
        return is_named and self.port in (0, target.port)


def address_in(host: str) -> IPv4Address | IPv6Address | None:
    """None for a name."""
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _split(authority: str) -> tuple[str, int]:
    """The port is 0 if there is none."""
    if address_in(authority):
        return authority, 0
    if not (parts := _AUTHORITY.fullmatch(authority)):
        raise ValueError("it is neither HOST nor HOST:PORT")
    if parts["port"] and not 0 < int(parts["port"]) < 1 << 16:
        raise ValueError("a port is from 1 to 65535")
    return parts["bracketed"] or parts["plain"], int(parts["port"] or 0)


def _spell(host: str) -> str:
    if "%" not in host and (address := address_in(host)):
        return str(address)
    with suppress(UnicodeError):
        host = host if host.isascii() else _in_ascii(host)
    name = host.lower().removesuffix(".")
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise ValueError("no host can have that name")
    if not _NUMBER.fullmatch(name.rpartition(".")[2]):
        return name
    try:
        return socket.inet_ntoa(socket.inet_aton(name))  # A resolver takes 127.1 and 0x7f000001 for addresses too.
    except OSError:
        raise ValueError("no host can have that address") from None


def _in_ascii(name: str) -> str:
    """Python's codec follows the old standard, which makes another name of one with a sharp s or a final sigma."""
    return ".".join(
        f"xn--{label.encode('punycode').decode()}" if {"ß", "ς"} & set(label) else label.encode("idna").decode()
        for label in name.lower().split(".")
    )
