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

from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.gateway.inbound.commands import command_in
from heartbeatd.gateway.paths import Places
from heartbeatd.gateway.secrets import explain
from heartbeatd.gateway.services import shapes
from heartbeatd.gateway.services.base import Hear, Heard, Json, Refused, TryAgain
from heartbeatd.gateway.services.slack import parsing
from heartbeatd.gateway.services.slack.api import Api
from heartbeatd.store import records

log = logging.getLogger(__name__)

_KEPT = 50  # Channels, and as many threads.
_LONGEST_BACK_OFF = 300  # Times retry_delay.
_TIME_FOR_A_FIRST_MESSAGE = 10
_Ts = Annotated[str, msgspec.Meta(pattern=r"^[0-9]+\.[0-9]+$")]


class _Memory(records.Versioned):
    chats: dict[str, _Ts] = {}  # For each channel and thread, the `ts` of its last message. Oldest first.


class Intake:
    """Passes on each channel's messages in order, and remembers how far it has come."""

    def __init__(self, settings: GatewaySettings, api: Api) -> None:
        assert settings.slack
        self._section = settings.slack
        self._retry_delay = settings.delivery.retry_delay
        self._api = api
        self._places = Places()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # By channel.
        self._behind: dict[str, str] = {}  # The chats with something still to fetch, and from where.
        self.me = ""

    def note_break(self) -> None:
        self._behind = self._memory.chats | self._behind

    def chats_behind(self) -> list[str]:
        """Channels before threads, and the last used first."""
        last_first = list(self._behind)[::-1]
        return sorted(last_first, key=lambda chat: "/" in chat)

    async def take(self, event: Json, hear: Hear) -> None:
        if parsing.is_whole(event):
            async with self._turns[event["channel"]]:
                await self._take(event, hear)

    async def catch_up(self, chat: str, hear: Hear) -> None:
        """Until it is done. Between tries, new messages get their turn."""
        for failures in count():
            try:
                async with self._turns[chat.partition("/")[0]]:
                    await self._fetch_missed(chat, hear)
                    del self._behind[chat]
                return
            except Refused as error:
                log.warning("Cannot fetch what was missed in slack:%s: %s", chat, error)
                del self._behind[chat]
                return
            except TryAgain as error:
                if not failures:
                    log.warning("Cannot yet fetch what was missed in slack:%s: %s", chat, error)
                await asyncio.sleep(error.after or min(2**failures, _LONGEST_BACK_OFF) * self._retry_delay)

    async def _fetch_missed(self, chat: str, hear: Hear) -> None:
        for message in await self._after(chat, self._behind[chat]):
            await self._take(message, hear)
            if message.get("reply_count") and "/" not in chat:  # A thread that began during the break.
                for reply in await self._after(f"{chat}/{message['ts']}", message["ts"]):
                    await self._take(reply, hear)
            self._behind[chat] = message["ts"]
            self._move(chat, message["ts"])

    async def _after(self, chat: str, last: str) -> list[Json]:
        found = [each | {"channel": chat.partition("/")[0]} for each in await self._api.messages_after(chat, last)]
        newer = [each for each in found if parsing.is_whole(each) and Decimal(each["ts"]) > Decimal(last)]
        return sorted(newer, key=lambda each: Decimal(each["ts"]))

    async def _take(self, event: Json, hear: Hear) -> None:
        if not (heard := parsing.understand(event, self.me)):
            return
        known, command = self._memory.chats, command_in(heard.text)
        is_command = bool(command and command.is_marked)  # The agent sees nothing of it, so its thread stays new.
        if heard.in_thread and heard.address not in known and self._is_for_us(heard):
            heard = await self._with_first_message(heard)
        was_for_us = await hear(heard)
        # What was passed over once must not be taken later, under other settings.
        moved = {heard.address if heard.in_thread else heard.parent} & known.keys()
        if was_for_us:
            moved |= ({heard.parent} if is_command else {heard.parent, heard.address}) - known.keys()
        for chat in moved - self._behind.keys():
            self._move(chat, event["ts"])

    def _is_for_us(self, heard: Heard) -> bool:
        is_listed = heard.parent in self._section.chats or heard.address in self._section.chats
        return heard.user in self._section.allow and not heard.is_from_bot and (heard.is_addressed or is_listed)

    async def _with_first_message(self, heard: Heard) -> Heard:
        """An event does not hold what it replies to."""
        channel, _, thread = heard.address.partition("/")
        try:
            async with asyncio.timeout(_TIME_FOR_A_FIRST_MESSAGE):
                answer = await self._api.call("conversations_replies", channel=channel, ts=thread, limit=1)
        except (Refused, TryAgain, TimeoutError) as error:
            why = "no answer came in time" if isinstance(error, TimeoutError) else explain(error)
            log.warning("Cannot fetch the first message of %s: %s", heard.route, why)
            note = f"[The message that this replies to could not be fetched: {why}]"
            return heard._replace(outside=shapes.lines(heard.outside, note))
        first = next((each for each in shapes.objects(answer.get("messages")) if each.get("ts") == thread), {})
        return parsing.as_reply_to(heard, first, self.me)

    def _move(self, chat: str, ts: str) -> None:
        chats = self._memory.chats
        chats[chat] = max(chats.pop(chat, ts), ts, key=Decimal)
        for old in [each for each in chats if ("/" in each) == ("/" in chat)][:-_KEPT]:
            del chats[old]
        records.save(self._places.slack, self._memory)

    @cached_property
    def _memory(self) -> _Memory:
        consequence = "Slack messages from while the gateway was down are not fetched"
        return self._places.load(self._places.slack, _Memory, consequence) or _Memory()
