"""Posting to Discord, as a bot or through a webhook URL. It is done by hand so that the courier decides on retries."""

from typing import Any

import aiohttp
import msgspec

from heartbeatd.gateway.files import Upload
from heartbeatd.gateway.services import shapes, transport
from heartbeatd.gateway.services.errors import seconds_in
from heartbeatd.gateway.services.shapes import Json
from heartbeatd.gateway.services.transport import Answer

# No pings, and no previews: a preview has Discord fetch a link that nobody clicked.
QUIETLY: Json = {"allowed_mentions": {"parse": []}, "flags": 1 << 2}
_SILENTLY: Json = QUIETLY | {"flags": QUIETLY["flags"] | 1 << 12}  # And no notification.


async def call(session: aiohttp.ClientSession, method: str, url: str, **options: Any) -> Answer:
    answer = await transport.request(session, method, url, **options)
    if answer.status < 300 and not answer.is_web_page:
        return answer
    body = shapes.fields(answer.json)
    raise answer.failure("Discord", body.get("message", ""), body.get("retry_after", 0))


async def post_silently(session: aiohttp.ClientSession, url: str, text: str, **options: Any) -> str:
    """Returns the message's id."""
    answer = await call(session, "POST", url, json=_SILENTLY | {"content": text}, **options)
    return shapes.required(answer.json, "id", "Discord")


async def edit(session: aiohttp.ClientSession, url: str, text: str, **options: Any) -> None:
    await call(session, "PATCH", url, json=QUIETLY | {"content": text}, **options)


async def post(session: aiohttp.ClientSession, url: str, what: str | Upload, fields: Json, **options: Any) -> float:
    """Returns how long the next message must wait."""
    if isinstance(what, str):
        options["json"] = QUIETLY | fields | {"content": what}
    else:
        payload = msgspec.json.encode(QUIETLY | fields | {"attachments": [{"id": 0, "filename": what.name}]})
        options |= {
            "data": transport.form_with("files[0]", what, payload_json=payload.decode()),
            "timeout": transport.SLOW,
        }
    answer = await call(session, "POST", url, **options)
    if "nonce" in fields:  # A bot may repeat itself safely. Other services take Discord's webhooks, and answer less.
        shapes.required(answer.json, "id", "Discord")
    if answer.headers.get("X-RateLimit-Remaining") == "0":
        return min(seconds_in(answer.headers.get("X-RateLimit-Reset-After")), 60)
    return 0
