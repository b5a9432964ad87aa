"""Connecting to a host outside, directly or through the user's own proxy."""

import asyncio
import os
import socket
import ssl
from collections.abc import Sequence
from functools import lru_cache

import h11

from heartbeatd.config.hosts import Target, address_in
from heartbeatd.plugins.sandbox.proxy.rules import LOOPBACK, TRUST_VARIABLES, Rules, Url
from heartbeatd.plugins.sandbox.proxy.wire import Headers, Peer

_LOOK_UP_BESIDE_UPSTREAM = 2.0  # Behind a proxy, name servers often do not answer at all.
_BEFORE_THE_NEXT_ADDRESS = 0.25


async def look_up(host: str) -> Sequence[str]:
    if address_in(host):
        return [host]
    if host == "localhost" or host.endswith(".localhost"):
        return LOOPBACK
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address_in(str(entry[4][0]))) for entry in found))


async def connect(rules: Rules, target: Target, upstream: Url | None) -> Peer:
    """To the target or to `upstream`, if the rules allow the target. Raises Refused if not."""
    rules.check_name(target)
    if not upstream:
        return await _first_to_answer(rules.usable(target, await look_up(target.host)), target.port)
    try:
        addresses = await asyncio.wait_for(look_up(target.host), _LOOK_UP_BESIDE_UPSTREAM)
    except OSError:
        pass  # It may be that only the upstream knows the name.
    else:
        rules.usable(target, addresses)
    try:
        peer = await _first_to_answer(await look_up(upstream.target.host), upstream.target.port)
        if upstream.scheme == "https":
            await secure(rules, peer, upstream.target)
    except OSError as error:
        raise OSError(f"the operator's own proxy cannot be reached ({reason(error)})") from None
    return peer


async def tunnel(peer: Peer, target: Target, upstream: Url) -> None:
    """Have the upstream at `peer` lead on to the target."""
    headers = [(b"Host", str(target).encode()), *credentials_for(upstream)]
    await peer.send(h11.Request(method="CONNECT", target=str(target), headers=headers))
    await peer.send(h11.EndOfMessage())
    while isinstance(answer := await peer.receive(), h11.InformationalResponse):
        pass
    if peer.http.their_state is not h11.SWITCHED_PROTOCOL:
        raise OSError(f"the operator's own proxy answered with status {answer.status_code}")


def credentials_for(upstream: Url) -> Headers:
    return [(b"Proxy-Authorization", upstream.credentials.encode())] if upstream.credentials else []


async def secure(rules: Rules, peer: Peer, target: Target) -> None:
    context = _trusting(*(rules.env.get(name) or None for name in TRUST_VARIABLES))
    await peer.writer.start_tls(context, server_hostname=target.host)
    peer.http = h11.Connection(h11.CLIENT)


def reason(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}"
    if isinstance(error, ssl.SSLError | socket.gaierror):
        return str(error.strerror)
    if isinstance(error, h11.ProtocolError):
        return "it gave no proper HTTP answer"  # The error's own text could quote a key.
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return str(error) or "it did not answer"


@lru_cache(maxsize=1)
def _trusting(file: str | None, folder: str | None, extra_file: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    for each in (file, extra_file):
        if each and os.path.isfile(each):  # Claude Code too goes on without one that is missing.
            context.load_verify_locations(each)
    if folder:
        context.load_verify_locations(capath=folder)
    return context


async def _first_to_answer(addresses: Sequence[str], port: int) -> Peer:
    """An address that stays silent, as IPv6 often does, must not hold up the others."""
    waiting = list(addresses)
    attempts: set[asyncio.Task[tuple[asyncio.StreamReader, asyncio.StreamWriter]]] = set()
    failure: BaseException = OSError("it has no address")
    try:
        while waiting or attempts:
            if waiting:
                attempts.add(asyncio.create_task(asyncio.open_connection(waiting.pop(0), port)))
            patience = _BEFORE_THE_NEXT_ADDRESS if waiting else None
            done, _ = await asyncio.wait(attempts, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            for attempt in done:
                attempts.remove(attempt)
                if not (error := attempt.exception()):
                    return Peer(h11.CLIENT, *attempt.result())
                failure = error
        raise failure
    finally:
        for attempt in attempts:
            if not attempt.cancel() and not attempt.exception():
                attempt.result()[1].close()
