"""What a Telegram message holds, as text and files. A kind that we do not know is shown as its JSON."""

import json
from collections.abc import Iterator
from typing import Any

from heartbeatd.gateway.services.messages import Attachment
from heartbeatd.gateway.services.shapes import Json

_FILE_NAMES = {
    "photo": "photo.jpg",
    "voice": "voice.ogg",
    "voice_note": "voice.ogg",
    "audio": "audio.mp3",
    "video": "video.mp4",
    "video_note": "video.mp4",
    "animation": "animation.mp4",
    "live_photo": "video.mp4",
}
# Fields that tell about a message, and are not what was sent.
_ENVELOPE = frozenset(
    """
    message_id message_thread_id direct_messages_topic from sender_chat sender_boost_count sender_business_bot
    date business_connection_id chat origin forward_origin forward_from forward_from_chat forward_from_message_id
    forward_signature forward_sender_name forward_date is_topic_message is_automatic_forward reply_to_message sender_tag
    external_reply quote reply_to_story reply_to_checklist_task_id reply_to_poll_option_id via_bot edit_date
    has_protected_content is_from_offline is_paid_post media_group_id author_signature paid_star_count entities
    caption_entities link_preview_options effect_id show_caption_above_media has_media_spoiler reply_markup text caption
    """.split()  # noqa: SIM905
)
# Telegram reports these events in a person's name, but nobody said anything.
_EVENTS = frozenset(
    """
    new_chat_members left_chat_member new_chat_title new_chat_photo delete_chat_photo group_chat_created
    supergroup_chat_created channel_chat_created message_auto_delete_timer_changed migrate_to_chat_id
    migrate_from_chat_id pinned_message connected_website write_access_allowed proximity_alert_triggered boost_added
    chat_background_set chat_owner_left chat_owner_changed checklist_tasks_done checklist_tasks_added poll_option_added
    poll_option_deleted forum_topic_created forum_topic_edited forum_topic_closed forum_topic_reopened
    general_forum_topic_hidden general_forum_topic_unhidden video_chat_scheduled video_chat_started video_chat_ended
    video_chat_participants_invited paid_message_price_changed direct_message_price_changed
    """.split()  # noqa: SIM905
)
_SPOKEN = ("voice", "voice_note", "video_note")
_PREVIEWS = ("thumbnail", "thumb", "cover", "sticker")  # Not worth a download.
_LOOKS = ("type", "size", "name", "align", "valign", "zoom", "width", "height", "has_spoiler", "is_open", "is_rtl")
ODD_SHAPE = (KeyError, TypeError, AttributeError, IndexError, ValueError, RecursionError)


def is_event(message: Json) -> bool:
    return not _EVENTS.isdisjoint(message)


def words_of(message: Json) -> str:
    """What was typed."""
    return str(message.get("text") or message.get("caption") or "")


def text_of(message: Json) -> str:
    """The words, whatever else is no file, and the targets of the links, which the words lack."""
    kinds = {} if message.get("text") else _kinds(message)
    entities = message.get("entities") or message.get("caption_entities") or ()
    links = [f"[Link: {entity['url']}]" for entity in entities if "url" in entity]
    return "\n".join(filter(None, [words_of(message), *(_shown(*each) for each in kinds.items()), *links]))


def files_of(message: Json) -> list[Attachment]:
    found = {file.source: file for kind, value in _kinds(message).items() for file in _files(kind, value)}
    return list(found.values())


def name_of(origin: Json) -> str:
    """Of whoever first sent what is forwarded or quoted."""
    who = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {}
    return str(who.get("title") or who.get("username") or who.get("first_name") or origin.get("sender_user_name") or "")


def _kinds(message: Json) -> Json:
    # For old bots, Telegram repeats a venue as a location, and an animation as a document.
    repeated = {"location" if "venue" in message else "", "document" if "animation" in message else ""}
    return {kind: value for kind, value in message.items() if kind not in _ENVELOPE and kind not in repeated}


def _is_file(value: Any) -> bool:
    if isinstance(value, list):  # A photo comes in several sizes, the largest last.
        return bool(value) and all(_is_file(each) and "width" in each for each in value)
    return isinstance(value, dict) and "file_id" in value


def _files(kind: str, value: Any) -> Iterator[Attachment]:
    if kind in _PREVIEWS:
        return
    if isinstance(value, list):
        for each in value[-1:] if kind == "photo" else value:
            yield from _files(kind, each)
    elif _is_file(value):
        name, size = value.get("file_name") or _FILE_NAMES.get(kind, "file"), value.get("file_size")
        yield Attachment.of(str(name), size, str(value["file_id"]), is_voice=kind in _SPOKEN)
    elif isinstance(value, dict):
        for inner, each in value.items():
            yield from _files(inner, each)


def _shown(kind: str, value: Any) -> str:
    try:
        match kind:
            case "rich_message":
                return _blocks(value["blocks"]) or _as_json(kind, value)
            case "sticker":
                return f"[Sticker: {value['emoji']}]" if "emoji" in value else "[Sticker]"
            case "location":
                return f"[Location: {value['latitude']}, {value['longitude']}]"
            case "venue":
                return f"[Venue: {value['title']}, {value['address']}]\n{_shown('location', value['location'])}"
            case "poll":
                options = [f"- {option['text']}" for option in value["options"]]
                return "\n".join(filter(None, [f"[Poll: {value['question']}]", value.get("description"), *options]))
    except ODD_SHAPE:
        return _as_json(kind, value)
    return "" if _is_file(value) or (kind == "photo" and any(_files(kind, value))) else _as_json(kind, value)


def _as_json(kind: str, value: Any) -> str:
    return f"[{kind.replace('_', ' ').capitalize()}: {json.dumps(value, ensure_ascii=False)}]"


def _blocks(blocks: list[Json]) -> str:
    return "\n\n".join(filter(None, map(_block, blocks)))


def _block(block: Json) -> str:
    """One block of a rich message, as Markdown."""
    match block.get("type"):
        case "heading":
            return f"{'#' * min(block.get('size', 1), 6)} {_inline(block['text'])}"
        case "pre":
            return f"```{block.get('language', '')}\n{_inline(block['text'])}\n```"
        case "divider":
            return "---"
        case "list":
            return "\n".join(map(_item, block["items"]))
        case "table":
            rows = [f"| {' | '.join(_inline(cell.get('text', '')) for cell in row)} |" for row in block["cells"]]
            return "\n".join(filter(None, [_inline(block.get("caption", "")), *rows]))
    text = "\n".join(filter(None, (_part(name, value) for name, value in block.items() if name not in _LOOKS)))
    return "> " + text.replace("\n", "\n> ") if "quot" in block.get("type", "") else text


def _part(name: str, value: Any) -> str:
    if name == "blocks":
        return _blocks(value)
    if name == "caption" and isinstance(value, dict) and "type" not in value:
        return _block(value)
    if name in ("text", "summary", "caption", "credit", "expression"):
        return _inline(value)
    return _shown(name, value)


def _item(item: Json) -> str:
    box = ""
    if item.get("has_checkbox"):
        box = "[x] " if item.get("is_checked") else "[ ] "
    return f"{item.get('label') or '-'} {box}" + _blocks(item["blocks"]).replace("\n", "\n  ")


def _inline(text: Any) -> str:
    if isinstance(text, list):
        return "".join(map(_inline, text))
    if not isinstance(text, dict):
        return str(text)
    if text.get("type") == "anchor":
        return ""
    inner = text.get("text", text.get("alternative_text", text.get("expression")))
    words = _as_json(text.get("type", "text"), text) if inner is None else _inline(inner)
    if target := text.get("url") or text.get("email_address") or text.get("phone_number"):
        return words if target == words else f"{words} ({target})"
    mark = {"code": "`", "strikethrough": "~~"}.get(text.get("type", ""), "")  # The styles that change the meaning.
    return f"{mark}{words}{mark}"
