"""The fields that several of Telegram's methods share, and a chat's address to and from them."""

from heartbeatd.gateway.services.shapes import Json

# A preview would have Telegram fetch a link that nobody clicked, with whatever the agent put in it.
NO_PREVIEW: Json = {"link_preview_options": {"is_disabled": True}}
AS_HTML: Json = NO_PREVIEW | {"parse_mode": "HTML"}


def address_of(message: Json) -> str:
    topic = f"/{message['message_thread_id']}" if message.get("is_topic_message") else ""
    return f"{message['chat']['id']}{topic}"


def where_is(address: str) -> Json:
    chat, _, topic = address.partition("/")
    where: Json = {"chat_id": chat if chat.startswith("@") else int(chat)}
    return where | {"message_thread_id": int(topic)} if topic else where
