"""Turns Telegram's updates into chat messages: who said what, and whether to us."""

import re

from heartbeatd.gateway.services.messages import Attachment, ChatMessage
from heartbeatd.gateway.services.shapes import Json
from heartbeatd.gateway.services.telegram import content
from heartbeatd.gateway.services.telegram.fields import address_of
from heartbeatd.gateway.services.telegram.pieces import id_of, joined

_COMMAND_FOR_A_BOT = re.compile(r"/\w+@\w+(?!\S)", re.ASCII)
_ESSENTIALS = ("message_id", "from", "chat", "is_topic_message", "message_thread_id")


def parse_message(updates: list[Json], me: Json) -> ChatMessage | None:
    """The updates are the pieces of one message; most often there is one. None if nobody said anything to us."""
    messages = joined([update["message"] for update in updates])
    first = messages[0]
    if content.is_event(first):
        return None
    sender, chat = first.get("from", {"is_bot": True}), first["chat"]
    is_private = chat.get("type", "private") == "private"
    text = "\n".join(filter(None, map(content.text_of, messages)))
    is_mentioned = False
    if name := me.get("username"):
        ours = rf"(?i)@{re.escape(name)}\b"
        pieces = [content.words_of(update["message"]) for update in updates]
        is_mentioned = any(re.search(ours, each) for each in (text, *pieces))
        text = re.sub(rf"{ours}[ ,:]*" if text.startswith("@") else rf"{ours}(?=\s|$)", "", text, count=1)
    if _COMMAND_FOR_A_BOT.match(text) and not (is_mentioned or is_private):
        return None

    reply = next((each for each in messages if _replied_to(each) or "external_reply" in each), first)
    outside, quoted_files = _quoted_by(reply)
    replied_to = _replied_to(reply)
    answers_us = bool(replied_to) and replied_to.get("from", {}).get("id") == me.get("id")
    files = [file for message in messages for file in content.files_of(message)]
    if "forward_origin" in first:
        files = [file.passed_on() for file in files]
        outside.append(f"A forwarded message{_from(first['forward_origin'])}:\n{text or '[A file]'}")
        text = ""
    return ChatMessage(
        id=f"telegram:{id_of(updates[0])}",
        channel="telegram",
        address=address_of(first),
        user=str(sender.get("id")),
        author=str(sender.get("username") or sender.get("first_name") or sender.get("id")),
        text=text,
        is_from_bot=sender.get("is_bot", False),
        is_addressed=is_private or answers_us or is_mentioned,
        parent=str(chat["id"]),
        outside="\n\n".join(outside),
        attachments=tuple(files),
        quoted_attachments=tuple(quoted_files),
        our_words=content.words_of(replied_to) if answers_us else "",
    )


def bare(update: Json) -> Json:
    """Only who said which words where, for a message whose other fields cannot be read."""
    message = update["message"]
    kept = {name: message[name] for name in _ESSENTIALS if name in message}
    kept["text"] = f"{content.words_of(message)}\n[Part of this message could not be read]"
    if "forward_origin" in message:
        kept["forward_origin"] = {}
    return update | {"message": kept}


def _replied_to(message: Json) -> Json:
    """In a topic, every message counts as a reply to the one that opened it."""
    replied_to: Json = message.get("reply_to_message") or {}
    return {} if "forum_topic_created" in replied_to else replied_to


def _quoted_by(message: Json) -> tuple[list[str], list[Attachment]]:
    elsewhere = message.get("external_reply") or {}
    story = {"story": message["reply_to_story"]} if "reply_to_story" in message else {}
    texts, files = [], []
    if original := _replied_to(message) or elsewhere or story:
        files = content.files_of(original)
        lines = [content.text_of(original), *(file.label for file in files)]
        shown = "\n".join(filter(None, lines)) or "[Telegram does not pass on its text]"
        origin = original.get("origin") or original.get("forward_origin") or {}
        texts.append(f"The message{_from(origin)} that this replies to:\n{shown}")
    if quote := content.text_of(message.get("quote") or {}):
        texts.append(f"The part of it that the sender quotes:\n{quote}")
    return texts, files


def _from(origin: Json) -> str:
    return f" from {name}" if (name := content.name_of(origin)) else ""
