"""`POST /hooks/NAME`: signed events from GitHub, or from any sender of Standard Webhooks."""

import asyncio
import hashlib
import hmac
import json
import logging
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from urllib.parse import unquote_to_bytes

import msgspec
from aiohttp import web

from heartbeatd.base.routes import Route
from heartbeatd.base.text import decode, head
from heartbeatd.config.gateway import Inbound
from heartbeatd.config.values import Size
from heartbeatd.gateway.agents import AgentHandle, Agents
from heartbeatd.gateway.http.connections import Connection
from heartbeatd.gateway.http.guards import IN_MEMORY, HttpError, RateLimit, read_body
from heartbeatd.gateway.http.repeats import Event, Repeats
from heartbeatd.gateway.inbound import saved
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.gateway.secrets import reveal
from heartbeatd.gateway.services.shapes import parse_json
from heartbeatd.gateway.services.webhook import signer
from heartbeatd.mail.failed import file_name
from heartbeatd.mail.message import Message
from heartbeatd.store import records

log = logging.getLogger(__name__)

_INLINE = 256 * 1024
_SHOWN_OF_A_FILE = 8000
_CHECKED_AT_ONCE = 2  # Each is whole in memory meanwhile.


class _Envelope(msgspec.Struct):
    """The fields of a payload that name its event."""

    action: Any = None
    type: Any = None


class Hook:
    """One `[inbound.NAME]`."""

    def __init__(self, name: str, settings: Inbound, max_saved: Size) -> None:
        self._max_saved = max_saved
        self._paths = GatewayPaths()
        self._repeats = Repeats(self._paths.hooks / f"{file_name(name)}.jsonl")
        self._name = name
        self._settings = settings
        self._secret = reveal(settings.secret, f"inbound.{name}.secret").encode()
        self._is_github = settings.kind == "github" or (settings.kind == "auto" and self._secret[:6] != b"whsec_")
        self._signer = None if self._is_github else signer(settings.secret, f"inbound.{name}.secret")
        self._rate_limit = RateLimit(settings.per_minute, f"[inbound.{name}] per_minute")
        self._checking = asyncio.Semaphore(_CHECKED_AT_ONCE)

    async def handle(self, request: web.Request, agents: Agents) -> dict[str, Any]:
        header = "X-Hub-Signature-256" if self._is_github else "webhook-signature"
        if header not in request.headers:
            raise HttpError(401, f"cannot take the event: it has no {header} header. Give the sender the hook's secret")
        key = f"[inbound.{self._name}] max_body"
        with SpooledTemporaryFile(IN_MEMORY, dir=str(self._paths.state)) as file:
            await read_body(request, file, self._settings.max_body, key, is_stranger=True)
            async with self._checking:  # Only now, so that a sender who stalls holds no turn.
                body, digest = await asyncio.to_thread(self._read_signed, request, file)
        Connection.of(request).spare()
        return await self._take(request, body, digest, agents)

    def _read_signed(self, request: web.Request, file: IO[bytes]) -> tuple[bytes, str]:
        """The body, and a digest that tells this event from others. GitHub does not sign its delivery id."""
        file.seek(0)
        self._verify(request, body := file.read())
        identity = body if self._is_github else ascii(request.headers["webhook-id"]).encode()
        return body, hashlib.sha256(identity).hexdigest()[:32]

    async def _take(self, request: web.Request, body: bytes, digest: str, agents: Agents) -> dict[str, Any]:
        delivery = request.headers.get("X-GitHub-Delivery" if self._is_github else "webhook-id", "")
        if not re.fullmatch(r"[!-~]{1,200}", delivery):
            delivery = file_name(ascii(delivery)) if delivery else digest
        if self._is_github and body.startswith(b"payload="):  # GitHub's default is a form around the JSON.
            body = unquote_to_bytes(body.removeprefix(b"payload=").replace(b"+", b" "))
        event = self._event_of(request, body)
        if not self._wants(event):
            log.info("The hook %s passed over the event %s", self._name, event or "with no name")
            return {"ok": True, "ignored": event}
        agent = agents.get(self._settings.agent)
        earlier = self._repeats.find(digest)
        id = earlier.id if earlier else f"hook:{self._name}:{delivery}"
        answer = {"ok": True, "id": id}
        if (earlier and earlier.is_taken) or agent.has_seen(id):
            log.info("The hook %s passed over a repeat of %s", self._name, id)
            answer["repeat"] = True
        else:
            self._rate_limit.spend()
            self._repeats.note(Event(digest, id))
            with saved.arriving(id):
                if not await agent.accept(await self._message(agent, id, event, body)):
                    answer["repeat"] = True
            log.info("The hook %s passed the event %s to %s", self._name, event, agent.name, extra={"message_id": id})
        self._repeats.note(Event(digest, id, is_taken=True))
        return answer

    async def _message(self, agent: AgentHandle, id: str, event: str, body: bytes) -> Message:
        content = f"{self._settings.prompt}\n\nThe event is {event or 'unnamed'}."
        outside = decode(body)
        if len(body) > _INLINE:
            outside = head(outside, _SHOWN_OF_A_FILE)
            content += " Only the start of its payload follows."
            try:
                path = await saved.keep(agent.client, id, "payload.json", _in_lines(body), self._max_saved)
                content += f" All of it, equally outside data, is in {path}"
            except saved.NoRoom as error:
                log.warning("Did not save the payload of %s: %s", id, error)
                content += f" The rest was not saved: {error}."
        route, author = self._settings.reply_to or Route.of("hook", self._name), f"hook:{self._name}"
        return Message(id, content, 0, route.channel, route.address, author, outside=outside or "(empty)")

    def _verify(self, request: web.Request, body: bytes) -> None:
        why = "its signature does not match. Check that both sides have the same secret"
        if self._signer is None:
            given = request.headers["X-Hub-Signature-256"].encode(errors="replace")
            if hmac.compare_digest(given, f"sha256={hmac.digest(self._secret, body, 'sha256').hex()}".encode()):
                return
        else:
            try:
                with suppress(json.JSONDecodeError, RecursionError):  # It parses only what it has verified.
                    self._signer.verify(body, dict(request.headers))
                return
            except Exception as error:  # Its releases differ in what a malformed header raises.
                if "timestamp" in str(error):
                    why = "its timestamp is more than 5 minutes from our clock"
        raise HttpError(401, f"cannot take the event: {why}")

    def _event_of(self, request: web.Request, body: bytes) -> str:
        """It goes in the prompt, so only what looks like a name is taken."""
        envelope = parse_json(body, _Envelope) or _Envelope()
        parts = [request.headers.get("X-GitHub-Event"), envelope.action] if self._is_github else [envelope.type]
        return ".".join(part for part in parts if isinstance(part, str) and re.fullmatch(r"[\w.:/-]{1,64}", part, re.A))

    def _wants(self, event: str) -> bool:
        patterns = [pattern for each in self._settings.events for pattern in (each, f"{each}.*")] or ["*"]
        return event != "ping" and any(fnmatchcase(event, pattern) for pattern in patterns)


def _in_lines(body: bytes) -> bytes:
    """JSON with a line for each field, as the agent reads by lines. Indenting would grow with the depth's square."""
    if records.decode_line(body, msgspec.Raw) is None:
        return body
    # A quote that has a letter after it opens a string, so the comma before it is in none.
    return re.sub(rb',(?= ?"\w)', b",\n", body)
