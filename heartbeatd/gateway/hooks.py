"""`POST /hooks/NAME`: signed events from GitHub, or from any sender of Standard Webhooks."""

import asyncio
import hashlib
import hmac
import json
import logging
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec
from aiohttp import web

from heartbeatd.config.gateway import Inbound
from heartbeatd.gateway import files
from heartbeatd.gateway.agents import Agents
from heartbeatd.gateway.secrets import reveal
from heartbeatd.gateway.services.base import parse_json
from heartbeatd.gateway.services.webhook import signer
from heartbeatd.gateway.web import Allowance, Refusal, body_of
from heartbeatd.mail.failed import file_name
from heartbeatd.mail.message import Message
from heartbeatd.store import records
from heartbeatd.text import decode, head

log = logging.getLogger(__name__)

_INLINE = 256 * 1024
_SHOWN_OF_A_FILE = 8000
_LARGE_AT_ONCE = 2  # A body must be held before its signature can be checked.


class _Envelope(msgspec.Struct):
    action: Any = None
    type: Any = None


class Hook:
    def __init__(self, name: str, settings: Inbound) -> None:
        self._name = name
        self._settings = settings
        self._secret = reveal(settings.secret, f"inbound.{name}.secret").encode()
        self._is_github = settings.kind == "github" or (settings.kind == "auto" and self._secret[:6] != b"whsec_")
        self._signer = None if self._is_github else signer(settings.secret, f"inbound.{name}.secret")
        self._allowance = Allowance(settings.per_minute, f"[inbound.{name}] per_minute")
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)

    async def handle(self, request: web.Request, agents: Agents) -> dict[str, Any]:
        header = "X-Hub-Signature-256" if self._is_github else "webhook-signature"
        if header not in request.headers:
            raise Refusal(401, f"cannot take the event: it has no {header} header. Give the sender the hook's secret")
        if request.content_length is not None and request.content_length <= _INLINE:
            return await self._take(request, agents)
        async with self._large:
            return await self._take(request, agents)

    async def _take(self, request: web.Request, agents: Agents) -> dict[str, Any]:
        body = await body_of(request, self._settings.max_body, f"[inbound.{self._name}] max_body")
        self._verify(request, body)
        delivery = request.headers.get("X-GitHub-Delivery" if self._is_github else "webhook-id", "")
        if not re.fullmatch(r"[!-~]{1,200}", delivery):
            delivery = file_name(ascii(delivery)) if delivery else hashlib.sha256(body).hexdigest()[:32]
        if self._is_github and body.startswith(b"payload="):  # GitHub's default is a form around the JSON.
            body = unquote_to_bytes(body.removeprefix(b"payload=").replace(b"+", b" "))
        event = self._event_of(request, body)
        if not self._wants(event):
            log.info("The hook %s passed over the event %s", self._name, event or "with no name")
            return {"ok": True, "ignored": event}
        link, id = agents.get(self._settings.agent), f"hook:{self._name}:{delivery}"
        if link.has_seen(id):
            return {"ok": True, "id": id, "repeat": True}
        self._allowance.spend()
        content, outside = f"{self._settings.prompt}\n\nThe event is {event or 'unnamed'}.", decode(body)
        if len(body) > _INLINE:
            path = files.keep(link.paths, id, "payload.json", msgspec.json.format(body) if _is_json(body) else body)
            content += f" Only the start of its payload follows. All of it, equally outside data, is in {path}"
            outside = head(outside, _SHOWN_OF_A_FILE)
        channel, _, address = (self._settings.reply_to or f"hook:{self._name}").partition(":")
        await link.accept(Message(id, content, 0, channel, address, f"hook:{self._name}", outside=outside or "(empty)"))
        log.info("The hook %s passed the event %s to %s", self._name, event, link.name, extra={"message_id": id})
        return {"ok": True, "id": id}

    def _verify(self, request: web.Request, body: bytes) -> None:
        why = "its signature does not match. Check that both sides have the same secret"
        if self._signer is None:
            given = request.headers["X-Hub-Signature-256"].encode(errors="replace")
            if hmac.compare_digest(given, f"sha256={hmac.digest(self._secret, body, 'sha256').hex()}".encode()):
                return
        else:
            try:
                with suppress(json.JSONDecodeError):  # It parses only what it has verified.
                    self._signer.verify(body, dict(request.headers))
                return
            except Exception as error:  # Its releases differ in what a malformed header raises.
                if "timestamp" in str(error):
                    why = "its timestamp is more than 5 minutes from our clock"
        raise Refusal(401, f"cannot take the event: {why}")

    def _event_of(self, request: web.Request, body: bytes) -> str:
        """It goes in the prompt, so only what looks like a name is taken."""
        envelope = parse_json(body, _Envelope) or _Envelope()
        parts = [request.headers.get("X-GitHub-Event"), envelope.action] if self._is_github else [envelope.type]
        return ".".join(part for part in parts if isinstance(part, str) and re.fullmatch(r"[\w.:/-]{1,64}", part, re.A))

    def _wants(self, event: str) -> bool:
        patterns = [pattern for each in self._settings.events for pattern in (each, f"{each}.*")] or ["*"]
        return event != "ping" and any(fnmatchcase(event, pattern) for pattern in patterns)


def _is_json(body: bytes) -> bool:
    return records.decode_line(body, msgspec.Raw) is not None
