"""Serving one connection from inside: each request is judged, and then tunnelled or forwarded."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import h11

from heartbeatd.config.hosts import Target
from heartbeatd.plugins.sandbox.proxy import dial, keys
from heartbeatd.plugins.sandbox.proxy.inside import Inside
from heartbeatd.plugins.sandbox.proxy.rules import DOOR, Refused, Rules, Url, own_addresses
from heartbeatd.plugins.sandbox.proxy.wire import BROKEN, Headers, Peer, passed_on

_TIME_TO_CONNECT = 30.0
_TIME_TO_HEAR_US = 5.0


class Client:
    """`rules` gives the rules of the moment."""

    def __init__(
        self, peer: Peer, inside: Inside, rules: Callable[[], Rules], report: Callable[[Refused], None]
    ) -> None:
        self._peer = peer
        self._inside = inside
        self._rules = rules
        self._report = report
        self._server: Peer | None = None  # It is kept for the next request that goes the same way.
        self._way: tuple[object, ...] = ()
        self._upstream: Url | None = None  # If that is what `_server` is.

    async def serve(self) -> None:
        try:
            with suppress(*BROKEN):
                while await self._serve_one():
                    pass
        finally:
            self._drop_server()
            self._peer.writer.close()

    async def _serve_one(self) -> bool:
        """Returns whether another request may follow."""
        try:
            if not isinstance(request := await self._peer.receive(), h11.Request):
                return False
            if request.method == b"CONNECT":
                return await self._tunnel(Target.parse(request.target.decode()))
            await self._forward(request)
            return self._peer.start_over()
        except Refused as refusal:
            self._report(refusal)
            await self._answer(403, str(refusal))
        except _Unreachable as error:
            await self._answer(502, str(error))
        except (ValueError, h11.RemoteProtocolError) as error:
            detail = f": {error}" if isinstance(error, ValueError) else ""
            status = getattr(error, "error_status_hint", 400)
            await self._answer(status, f"The sandbox's proxy cannot understand this request{detail}.")
        return False

    async def _tunnel(self, target: Target) -> bool:
        client = self._peer
        if not isinstance(await client.receive(), h11.EndOfMessage):
            raise ValueError("CONNECT takes no body")
        server = None if _is_door(target) else await self._connect(self._rules(), target, "tunnel")
        await client.send(h11.Response(status_code=200, reason=b"Connection established", headers=[]))
        if server:
            await asyncio.gather(client.pour_into(server), server.pour_into(client))
            return False
        self._peer = Peer(h11.SERVER, client.reader, client.writer)
        if early := client.http.trailing_data[0]:
            self._peer.http.receive_data(early)
        return True

    async def _forward(self, request: h11.Request) -> None:
        rules, asked = self._rules(), request.target.decode()
        url = Url("http", DOOR, asked) if asked.startswith("/") else Url.parse(asked)
        path = url.path if url.path.startswith("/") else f"/{url.path}"
        headers, mask = passed_on(request, b"host"), keys.Mask()
        if is_for_model := _is_door(url.target):
            url = keys.at_the_endpoint(rules, request.method, path)
            path, headers, mask = url.path, keys.with_keys(rules, headers), keys.Mask(rules.keys.values())
        server, way = self._server, (rules, url.scheme, url.target, is_for_model)
        is_kept = server is not None and way == self._way and not server.reader.at_eof()
        if not (server and is_kept):
            # Never to a server inside: one on the endpoint's port would be given the key.
            server = await self._connect(rules, url.target, url.scheme, may_be_inside=not is_for_model)
            self._way = way
        if self._upstream:
            path, headers = f"http://{url.authority}{path}", headers + dial.credentials_for(self._upstream)
        head = h11.Request(method=request.method, target=path, headers=[(b"Host", url.authority.encode()), *headers])
        try:
            await self._exchange(head, server, mask)
        except BROKEN as error:
            if is_kept or self._peer.http.our_state is not h11.SEND_RESPONSE:
                raise ConnectionResetError from None  # A client knows what to do when a kept connection has closed.
            raise _Unreachable(url.target, error) from None
        if not server.start_over() or any(server.http.trailing_data):
            self._drop_server()

    async def _connect(self, rules: Rules, target: Target, scheme: str, may_be_inside: bool = True) -> Peer:
        self._drop_server()
        try:
            async with asyncio.timeout(_TIME_TO_CONNECT):
                self._server = await self._inside.connect(target) if may_be_inside else None
                if not self._server:
                    is_plain = scheme == "http" or (scheme == "tunnel" and target.port == 80)
                    upstream = rules.upstream_for(target, "http" if is_plain else "https")
                    self._server = await dial.connect(rules, target, upstream)
                    if scheme == "http":
                        self._upstream = upstream
                    elif upstream:
                        await dial.tunnel(self._server, target, upstream)
                if scheme == "https":
                    await dial.secure(rules, self._server, target)
        except BROKEN as error:
            raise _Unreachable(target, error) from None
        return self._server

    async def _exchange(self, request: h11.Request, server: Peer, mask: keys.Mask) -> None:
        """Both ways at once, since a server may answer before it has the body, or ask for it with status 100."""
        await server.send(request)
        upload = asyncio.create_task(self._upload(server))
        try:
            await self._download(server, mask)
        finally:
            upload.cancel()
            await asyncio.wait([upload])

    async def _upload(self, server: Peer) -> None:
        try:
            while isinstance(event := await self._peer.receive(), h11.Data):
                with suppress(OSError):  # Its answer may say why it has stopped listening.
                    await server.send(event)
            with suppress(OSError):
                await server.send(h11.EndOfMessage())
            if await self._peer.has_hung_up():  # The model must not go on writing for nobody.
                server.end_output()
        except BROKEN:
            server.writer.transport.abort()

    async def _download(self, server: Peer, mask: keys.Mask) -> None:
        client = self._peer
        while isinstance(head := await server.receive(), h11.InformationalResponse):
            if head.status_code == 100 and client.http.their_http_version == b"1.1":
                await client.send(h11.InformationalResponse(status_code=100, reason=b"Continue", headers=[]))
        headers: Headers = [(name, mask.whole(value)) for name, value in passed_on(head)]
        await client.send(h11.Response(status_code=head.status_code, reason=mask.whole(head.reason), headers=headers))
        if head.status_code == 200 and dict(head.headers).get(b"content-type", b"").startswith(b"text/event-stream"):
            mask = keys.Mask()  # The model's own words are passed on as they are.
        while isinstance(event := await server.receive(), h11.Data):
            if piece := mask.piece(bytes(event.data)):
                await client.send(h11.Data(piece))
        if mask.held:
            await client.send(h11.Data(mask.held))
        await client.send(h11.EndOfMessage())

    async def _answer(self, status: int, text: str) -> None:
        """The text is the reason phrase too, which is all that most clients show of a failed CONNECT."""
        client, line = self._peer, " ".join(text.split()).encode("ascii", "replace")
        headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(line) + 1)), ("Connection", "close")]
        await client.send(h11.Response(status_code=status, reason=line, headers=headers))
        with suppress(h11.LocalProtocolError):  # The answer to HEAD has no body.
            await client.send(h11.Data(line + b"\n"))
        client.end_output()
        async with asyncio.timeout(_TIME_TO_HEAR_US):  # Closing on unread input would wipe out the answer.
            while await client.reader.read(1 << 16):
                pass

    def _drop_server(self) -> None:
        if self._server:
            self._server.writer.close()
        self._server = self._upstream = None


class _Unreachable(Exception):
    """The target is allowed, but the connection failed."""

    def __init__(self, target: Target, error: Exception) -> None:
        super().__init__(f"The sandbox's proxy cannot reach {target}: {dial.reason(error)}.")


def _is_door(target: Target) -> bool:
    return target.port == DOOR.port and DOOR.host in own_addresses(target.host)
