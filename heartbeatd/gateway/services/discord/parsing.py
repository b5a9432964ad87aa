"""What a Discord message says, whatever its kind."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from heartbeatd.gateway.services.messages import Attachment, ChatMessage
from heartbeatd.gateway.services.shapes import Json, fields, items, lines, number, objects, text

# Pins, joins, boosts and the like, which Discord writes in a person's name. A type that is not known is heard.
_NOTICES = {*range(1, 19), 22, *range(24, 33), *range(36, 40), 44, 46}
_VOICE_MESSAGE = 1 << 13
_HIDDEN = "[Discord hid this message from you. The sender must mention you by name, and not by your role]"
_UNKNOWN = "[A Discord message of a kind that cannot be shown]"


class View(NamedTuple):
    """What the connection knows, and a message does not say."""

    me: str
    roles: list[str]  # Completing the bot's name often picks its role instead.
    parent: str  # Of a thread.
    is_direct: bool
    may_read_content: bool


def is_whole(message: Json) -> bool:
    return str(message.get("id")).isdecimal() and str(message.get("channel_id")).isdecimal()


def parse_message(message: Json, view: View) -> ChatMessage | None:
    """None for what no person wrote."""
    if number(message.get("type")) in _NOTICES:
        return None
    author, quoted = fields(message.get("author")), fields(message.get("referenced_message"))
    ours = "|".join([rf"<@!?{view.me}> ?", *(rf"<@&{role}> ?" for role in view.roles)])
    written, mentions = re.subn(ours, "", text(message.get("content")))
    is_named = mentions > 0 or any(each.get("id") == view.me for each in objects(message.get("mentions")))
    has_our_role = any(role in view.roles for role in items(message.get("mention_roles")))
    answers_us = fields(quoted.get("author")).get("id") == view.me
    is_addressed = view.is_direct or is_named or has_our_role or answers_us

    others = [("The message that this replies to", each) for each in (quoted, *_forwarded_in(quoted)) if each]
    others += [("A forwarded message", each) for each in _forwarded_in(message)]
    outside = [f"{label}:\n{shown}" for label, each in others if (shown := _all_of(each))]
    outside += [f"An embed:\n{shown}" for shown in _embeds(message) if shown]
    files = _files(message) + [file.passed_on() for each in _forwarded_in(message) for file in _files(each)]
    quoted_files = [file for each in (quoted, *_forwarded_in(quoted)) for file in _files(each)]

    said = lines(written, *_extras(message))
    if not (said or files or outside or mentions):
        if view.is_direct or view.may_read_content or is_named:
            said = _UNKNOWN
        elif is_addressed:
            said = _HIDDEN
    return ChatMessage(
        id=f"discord:{message['id']}",
        channel="discord",
        address=str(message["channel_id"]),
        user=str(author.get("id")),
        author=text(author.get("username")),
        text=said,
        is_from_bot=bool(author.get("bot") or message.get("webhook_id")),
        is_addressed=is_addressed,
        parent=view.parent,
        in_thread=bool(view.parent),
        outside="\n\n".join(outside),
        attachments=tuple(files),
        quoted_attachments=tuple(quoted_files),
        our_words=text(quoted.get("content")) if answers_us else "",
    )


def _forwarded_in(message: Json) -> list[Json]:
    return [fields(each.get("message")) for each in objects(message.get("message_snapshots"))]


def _files(message: Json) -> list[Attachment]:
    files, is_voice = objects(message.get("attachments")), bool(number(message.get("flags")) & _VOICE_MESSAGE)
    return [Attachment.of(each.get("filename"), each.get("size"), each.get("url"), is_voice) for each in files]


def _all_of(message: Json) -> str:
    names = [each.label for each in _files(message)]
    return lines(message.get("content"), *_extras(message), *_embeds(message), *names)


def _extras(message: Json) -> Iterator[str]:
    for sticker in objects(message.get("sticker_items")):
        yield f"[Sticker: {text(sticker.get('name'))}]"
    if poll := fields(message.get("poll")):
        yield f"[Poll: {text(fields(poll.get('question')).get('text'))}]"
        for answer in objects(poll.get("answers")):
            media = fields(answer.get("poll_media"))
            yield f"- {text(media.get('text')) or text(fields(media.get('emoji')).get('name'))}"
    yield from _components(message.get("components"))


def _components(components: object) -> Iterator[str]:
    """An app may write its whole message in these."""
    for each in objects(components):
        yield lines(each.get("content"), each.get("label"), each.get("url"), fields(each.get("file")).get("url"))
        yield from _components(each.get("components"))


def _embeds(message: Json) -> Iterator[str]:
    """Their pictures are named and not fetched, since they can be on any host."""
    for embed in objects(message.get("embeds")):
        yield lines(
            fields(embed.get("author")).get("name"),
            *(embed.get(key) for key in ("title", "url", "description")),
            *(f"{text(each.get('name'))}: {text(each.get('value'))}" for each in objects(embed.get("fields"))),
            *(fields(embed.get(key)).get("url") for key in ("image", "video")),
            fields(embed.get("footer")).get("text"),
        )
