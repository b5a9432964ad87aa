"""The HTTP server: messages, events, hooks, health and metrics. A message is answered only once it is on disk."""

import asyncio
import hmac
import json
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from io import BytesIO
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.http import HttpProcessingError
from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError, UsageError, describe
from heartbeatd.base.text import decode
from heartbeatd.config.gateway import CHANNELS, GatewaySettings, Http
from heartbeatd.config.gateway_values import is_loopback
from heartbeatd.config.values import Duration
from heartbeatd.gateway.agents import AgentHandle, Agents, NoAgent
from heartbeatd.gateway.health import Health
from heartbeatd.gateway.http.connections import Connection, Connections
from heartbeatd.gateway.http.events import EventStreams
from heartbeatd.gateway.http.guards import HttpError, RateLimit, read_body
from heartbeatd.gateway.http.hooks import Hook
from heartbeatd.gateway.lull import Lull
from heartbeatd.gateway.secrets import reveal_token
from heartbeatd.mail.history import Record
from heartbeatd.mail.message import WEB_PAGE, Message, parse
from heartbeatd.mail.pooled import via_of
from heartbeatd.store.watch import Bell

log = logging.getLogger(__name__)

_DEFAULT_WAIT = 300
_LONGEST_WAIT = 7200
_MOST_WAITING = 256
_ROUTES = (
    "POST /inject, POST /agents/NAME/messages, GET /agents/NAME/events, POST /hooks/NAME, GET /healthz and GET /metrics"
)
_EXAMPLE = 'Send an object like {"content": "hello"}, or plain text as text/plain'


class Credentials(NamedTuple):
    """The token and the hooks, with their secrets read."""

    token: bytes | None
    hooks: dict[str, Hook]

    @classmethod
    def of(cls, settings: GatewaySettings) -> "Credentials":
        secret = settings.http.token if settings.http else None
        token = None if secret is None else reveal_token(secret, "http.token").encode()
        max_saved = settings.delivery.max_saved
        return cls(token, {name: Hook(name, each, max_saved) for name, each in settings.inbound.items()})


class HttpServer:
    """Listens, checks who calls, and passes messages to the agents."""

    def __init__(self, settings: GatewaySettings, agents: Agents, health: Health, lull: Lull) -> None:
        self._settings = http = settings.http or Http()
        self._token, self._hooks = Credentials.of(settings)
        self._agents = agents
        self._health = health
        self._rate_limit = RateLimit(http.per_minute, "[http] per_minute")
        self._is_closing = False
        self._last_complaint = float("-inf")
        self._runner: web.AppRunner | None = None
        self._listener: asyncio.Server | None = None
        self._connections = Connections(on_shed=self._count_refusal)
        self._streams = EventStreams(agents, self._connections)
        self._site = None
        if settings.web.enabled:
            from heartbeatd.gateway.web.site import Site

            self._site = Site(settings, agents, lull, most_streams=self._connections.most // 8)

    async def start(self) -> None:
        app = web.Application(middlewares=[self._answer_errors])
        app.router.add_post("/inject", self._message)
        app.router.add_post("/agents/{agent}/messages", self._message)
        app.router.add_get("/agents/{agent}/events", self._events, allow_head=False)
        app.router.add_post("/hooks/{name}", self._hook)
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/metrics", self._metrics)
        if self._site:
            await self._site.mount(app)
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=2, handler_cancellation=True)
        await self._runner.setup()
        assert self._runner.server
        listen = self._settings.listen
        try:
            self._listener = await self._connections.listen(self._runner.server, listen.host, listen.port)
        except OSError as error:
            raise self._cannot_listen(error) from None
        host, port = self._listener.sockets[0].getsockname()[:2]
        log.info("Listening on %s port %d", host, port)
        if self._site:
            host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
            self._health.page = f"http://{f'[{host}]' if ':' in host else host}:{port}/ui/"

    def check_move_from(self, old: "HttpServer | None") -> None:
        """A reload to an address that cannot be had must not end the gateway."""
        listen = self._settings.listen
        port = 0 if old and old._settings.listen.port == listen.port else listen.port  # Our own is still taken.
        try:
            family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
            socket.create_server((listen.host, port), family=family).close()
        except OSError as error:
            raise self._cannot_listen(error) from None

    async def close(self) -> None:
        self._is_closing = True
        self._streams.close()
        if self._site:
            self._site.close()
        for agent in self._agents.by_name.values():
            for bell in agent.waiters:
                bell.ring()
        if self._listener:
            self._listener.close()
        if self._runner:
            await self._runner.cleanup()
        self._connections.close()

    def _count_refusal(self) -> None:
        self._health.counts["refused", "http"] += 1

    def _cannot_listen(self, error: OSError) -> HeartbeatError:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else describe(error)
        return HeartbeatError(
            f"cannot listen on {self._settings.listen}: {cause}. Stop what uses that address, or change [http] listen"
        )

    @web.middleware
    async def _answer_errors(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        try:
            with Connection.of(request).in_request():
                return await handler(request)
        except web.HTTPException as error:
            allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
            refusal = HttpError(error.status, f"{error.reason}. The routes are {_ROUTES}", allowed)
        except HttpError as error:
            refusal = error
        except NoAgent as error:
            refusal = HttpError(404, str(error))
        except UsageError as error:
            refusal = HttpError(413 if "larger" in str(error) else 400, str(error))
        except ConnectionResetError:  # It left, or was closed to make room, before its turn came.
            return web.Response(status=400)
        except (HeartbeatError, OSError) as error:
            refusal = HttpError(503, str(error), {"Retry-After": "10"})
        self._count_refusal()
        if time.monotonic() - self._last_complaint > 1:  # A flood of requests must not become a flood in the log.
            self._last_complaint = time.monotonic()
            log.warning("Answered %d to %s %.80s: %s", refusal.status, request.method, request.path, refusal)
        return web.json_response({"ok": False, "error": str(refusal)}, status=refusal.status, headers=refusal.headers)

    def _authorise(self, request: web.Request) -> None:
        if self._settings.no_token:
            # A web page, or a reverse proxy, can reach loopback too.
            is_relayed = any(name in request.headers for name in ("Origin", "Forwarded", "X-Forwarded-For", "Via"))
            with suppress(ValueError):
                if not is_relayed and is_loopback(urlsplit(f"//{request.host}").hostname or ""):
                    return
            raise HttpError(403, "cannot take a request from a browser or a proxy with no_token. Set [http] token")
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        token = given.strip().encode(errors="replace")
        if self._token and scheme.lower() == "bearer" and hmac.compare_digest(token, self._token):
            return
        text = "cannot take the request: the token is missing or wrong. Send `Authorization: Bearer` with [http] token"
        raise HttpError(401, text, {"WWW-Authenticate": "Bearer"})

    async def _message(self, request: web.Request) -> web.Response:
        self._authorise(request)
        agent, patience = self._agents.get(request.match_info.get("agent") or self._settings.agent), _patience(request)
        connection = Connection.of(request)
        connection.is_known = True
        if patience:
            self._check_room_to_wait(agent)  # Before it costs any of the rate limit.
        self._rate_limit.spend()
        await read_body(request, body := BytesIO(), self._settings.max_body, "[http] max_body")
        text = decode(body.getvalue()).strip()
        message = _as_callers(_message_in(text, is_plain=request.content_type == "text/plain"))
        connection.spare()
        if not patience:
            return web.json_response(await self._accept(agent, message))
        self._check_room_to_wait(agent)  # Others came while its body did. Nothing is awaited until it has its place.
        agent.waiters[bell := Bell()] = message.id
        try:
            answer = await self._accept(agent, message)
            record = await self._outcome(agent, message.id, bell, patience)
        finally:
            del agent.waiters[bell]
        if not record:
            return web.json_response(answer | {"outcome": None}, status=202)
        answer |= {"ok": record.outcome == "reply", "outcome": record.outcome, "content": record.reply}
        if record.merged_into:
            answer["merged_into"] = record.merged_into
        return web.json_response(answer, status=200 if answer["ok"] else 502)

    def _check_room_to_wait(self, agent: AgentHandle) -> None:
        in_all = sum(len(each.waiters) for each in self._agents.by_name.values())
        # These connections give way to nobody, so some must be left for everyone else.
        for number, most in ((len(agent.waiters), _MOST_WAITING), (in_all, self._connections.most * 7 // 8)):
            if number >= most:
                raise HttpError(429, f"cannot wait: {most} requests do already. Send it without `wait`")

    async def _accept(self, agent: AgentHandle, message: Message) -> dict[str, Any]:
        if await agent.accept(message):
            self._health.counts["received", "http"] += 1
        return {"ok": True, "id": message.id}

    async def _outcome(self, agent: AgentHandle, id: str, bell: Bell, patience: float) -> Record | None:
        """History has it, also for a repeated id. The outbox line, written a moment earlier, says when to look."""
        give_up, pause = time.monotonic() + patience, 0.002
        while not (record := await asyncio.to_thread(agent.client.wait, id, 0)):
            if (left := give_up - time.monotonic()) <= 0 or self._is_closing:
                break
            began = time.monotonic()
            await bell.wait(min(left, pause))
            pause = 0.002 if time.monotonic() - began < pause else min(pause * 4, 30)
        return record

    async def _events(self, request: web.Request) -> web.StreamResponse:
        self._authorise(request)
        return await self._streams.serve(request, self._agents.get(request.match_info["agent"]))

    async def _hook(self, request: web.Request) -> web.Response:
        if not (hook := self._hooks.get(request.match_info["name"])):
            raise HttpError(404, "cannot find that hook: gateway.toml has no [inbound.NAME] of that name")
        answer = await hook.handle(request, self._agents)
        self._health.counts["ignored" if answer.keys() & {"ignored", "repeat"} else "received", "hook"] += 1
        return web.json_response(answer)

    async def _healthz(self, request: web.Request) -> web.Response:
        """It needs no token, so it gives only a number."""
        return web.json_response({"ok": True, "failing": len(self._health.troubles)})

    async def _metrics(self, request: web.Request) -> web.Response:
        self._authorise(request)
        Connection.of(request).spare()
        from heartbeatd.gateway.http.metrics import Metrics

        metrics = Metrics([agent.client for agent in self._agents.by_name.values()], self._health.counts.copy())
        body, content_type = await asyncio.to_thread(metrics.encode, request.headers.get("Accept", ""))
        return web.Response(body=body, headers={"Content-Type": content_type})


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for every request that is not HTTP."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _patience(request: web.Request) -> float:
    """Seconds. `?wait` and `?wait=true` take the default, as does `?wait=1`, which nobody means as one second."""
    given = request.query.get("wait", "false").lower()
    if given in ("false", "no", "0"):
        return 0
    if given in ("", "true", "yes", "1"):
        given = request.query.get("timeout", f"{_DEFAULT_WAIT}s")
    try:
        return min(_LONGEST_WAIT, Duration.parse(f"{given}s" if given[-1:].isdigit() else given))
    except ValueError as error:
        raise UsageError(f"cannot wait: {error}") from None


def _message_in(text: str, is_plain: bool) -> Message:
    """Any type but text/plain must be an object: `curl -d` calls everything a form."""
    if not is_plain:
        try:
            if not isinstance(json.loads(text), dict):
                raise ValueError("it is another kind of value")
        except (ValueError, RecursionError) as error:
            raise UsageError(f"cannot take the message: it is no JSON object ({error}). {_EXAMPLE}") from None
    message = parse(text, 0)
    if not message.content.strip() or text == "{}":
        raise UsageError(f"cannot take the message: it is empty. {_EXAMPLE}")
    return message


def _as_callers(message: Message) -> Message:
    """A caller's labels get a namespace of their own, so that they can pass for no chat's and reach no route."""
    channel = message.channel or "http"
    if ":" in channel or via_of(channel) or (channel.strip().lower() in (*CHANNELS, WEB_PAGE) and message.channel_id):
        channel = f"http-{channel}"
    id, thread = (label and f"http:{label.removeprefix('http:')}" for label in (message.id, message.thread))
    return replace(message, id=id, thread=thread, channel=channel, retry_of="")
