"""Buttons in Telegram: an inline keyboard, and the callback queries that it sends."""

from collections.abc import Awaitable, Callable
from typing import Any

from heartbeatd.base.text import one_line
from heartbeatd.gateway.services import shapes
from heartbeatd.gateway.services.buttons import Buttons, choices_for, command_for
from heartbeatd.gateway.services.messages import ChatMessage
from heartbeatd.gateway.services.shapes import Json
from heartbeatd.gateway.services.telegram.fields import AS_HTML, address_of, where_is

_LONGEST_ANSWER = 190  # Of 200, which leaves room for wide characters.


class TelegramButtons(Buttons):
    """`send` calls a method for a chat, and `call` any other."""

    longest_text = 4096

    def __init__(
        self, send: Callable[[str, str, Callable[[Json], Json]], Awaitable[Any]], call: Callable[..., Awaitable[Any]]
    ) -> None:
        self._send = send
        self._call = call

    async def send(self, address: str, text: str, request: str, nonce: str) -> tuple[str, float]:
        row = [{"text": label, "callback_data": data} for label, data in choices_for(request).items()]
        fields = AS_HTML | {"text": text, "reply_markup": {"inline_keyboard": [row]}}
        sent = shapes.fields(await self._send(address, "sendMessage", lambda where: {"json": where | fields}))
        # The chat goes with the id, which means another message once a group has become a supergroup.
        chat = shapes.number(shapes.fields(sent.get("chat")).get("id")) or address.partition("/")[0]
        return f"{chat}/{shapes.number(sent.get('message_id'))}", 0

    async def remove(self, address: str, message: str, text: str) -> None:
        chat, _, id = message.partition("/")
        where = where_is(chat) | {"message_id": int(id)}
        fields = AS_HTML | {"text": text, "reply_markup": {"inline_keyboard": []}}
        await self._call("editMessageText", object, json=where | fields)

    def press_in(self, query: Json) -> ChatMessage:
        async def tell(text: str) -> None:
            answer = {"callback_query_id": query["id"], "text": one_line(text, _LONGEST_ANSWER)}
            await self._call("answerCallbackQuery", object, json=answer)

        sender, message = query["from"], query["message"]
        return ChatMessage(
            id=f"telegram:press-{query['id']}",
            channel="telegram",
            address=address_of(message),
            user=str(sender["id"]),
            author=str(sender.get("username") or sender.get("first_name") or sender["id"]),
            text=command_for(query.get("data")),
            is_from_bot=bool(sender.get("is_bot")),
            is_addressed=True,
            parent=str(message["chat"]["id"]),
            tell_presser=tell,
        )
