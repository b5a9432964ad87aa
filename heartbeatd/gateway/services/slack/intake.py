"""Taking in Slack's messages, both as they come and from history after a break.

Invariant: the place in `slack.json` for a channel or a thread never passes a message that is not on disk. So while what
was missed there is still to be fetched, new messages are taken but do not move it.
"""

import asyncio
import logging
from collections import defaultdict
from decimal import Decimal
from functools import cached_property
from itertools import count
from typing import Annotated

import msgspec

from heartbeatd.base.back_off import back_off
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.gateway.inbound.commands import command_in
from heartbeatd.gateway.paths import GatewayPaths, StateFile
from heartbeatd.gateway.secrets import explain
from heartbeatd.gateway.services import shapes
from heartbeatd.gateway.services.errors import Refused, TryAgain, as_failures
from heartbeatd.gateway.services.messages import ChatMessage, Receiver
from heartbeatd.gateway.services.shapes import Json
from heartbeatd.gateway.services.slack import parsing
from heartbeatd.gateway.services.slack.api import Api
from heartbeatd.store import records

log = logging.getLogger(__name__)

_KEPT = 50  # Channels, and as many threads.
_LONGEST_BACK_OFF = 300  # Times retry_delay.
_TIME_FOR_A_FIRST_MESSAGE = 10
_Ts = Annotated[str, msgspec.Meta(pattern=r"^[0-9]+\.[0-9]+$")]


class _Memory(records.Versioned):
    """What is kept across restarts, to fetch what was missed."""

    chats: dict[str, _Ts] = {}  # For each channel and thread, the `ts` of its last message. Oldest first.


class Intake:
    """Passes on each channel's messages in order, and remembers how far it has come."""

    def __init__(self, settings: GatewaySettings, api: Api) -> None:
        assert settings.slack
        self._section = settings.slack
        self._retry_delay = settings.delivery.retry_delay
        self._api = api
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # By channel.
        self._behind: dict[str, str] = {}  # The chats with something still to fetch, and from where.
        self.me = ""

    def note_break(self) -> None:
        self._behind = self._memory.value.chats | self._behind

    def chats_behind(self) -> list[str]:
        """Channels before threads, and the last used first."""
        last_first = list(self._behind)[::-1]
        return sorted(last_first, key=lambda chat: "/" in chat)

    async def take(self, event: Json, receive: Receiver) -> None:
        if parsing.is_whole(event):
            async with self._turns[event["channel"]]:
                await self._take(event, receive)

    async def catch_up(self, chat: str, receive: Receiver) -> None:
        """Until it is done. Between tries, new messages get their turn."""
        for failures in count():
            try:
                async with self._turns[chat.partition("/")[0]]:
                    await self._fetch_missed(chat, receive)
                    del self._behind[chat]
                return
            except Refused as error:
                log.warning("Cannot fetch what was missed in slack:%s: %s", chat, error)
                del self._behind[chat]
                return
            except TryAgain as error:
                if not failures:
                    log.warning("Cannot yet fetch what was missed in slack:%s: %s", chat, error)
                await asyncio.sleep(error.after or self._retry_delay * back_off(1, failures, _LONGEST_BACK_OFF))

    async def _fetch_missed(self, chat: str, receive: Receiver) -> None:
        for message in await self._after(chat, self._behind[chat]):
            await self._take(message, receive)
            if message.get("reply_count") and "/" not in chat:  # A thread that began during the break.
                for reply in await self._after(f"{chat}/{message['ts']}", message["ts"]):
                    await self._take(reply, receive)
            self._behind[chat] = message["ts"]
            self._move(chat, message["ts"])

    async def _after(self, chat: str, last: str) -> list[Json]:
        found = [each | {"channel": chat.partition("/")[0]} for each in await self._api.messages_after(chat, last)]
        newer = [each for each in found if parsing.is_whole(each) and Decimal(each["ts"]) > Decimal(last)]
        return sorted(newer, key=lambda each: Decimal(each["ts"]))

    async def _take(self, event: Json, receive: Receiver) -> None:
        if not (message := parsing.parse_message(event, self.me)):
            return
        known, command = self._memory.value.chats, command_in(message.text)
        # The agent sees nothing of a command but `new`, so its thread stays new.
        is_command = bool(command and command.is_marked and command.verb != "new")
        if message.in_thread and message.address not in known and self._is_for_us(message):
            message = await self._with_first_message(message)
        was_for_us = await receive(message)
        # What was passed over once must not be taken later, under other settings.
        moved = {message.address if message.in_thread else message.parent} & known.keys()
        if was_for_us:
            moved |= ({message.parent} if is_command else {message.parent, message.address}) - known.keys()
        for chat in moved - self._behind.keys():
            self._move(chat, event["ts"])

    def _is_for_us(self, message: ChatMessage) -> bool:
        is_listed = message.parent in self._section.chats or message.address in self._section.chats
        return message.user in self._section.allow and not message.is_from_bot and (message.is_addressed or is_listed)

    async def _with_first_message(self, message: ChatMessage) -> ChatMessage:
        """An event does not hold what it replies to."""
        channel, _, thread = message.address.partition("/")
        try:
            with as_failures():
                async with asyncio.timeout(_TIME_FOR_A_FIRST_MESSAGE):
                    answer = await self._api.call("conversations_replies", channel=channel, ts=thread, limit=1)
        except (Refused, TryAgain) as error:
            why = explain(error)
            log.warning("Cannot fetch the first message of %s: %s", message.route, why)
            note = f"[The message that this replies to could not be fetched: {why}]"
            return message._replace(outside=shapes.lines(message.outside, note))
        first = next((each for each in shapes.objects(answer.get("messages")) if each.get("ts") == thread), {})
        return parsing.as_reply_to(message, first, self.me)

    def _move(self, chat: str, ts: str) -> None:
        chats = self._memory.value.chats
        chats[chat] = max(chats.pop(chat, ts), ts, key=Decimal)
        for old in [each for each in chats if ("/" in each) == ("/" in chat)][:-_KEPT]:
            del chats[old]
        self._memory.update(chats=chats)

    @cached_property
    def _memory(self) -> StateFile[_Memory]:
        consequence = "Slack messages from while the gateway was down are not fetched"
        return StateFile(GatewayPaths().slack, _Memory, consequence)
