"""Telegram, through its Bot API and long polling."""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import aiohttp

from heartbeatd.base.routes import Route
from heartbeatd.base.text import DAY
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.config.values import Size
from heartbeatd.gateway import markup
from heartbeatd.gateway.files import Upload
from heartbeatd.gateway.moves import Moves
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.gateway.secrets import reveal_token
from heartbeatd.gateway.services import shapes, transport
from heartbeatd.gateway.services.base import ChatService
from heartbeatd.gateway.services.errors import Refused, TryAgain
from heartbeatd.gateway.services.messages import Attachment, Receiver
from heartbeatd.gateway.services.shapes import Json
from heartbeatd.gateway.services.telegram.buttons import TelegramButtons
from heartbeatd.gateway.services.telegram.content import ODD_SHAPE
from heartbeatd.gateway.services.telegram.fields import AS_HTML, NO_PREVIEW, where_is
from heartbeatd.gateway.services.telegram.parsing import bare, parse_message
from heartbeatd.gateway.services.telegram.pieces import Pieces
from heartbeatd.store.files import TooLarge, open_checked

log = logging.getLogger(__name__)

_POLL_SECONDS = 25
_LEAST_BETWEEN_EMPTY_POLLS = 0.05
_OFFSET_KEPT = 3 * DAY  # Updates are kept for a day, and after a quiet week their ids restart at random.
_MOST_UPDATES = 100  # In one poll.
_HINTS = {
    401: "Check [telegram] token",
    404: "Check [telegram] token and api_url",
    409: "Another program is polling with this token, or the bot has a webhook. Stop that, or use another bot",
}


class _Moved(Refused):
    """The group has become a supergroup."""

    def __init__(self, to: int) -> None:
        super().__init__(f"the chat has become telegram:{to}")
        self.to = to


class Telegram(ChatService):
    """A Telegram bot."""

    def __init__(self, settings: GatewaySettings, session: aiohttp.ClientSession) -> None:
        assert settings.telegram
        self._session = session
        self._api = settings.telegram.api_url.rstrip("/")
        self._token = reveal_token(settings.telegram.token, "telegram.token")
        self._allow = settings.telegram.allow
        self._paths = GatewayPaths()
        self._moves = Moves(self._paths)
        self.buttons: TelegramButtons = TelegramButtons(self._send, self._call)
        self._me: Json = {}
        self._offset: int | None = None
        self._last_update = 0.0  # By the wall clock, which also runs while the machine sleeps.

    def render(self, markdown: str) -> list[str]:
        return markup.for_telegram(markdown)

    async def send_text(self, address: str, text: str, nonce: str) -> float:
        async def send(fields: Json) -> None:
            await self._send(address, "sendMessage", lambda where: {"json": where | fields})

        try:
            await send(AS_HTML | {"text": text})
        except Refused as error:
            if not re.search("parse|entit", str(error), re.IGNORECASE):
                raise
            await send(NO_PREVIEW | {"text": markup.without_html(text)})
        return 0

    async def send_file(self, address: str, upload: Upload, nonce: str) -> float:
        def options(where: Json) -> Json:
            return {"data": transport.form_with("document", upload, **where), "timeout": transport.SLOW}

        await self._send(address, "sendDocument", options)
        return 0

    async def typing(self, address: str, message: str) -> None:
        await self._send(address, "sendChatAction", lambda where: {"json": where | {"action": "typing"}})

    def is_direct(self, address: str) -> bool:
        return address[:1].isdigit()

    async def post_progress(self, address: str, text: str) -> str:
        # The chat goes with the id, which means another message once a group has become a supergroup.
        where = where_is(self._moves.names(Route.of("telegram", address))[0].address)
        sent = await self._call(
            "sendMessage", dict, json=where | AS_HTML | {"text": text, "disable_notification": True}
        )
        if not (id := shapes.number(sent.get("message_id"))):
            raise Refused("Telegram gave the message no id")
        return f"{where['chat_id']}/{id}"

    async def edit_progress(self, message: str, text: str) -> None:
        await self._change(message, "editMessageText", AS_HTML | {"text": text}, harmless="message is not modified")

    async def delete_progress(self, message: str) -> None:
        await self._change(message, "deleteMessage", {}, harmless="message to delete not found")

    async def download(self, attachment: Attachment, limit: Size) -> bytes:
        # A server of one's own answers only when it has the whole file.
        file = await self._call("getFile", dict, json={"file_id": attachment.source}, timeout=transport.SLOW)
        if not (path := shapes.text(file.get("file_path"))):
            raise Refused("Telegram gave no path for it")
        if not path.startswith("/"):
            return await self._fetch(path, limit)
        try:
            return await asyncio.to_thread(_read_local, path, self._token, limit)
        except TooLarge:
            raise Refused(f"it is larger than {limit}") from None
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", error)
        # The server may be elsewhere, behind a proxy that serves its files by either path.
        for each in dict.fromkeys((path, path.rpartition(f"/{self._token}/")[2])):
            try:
                return await self._fetch(each, limit)
            except Refused as error:
                if not error.status:
                    raise
        raise Refused(f"the Bot API server does not serve it, and its copy at {path} cannot be read: {why}")

    async def check(self) -> str:
        me = await self._who_we_are()
        if (await self._call("getWebhookInfo", dict)).get("url"):
            raise Refused("the bot has a webhook, so it cannot be polled. Call deleteWebhook, or use another bot")
        return f"signed in as @{me['username']}"

    async def listen(self, receive: Receiver, on_working: Callable[[], None]) -> None:
        self._me = self._me or await self._who_we_are()
        pieces = Pieces(self._paths, partial(self._pass_on, receive))
        seconds = 0  # The first poll returns at once, so that a recovery shows at once.
        while True:
            asked_at = monotonic()
            updates = await self._poll(seconds)
            for update in updates:
                await self._take(update, pieces, receive)
                self._offset, self._last_update = update["update_id"] + 1, time.time()
            if len(updates) < _MOST_UPDATES:
                await pieces.finish_quiet(asked_at)
            seconds = 1 if pieces.are_waiting else _POLL_SECONDS
            on_working()
            if not updates:
                await asyncio.sleep(_LEAST_BETWEEN_EMPTY_POLLS)

    async def _who_we_are(self) -> Json:
        me: Json = await self._call("getMe", dict)
        if not isinstance(me.get("username"), str):
            raise TryAgain("Telegram's answer to getMe names no bot. Check [telegram] api_url")
        return me

    async def _poll(self, seconds: int) -> list[Json]:
        if time.time() - self._last_update > _OFFSET_KEPT:
            self._offset = None
        asked: Json = {"timeout": seconds, "allowed_updates": ["message", "callback_query"]}
        if self._offset is not None:
            asked["offset"] = self._offset
        given = await self._call("getUpdates", list, json=asked, timeout=aiohttp.ClientTimeout(total=seconds + 20))
        updates = [each for each in shapes.objects(given) if isinstance(each.get("update_id"), int)]
        if given and not updates:
            raise TryAgain("Telegram's updates have no ids. Check [telegram] api_url")
        return updates

    async def _take(self, update: Json, pieces: Pieces, receive: Receiver) -> None:
        try:
            if "callback_query" in update:
                await receive(self.buttons.press_in(update["callback_query"]))
            if "message" not in update:
                return
            message = update["message"]
            chat = message["chat"]["id"]
            self._note_move(message.get("migrate_from_chat_id", chat), message.get("migrate_to_chat_id", chat))
            if str(message.get("from", {}).get("id")) in self._allow:
                await pieces.add(update)
            else:  # Nothing of a stranger's is stored.
                await self._pass_on(receive, [update])
        except ODD_SHAPE as error:  # It must not block those behind it.
            log.warning("Passed over a Telegram update of an unknown shape: %r", error)

    async def _pass_on(self, receive: Receiver, updates: list[Json]) -> None:
        try:
            message = parse_message(updates, self._me)
        except ODD_SHAPE as error:
            log.warning("Cannot read all of a Telegram message of an unknown shape: %r", error)
            message = parse_message([bare(update) for update in updates], self._me)
        if message:
            await receive(message)

    def _note_move(self, old: object, new: object) -> None:
        if old != new and isinstance(old, int) and isinstance(new, int):
            self._moves.record(Route.of("telegram", str(old)), Route.of("telegram", str(new)))

    async def _fetch(self, path: str, limit: Size) -> bytes:
        return (await transport.fetch(self._session, f"{self._api}/file/bot{self._token}/{path}", limit)).body

    async def _send(self, address: str, method: str, options: Callable[[Json], Json]) -> Any:
        """To the chat under its id of today. `options` makes the request from the fields that name the chat."""
        where = where_is(self._moves.names(Route.of("telegram", address))[0].address)
        try:
            return await self._call(method, object, **options(where))
        except _Moved as moved:
            self._note_move(where["chat_id"], moved.to)
            return await self._call(method, object, **options(where | {"chat_id": moved.to}))

    async def _change(self, message: str, method: str, fields: Json, harmless: str) -> None:
        chat, _, id = message.partition("/")
        try:
            await self._call(method, object, json=where_is(chat) | {"message_id": int(id)} | fields)
        except Refused as error:
            if harmless not in str(error).lower():
                raise

    async def _call(self, method: str, kind: type, **options: Any) -> Any:
        """Returns a result of that kind."""
        answer = await transport.request(self._session, "POST", f"{self._api}/bot{self._token}/{method}", **options)
        body = shapes.fields(answer.json)
        if body.get("ok") and answer.status < 300:
            if not isinstance(body.get("result"), kind):
                raise TryAgain(f"Telegram's answer to {method} is not the Bot API's. Check [telegram] api_url")
            return body.get("result")
        status, details = shapes.number(body.get("error_code")) or answer.status, shapes.fields(body.get("parameters"))
        if moved_to := shapes.number(details.get("migrate_to_chat_id")):
            raise _Moved(moved_to)
        cause = ". ".join(filter(None, (shapes.text(body.get("description")), _HINTS.get(status))))
        raise answer._replace(status=status).failure("Telegram", cause, details.get("retry_after"))


def _read_local(path: str, token: str, limit: Size) -> bytes:
    """A Bot API server keeps a bot's files in a folder that is named by its token. It may point us at no other."""
    names = {token, token.replace(":", "~")}
    with open_checked(Path(path), limit, "the bot's folder", lambda real: bool(names & set(real.parent.parts))) as file:
        return file.read(limit)
