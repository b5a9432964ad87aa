"""Buttons in Slack: a block of actions, and the interactive envelopes that it sends."""

import html

from heartbeatd.gateway.services.buttons import Buttons, choices_for, command_for
from heartbeatd.gateway.services.messages import ChatMessage
from heartbeatd.gateway.services.shapes import Json, fields, objects, text
from heartbeatd.gateway.services.slack.api import Api

_STYLES = {"Approve": "primary", "Deny": "danger"}


class SlackButtons(Buttons):
    """A message's id includes its channel, since what is sent to a user's id arrives in a chat that has another."""

    longest_text = 3000  # Of a section.

    def __init__(self, api: Api, pause: float) -> None:
        self._api = api
        self._pause = pause

    async def send(self, address: str, text: str, request: str, nonce: str) -> tuple[str, float]:
        actions = {"type": "actions", "elements": [_button(*each) for each in choices_for(request).items()]}
        sent = await self._api.post(address, text, blocks=[_section(text), actions])
        return f"{sent.get('channel') or address.partition('/')[0]}:{sent.get('ts')}", self._pause

    async def remove(self, address: str, message: str, text: str) -> None:
        channel, _, ts = message.partition(":")
        await self._api.edit(channel, ts, text, blocks=[_section(text)])

    def press_in(self, payload: Json) -> ChatMessage | None:
        channel, user = text(fields(payload.get("channel")).get("id")), fields(payload.get("user"))
        message, actions = fields(payload.get("message")), objects(payload.get("actions"))
        # A thread's first message names itself, and is in the channel.
        thread = "" if message.get("thread_ts") == message.get("ts") else text(message.get("thread_ts"))

        async def tell(words: str) -> None:
            where = {"channel": channel, "user": user.get("id"), "thread_ts": thread or None}
            await self._api.call("chat_postEphemeral", text=html.escape(words, quote=False), **where)

        if payload.get("type") != "block_actions" or not (channel and actions):
            return None
        return ChatMessage(
            id=f"slack:{channel}:{actions[0].get('action_ts')}",
            channel="slack",
            address=f"{channel}/{thread}" if thread else channel,
            user=text(user.get("id")),
            author=text(user.get("username") or user.get("name") or user.get("id")),
            text=command_for(actions[0].get("value")),
            is_from_bot=False,
            is_addressed=True,
            parent=channel,
            is_reached_by_user=channel.startswith("D"),
            tell_presser=tell,
        )


def _section(markup: str) -> Json:
    return {"type": "section", "text": {"type": "mrkdwn", "text": markup, "verbatim": True}}  # Else names would ping.


def _button(label: str, data: str) -> Json:
    shown = {"type": "plain_text", "text": label}
    return {"type": "button", "text": shown, "style": _STYLES[label], "action_id": label.lower(), "value": data}
