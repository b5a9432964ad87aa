"""Reads a chat message as a command, or as a message for an inbox."""

import json

from heartbeatd.base.text import clip, mend
from heartbeatd.gateway.inbound.commands import Command, command_in
from heartbeatd.gateway.services.messages import ChatMessage
from heartbeatd.mail.message import Message

_QUOTE = 100_000


def command_of(message: ChatMessage) -> Command | None:
    """Only `new` can carry a file, so other words that are about one go to the agent."""
    command = command_in(message.text)
    if command and command.verb == "new":
        return command
    if message.attachments or (command and command.text and message.quoted_attachments):
        return None
    return command


def after_new(message: ChatMessage, command: Command) -> ChatMessage:
    """The first message of the new conversation. A bare `new` has none, whatever it replies to."""
    if command.text or message.attachments:
        return message._replace(text=command.text)
    return message._replace(text="", outside="", quoted_attachments=())


def message_of(message: ChatMessage, thread: str) -> Message:
    text, author = mend(message.text.strip()), mend(clip(message.author, 200))
    outside = mend(clip(message.outside, _QUOTE))
    extra = json.dumps({"userId": message.user}) if message.is_reached_by_user else ""  # For the recap.
    return Message(message.id, text, 0, message.channel, message.address, author, thread, outside=outside, extra=extra)
