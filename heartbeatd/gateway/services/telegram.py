"""Telegram, through its Bot API and long polling."""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from typing import Any

import aiohttp

from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.config.values import Size
from heartbeatd.gateway import markup
from heartbeatd.gateway.files import Upload
from heartbeatd.gateway.secrets import reveal_token
from heartbeatd.gateway.services import base
from heartbeatd.gateway.services.base import Attachment, ChatService, Hear, Heard, Json, Refused
from heartbeatd.text import DAY

log = logging.getLogger(__name__)

_POLL_SECONDS = 25
_LEAST_BETWEEN_EMPTY_POLLS = 0.05
_OFFSET_KEPT = 3 * DAY  # Updates are kept for a day, and after a quiet week their ids restart at random.
_MEDIA = {"document": "file", "photo": "photo.jpg", "voice": "voice.ogg", "audio": "audio.mp3", "video": "video.mp4"}
_MEDIA |= {"video_note": "video.mp4"}
_HINTS = {
    401: "Check [telegram] token",
    404: "Check [telegram] token and api_url",
    409: "Another program is polling with this token, or the bot has a webhook. Stop that, or use another bot",
}


class Telegram(ChatService):
    def __init__(self, settings: GatewaySettings, session: aiohttp.ClientSession) -> None:
        assert settings.telegram
        self._session = session
        self._api = settings.telegram.api_url.rstrip("/")
        self._token = reveal_token(settings.telegram.token, "telegram.token")
        self._me: Json = {}
        self._offset: int | None = None
        self._last_update = 0.0  # By the wall clock, which also runs while the machine sleeps.

    def render(self, markdown: str) -> list[str]:
        return markup.for_telegram(markdown)

    async def send_text(self, address: str, text: str, nonce: str) -> float:
        # A preview would have Telegram fetch a link that nobody clicked, with whatever the agent put in it.
        fields = _where(address) | {"link_preview_options": {"is_disabled": True}}
        try:
            await self._call("sendMessage", json=fields | {"text": text, "parse_mode": "HTML"})
        except Refused as error:
            if not re.search("parse|entit", str(error), re.IGNORECASE):
                raise
            await self._call("sendMessage", json=fields | {"text": markup.without_html(text)})
        return 0

    async def send_file(self, address: str, upload: Upload, nonce: str) -> float:
        await self._call("sendDocument", data=base.form_with("document", upload, **_where(address)), timeout=base.SLOW)
        return 0

    async def typing(self, address: str, message: str) -> None:
        await self._call("sendChatAction", json=_where(address) | {"action": "typing"})

    async def download(self, attachment: Attachment, limit: Size) -> bytes:
        path = (await self._call("getFile", json={"file_id": attachment.source})).get("file_path", "")
        return (await base.fetch(self._session, f"{self._api}/file/bot{self._token}/{path}", limit)).body

    async def check(self) -> str:
        me = await self._call("getMe")
        if (await self._call("getWebhookInfo")).get("url"):
            raise Refused("the bot has a webhook, so it cannot be polled. Call deleteWebhook, or use another bot")
        return f"signed in as @{me.get('username')}"

    async def listen(self, hear: Hear, on_working: Callable[[], None]) -> None:
        self._me = self._me or await self._call("getMe")
        seconds = 0  # The first poll returns at once, so that a recovery shows at once.
        while True:
            if time.time() - self._last_update > _OFFSET_KEPT:
                self._offset = None
            asked: Json = {"timeout": seconds, "allowed_updates": ["message"]}
            asked |= {} if self._offset is None else {"offset": self._offset}
            updates = await self._call("getUpdates", json=asked, timeout=aiohttp.ClientTimeout(total=seconds + 20))
            seconds = _POLL_SECONDS
            for update in updates:
                if heard := self._understand(update):
                    await hear(heard)
                self._offset, self._last_update = update["update_id"] + 1, time.time()
            on_working()
            if not updates:
                await asyncio.sleep(_LEAST_BETWEEN_EMPTY_POLLS)

    def _understand(self, update: Json) -> Heard | None:
        try:
            return self._heard(update["update_id"], update["message"]) if "message" in update else None
        except (KeyError, TypeError, AttributeError, IndexError) as error:  # It must not block those behind it.
            log.warning("Passed over a Telegram update of an unknown shape: %r", error)
            return None

    def _heard(self, update: int, message: Json) -> Heard:
        sender, chat = message.get("from", {"is_bot": True}), message["chat"]
        topic = f"/{message['message_thread_id']}" if message.get("is_topic_message") else ""
        text, mentions = _text_of(message), 0
        if name := self._me.get("username"):
            mentions = len(re.findall(ours := rf"(?i)@{re.escape(name)}\b", text))
            text = re.sub(rf"{ours}[ ,:]*" if text.startswith("@") else rf"{ours}(?=\s|$)", "", text, count=1)
        # In a topic, every message counts as a reply to the one that opened it.
        quoted = message.get("reply_to_message", {})
        quoted = {} if "forum_topic_created" in quoted else quoted
        answers_us = bool(quoted) and quoted.get("from", {}).get("id") == self._me.get("id")
        outside = f"The message that this replies to:\n{_text_of(quoted)}" if _text_of(quoted) else ""
        if "forward_origin" in message and text:
            text, outside = "", f"A forwarded message:\n{text}"
        return Heard(
            id=f"telegram:{update}-{message.get('message_id', 0)}",
            channel="telegram",
            address=f"{chat['id']}{topic}",
            user=str(sender.get("id")),
            author=sender.get("username") or sender.get("first_name") or str(sender.get("id")),
            text=text,
            is_from_bot=sender.get("is_bot", False),
            is_addressed=chat.get("type", "private") == "private" or answers_us or mentions > 0,
            parent=str(chat["id"]),
            outside=outside,
            attachments=tuple(_attachment(kind, message[kind]) for kind in _MEDIA if kind in message),
        )

    async def _call(self, method: str, **options: Any) -> Any:
        answer = await base.request(self._session, "POST", f"{self._api}/bot{self._token}/{method}", **options)
        body = answer.json if isinstance(answer.json, dict) else {}
        if body.get("ok"):
            return body.get("result")
        status, details = body.get("error_code", answer.status), body.get("parameters", {})
        moved = details.get("migrate_to_chat_id")
        hint = f"The chat is now telegram:{moved}" if moved else _HINTS.get(status)
        cause = ". ".join(filter(None, (body.get("description"), hint)))
        raise answer._replace(status=status).failure("Telegram", cause, details.get("retry_after", 0))


def _where(address: str) -> Json:
    chat, _, topic = address.partition("/")
    return {"chat_id": chat if chat.startswith("@") else int(chat)} | (
        {"message_thread_id": int(topic)} if topic else {}
    )


def _text_of(message: Json) -> str:
    """With the targets of its links, which the text itself lacks."""
    text = message.get("text") or message.get("caption") or message.get("sticker", {}).get("emoji", "")
    if place := message.get("location"):
        text = f"[Location: {place['latitude']}, {place['longitude']}]"
    entities = message.get("entities") or message.get("caption_entities") or ()
    return "\n".join([text, *(f"[Link: {entity['url']}]" for entity in entities if "url" in entity)])


def _attachment(kind: str, media: Any) -> Attachment:
    file = media[-1] if kind == "photo" else media  # A photo comes in several sizes, the largest last.
    return Attachment(file.get("file_name") or _MEDIA[kind], file.get("file_size", 0), file["file_id"])
