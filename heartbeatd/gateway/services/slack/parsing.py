"""What a Slack message says, whatever its kind."""

import html
import re
from collections.abc import Iterator

from heartbeatd.gateway.services.messages import Attachment, ChatMessage
from heartbeatd.gateway.services.shapes import Json, fields, items, lines, objects, text

# Joins, edits, pins and the like, which Slack writes in a person's name. A subtype that is not known is heard.
_NOTICE = re.compile(
    r"(channel|group|message|bot|app_conversation|sh_room|huddle|tabbed_canvas)_.*"
    r"|(un)?pinned_item|reminder_add|assistant_app_thread|tombstone|ekm_access_denied|joiner_notification.*"
)
_UNKNOWN = "[A Slack message of a kind that cannot be shown]"
_DEEPEST = 20


def is_whole(event: Json) -> bool:
    return bool(text(event.get("channel")) and re.fullmatch(r"[0-9]+\.[0-9]+", text(event.get("ts"))))


def parse_message(event: Json, me: str) -> ChatMessage | None:
    """None for what no person wrote."""
    if event.get("hidden") or _NOTICE.fullmatch(text(event.get("subtype"))):
        return None
    channel, user, thread = event["channel"], text(event.get("user")), thread_of(event)
    is_direct = event.get("channel_type") == "im" or channel.startswith("D")
    ours = rf"<@{re.escape(me)}(?:\|[^>]*)?> ?"
    # Before unescaping, so that a mention which is only quoted is none.
    written, mentions = re.subn(ours, "", _written(event))
    said, outside, files = _plain(written), "\n\n".join(_attached(event)), _files(event)
    if not (said.strip() or outside or files or mentions):
        said = _UNKNOWN
    return ChatMessage(
        # Not the event's id: a mention comes as two events, with one each.
        id=f"slack:{channel}:{event['ts']}",
        channel="slack",
        address=channel if is_direct and not thread else f"{channel}/{thread or event['ts']}",
        user=user,
        author=text(fields(event.get("user_profile")).get("name")) or user,
        text=said,
        is_from_bot=bool(event.get("bot_id")) or user in ("", me),
        is_addressed=is_direct or mentions > 0 or event.get("parent_user_id") == me,
        parent=channel,
        in_thread=bool(thread),
        opens_thread=not (thread or is_direct),
        is_reached_by_user=is_direct,
        outside=outside,
        attachments=tuple(files),
    )


def thread_of(event: Json) -> str:
    """The thread that it is a reply in. In history, a thread's first message names itself."""
    return "" if event.get("thread_ts") == event["ts"] else text(event.get("thread_ts"))


def as_reply_to(message: ChatMessage, first: Json, me: str) -> ChatMessage:
    """With the words and the files of its thread's first message."""
    files = _files(first)
    shown = lines(_plain(_written(first)), *_attached(first), *(each.label for each in files))
    outside = lines(message.outside, f"The message that this replies to:\n{shown}" if shown else "")
    our_words = _plain(_written(first)) if first.get("user") == me else ""
    return message._replace(outside=outside, quoted_attachments=tuple(files), our_words=our_words)


def _is_pasted(attachment: Json) -> bool:
    is_foreign = any(attachment.get(key) for key in ("is_share", "is_msg_unfurl", "from_url", "app_unfurl_url"))
    return not is_foreign and any(each.get("type") == "table" for each in objects(attachment.get("blocks")))


def _written(message: Json) -> str:
    """In Slack's markup. `text` repeats the rich text, but lacks tables and other blocks."""
    written, blocks = text(message.get("text")), objects(message.get("blocks"))
    for pasted in filter(_is_pasted, objects(message.get("attachments"))):
        blocks += objects(pasted.get("blocks"))
    shown = [_block(each) for each in blocks if not (written.strip() and each.get("type") == "rich_text")]
    return lines(written, *(each for each in shown if each != written))


def _attached(message: Json) -> Iterator[str]:
    """What others wrote: forwards, previews of links, and apps' cards."""
    for each in objects(message.get("attachments")):
        if _is_pasted(each):
            continue
        originals = [fields(block.get("message")) for block in objects(each.get("message_blocks"))]
        blocks = [block for source in (each, *originals) for block in objects(source.get("blocks"))]
        shown = lines(
            *(each.get(key) for key in ("pretext", "title", "title_link")),
            _written({"text": each.get("text"), "blocks": blocks, "attachments": each.get("attachments")}),
            *(f"{text(field.get('title'))}: {text(field.get('value'))}" for field in objects(each.get("fields"))),
            each.get("image_url"),
        )
        label = "A forwarded message" if each.get("is_share") or each.get("is_msg_unfurl") else "An attachment"
        if shown := shown or text(each.get("fallback")):
            yield f"{label}:\n{_plain(shown)}"


def _files(message: Json) -> list[Attachment]:
    forwarded = [file for each in objects(message.get("attachments")) for file in objects(each.get("files"))]
    return [*map(_file, objects(message.get("files"))), *(_file(each).passed_on() for each in forwarded)]


def _file(file: Json) -> Attachment:
    is_clip = file.get("subtype") == "slack_audio"
    return Attachment.of(file.get("name"), file.get("size"), file.get("url_private"), is_voice=is_clip)


def _block(block: object, depth: int = 0) -> str:
    """A block or an element, in Slack's markup. Of a kind that is not known, whatever text it has."""
    if isinstance(block, str):
        return html.escape(block, quote=False)
    if not isinstance(block, dict) or depth > _DEEPEST:
        return ""

    def each_of(value: object) -> list[str]:
        return [_block(each, depth + 1) for each in items(value)]

    match block.get("type"):
        case "mrkdwn":
            return text(block.get("text"))
        case "user":
            return f"<@{block.get('user_id')}>"
        case "channel":
            return f"<#{block.get('channel_id')}>"
        case "emoji":
            return f":{block.get('name')}:"
        case "link":
            return f"<{_block(block.get('url'), depth + 1)}|{_block(block.get('text'), depth + 1)}>"
        case "raw_number":
            return _block(str(block.get("text") or block.get("value", "")))
        case "rich_text_section" | "rich_text_preformatted" | "rich_text_quote":
            return "".join(each_of(block.get("elements")))
        case "rich_text_list":
            return lines(*(f"- {each}" for each in each_of(block.get("elements"))))
    rows = [" | ".join(cell.replace("\n", " ") for cell in each_of(row)) for row in items(block.get("rows"))]
    if isinstance(block.get("text"), str) and not rows and "elements" not in block:
        return _block(block["text"])  # Even if it is only a space between two words.
    own = [block.get(key) for key in ("title", "text", "alt_text", "image_url", "url")]
    return lines(*each_of(own), *each_of(block.get("fields")), *each_of(block.get("elements")), *rows)


def _plain(markup: str) -> str:
    return html.unescape(re.sub(r"<((?:https?|mailto):[^|>]*)(?:\|([^>]*))?>", _link_as_text, markup))


def _link_as_text(link: re.Match[str]) -> str:
    """Slack turns what looks like a host, such as main.py, into a link. The sender's own word is what counts."""
    target, label = link[1], link[2]
    if not label:
        return target
    return label if re.sub(r"^\w+:(//)?", "", target) == label or target == label else f"{label} ({target})"
