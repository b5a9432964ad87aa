"""What the proxy allows, and by which way it goes there."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_network
from typing import NamedTuple, Self
from urllib.parse import unquote_to_bytes

from heartbeatd.config.hosts import Pattern, Target, address_in

DOOR = Target("127.0.0.1", 61080)  # Where the proxy is, seen from inside. The kernel gives out lower ports only.
PLACEHOLDERS = {
    "ANTHROPIC_API_KEY": "sk-ant-api03-placeholder-the-key-is-outside-the-sandbox",
    "ANTHROPIC_AUTH_TOKEN": "placeholder-the-token-is-outside-the-sandbox",
    "CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-placeholder-the-login-is-outside-the-sandbox",
}
TRUST_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")
LONGEST_PACKET = 200_000  # Between the daemon and the proxy.
READY = b"ready"  # The proxy's first packet.
SHORTEST_SECRET = 8  # Local servers are given words like "none" for a key, which other text may well contain.
PORTS = {"http": 80, "https": 443}
LOOPBACK = ("127.0.0.1", "::1")
ANTHROPIC = Target("api.anthropic.com", 443)
_FOR_A_LOGIN = (ANTHROPIC, Target("claude.ai", 443), Target("platform.claude.com", 443))
PROVIDERS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
_TRANSLATED_TO_IPV4 = ip_network("64:ff9b::/96")
_UPSTREAM = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
UPSTREAM_VARIABLES = (*_UPSTREAM, *map(str.upper, _UPSTREAM))
READ_VARIABLES = ("ANTHROPIC_BASE_URL", *PLACEHOLDERS, *PROVIDERS, *UPSTREAM_VARIABLES, *TRUST_VARIABLES)


class Refused(Exception):
    """`why` is a clause. `line` is the entry of `[sandbox] hosts` that would help, if there is one."""

    def __init__(self, target: Target, why: str, line: str = "") -> None:
        remedy = f' To allow it, the operator can add "{line}" to [sandbox] hosts.' if line else ""
        super().__init__(f"The sandbox refused {target}: {why}.{remedy}")
        self.target, self.why, self.line = target, why, line


class Url(NamedTuple):
    """The parts of an http or https URL."""

    scheme: str
    target: Target
    path: str = ""  # With the query.
    credentials: str = ""  # As the value of a header.

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError, which does not repeat the text: that may hold a password."""
        parts = re.fullmatch(r"(?i)(https?)://(?:([^/?#]*)@)?([^/?#]*)([!-~]*)", text)
        if not parts:
            raise ValueError("it is not an http:// or https:// URL")
        scheme, user = parts[1].lower(), parts[2]
        basic = f"Basic {b64encode(unquote_to_bytes(user if ':' in user else f'{user}:')).decode()}" if user else ""
        return cls(scheme, Target.parse(parts[3], PORTS[scheme]), parts[4].partition("#")[0], basic)

    @property
    def authority(self) -> str:
        return self.target.authority(PORTS[self.scheme])


class Rules:
    """Made from a session's environment as it would be without a sandbox. Raises ValueError for what cannot work."""

    def __init__(self, env: Mapping[str, str], hosts: Sequence[str]) -> None:
        self.env = env
        self._patterns = [Pattern.parse(entry) for entry in hosts]
        self.keys = {name: key for name in PLACEHOLDERS if (key := env.get(name, "").strip())}
        for name, key in self.keys.items():
            if not (key.isascii() and key.isprintable()):
                raise ValueError(f"{name} has a character that cannot be sent in a header")
        self.endpoint = _url_in("ANTHROPIC_BASE_URL", env.get("ANTHROPIC_BASE_URL") or f"https://{ANTHROPIC}")
        has_login = not self.keys and all(env.get(name, "").lower() in ("", "0", "false") for name in PROVIDERS)
        self._of_the_model = {self.endpoint.target, *(_FOR_A_LOGIN if has_login else ())}
        self._upstreams = {scheme: _upstream(env, f"{scheme}_proxy", "all_proxy") for scheme in PORTS}
        self._not_proxied = (env.get("no_proxy") or env.get("NO_PROXY", "")).lower().replace(",", " ").split()

    def check_name(self, target: Target) -> None:
        """Comes before any look-up, since a question to a name server carries data out too."""
        spellings = (target.host, *LOOPBACK) if target.host == "localhost" else (target.host,)
        if target in self._of_the_model or any(self._lists(Target(host, target.port)) for host in spellings):
            return
        if own_addresses(target.host):
            why = "nothing listens there inside the sandbox, and that port outside is not among the allowed hosts"
            raise Refused(target, why, str(Target(own_addresses(target.host)[0], target.port)))
        is_usual = target.port in PORTS.values() and not address_in(target.host)
        raise Refused(target, "it is not among the allowed hosts", target.host if is_usual else str(target))

    def usable(self, target: Target, addresses: Sequence[str]) -> Sequence[str]:
        """Those of an allowed name's addresses that may be used."""
        if target in self._of_the_model:
            return addresses
        if usable := [each for each in addresses if is_public(each) or self._lists(Target(each, target.port))]:
            return usable
        first = min(addresses, key=lambda each: ":" in each)
        why = f"it resolves to {first}, a loopback or private address that is not listed"
        raise Refused(target, why, str(Target(first, target.port)))

    def upstream_for(self, target: Target, scheme: str) -> Url | None:
        """The user's own proxy, if it is to be used."""
        if any(_is_exempt(target, entry) for entry in self._not_proxied):
            return None
        if target in self._of_the_model:  # Claude Code takes either variable for either scheme.
            return self._upstreams[scheme] or self._upstreams["https"] or self._upstreams["http"]
        return self._upstreams[scheme]

    def _lists(self, target: Target) -> bool:
        return any(pattern.allows(target) for pattern in self._patterns)


def own_addresses(host: str) -> Sequence[str]:
    """The addresses of a host that means "this machine", else none."""
    if host == "localhost" or host.endswith(".localhost"):
        return LOOPBACK
    if (address := address_in(host)) and address.is_unspecified:
        return [LOOPBACK[address.version == 6]]
    return [host] if address and address.is_loopback else []


def is_public(host: str) -> bool:
    address = address_in(host)
    if isinstance(address, IPv6Address):
        if address in _TRANSLATED_TO_IPV4:
            address = IPv4Address(address.packed[-4:])
        elif address.is_site_local:
            return False
        else:
            address = address.sixtofour or address
    return address is not None and address.is_global and not (address.is_multicast or address.is_reserved)


def _url_in(name: str, text: str) -> Url:
    try:
        return Url.parse(text.strip())
    except ValueError as error:
        raise ValueError(f"the sandbox's proxy cannot use {name}: {error}") from None


def _upstream(env: Mapping[str, str], *names: str) -> Url | None:
    for name in (spelling for lower in names for spelling in (lower, lower.upper())):
        if text := env.get(name, "").strip():
            return _url_in(name, text if "://" in text else f"http://{text}")
    return None


def _is_exempt(target: Target, entry: str) -> bool:
    """By one entry of NO_PROXY."""
    with suppress(ValueError):
        network, address = ip_network(entry, strict=False), address_in(target.host)
        return address is not None and address in network
    with suppress(ValueError):
        named = Pattern.parse(entry.lstrip("*."))
        return named.allows(target) or named._replace(is_wild=True).allows(target)
    return entry == "*"
