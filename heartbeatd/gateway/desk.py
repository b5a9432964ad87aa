"""Where every chat's messages arrive: who is heard, which agent it is for, and whether it is a command.

Invariant: `Desk.hear` returns only when the message is in an inbox or is known to need none. Only then may its service
acknowledge it.
"""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from weakref import WeakValueDictionary

from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.errors import UsageError
from heartbeatd.gateway import files
from heartbeatd.gateway.access import Access
from heartbeatd.gateway.agents import Agents, Link, NoAgent
from heartbeatd.gateway.commands import Chat, Command, command_in
from heartbeatd.gateway.courier import Courier
from heartbeatd.gateway.health import Health
from heartbeatd.gateway.secrets import explain
from heartbeatd.gateway.services.base import Attachment, ChatService, Heard, Refused, TryAgain, as_failures
from heartbeatd.mail.message import Message
from heartbeatd.text import clip, one_line

log = logging.getLogger(__name__)

_STRANGERS_AN_HOUR = 100
_DOWNLOAD_TRIES = 3
_MOST_ATTACHMENTS = 10
_QUOTE = 8000
_PATIENCE = 30  # Times retry_delay. A restart passes unremarked.


class Desk:
    def __init__(
        self,
        settings: GatewaySettings,
        chats: Mapping[str, ChatService],
        agents: Agents,
        access: Access,
        courier: Courier,
        health: Health,
    ) -> None:
        self._settings = settings
        self._chats = chats
        self._agents = agents
        self._access = access
        self._courier = courier
        self._health = health
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._strangers: dict[str, float] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    async def hear(self, heard: Heard) -> bool:
        """Says whether it was meant for us, by someone who is allowed."""
        section = self._settings.chat_sections[heard.channel]
        mapped = section.chats.get(heard.address) or section.chats.get(heard.parent)
        command = command_in(heard.text) if not heard.attachments else None
        if heard.is_from_bot or not (heard.text.strip() or heard.attachments or heard.outside):
            return False
        is_ours = heard.in_thread and any(self._access.is_recorded(name, heard.route) for name in self._agents.links)
        if not (heard.is_addressed or mapped or is_ours or (command and command.is_marked)):
            return False
        if heard.user not in section.allow:
            self._note_stranger(heard)
            return False
        try:
            link = self._agents.get(mapped or section.agent)
            chat = Chat(heard.written_in, link.client, [each.client for each in self._agents.links.values()])
            if command and not link.has_seen(heard.id) and chat.means(command):
                await self._obey(heard, chat, command)
            else:
                await self._pass_on(heard, link)
        except (NoAgent, UsageError) as error:
            log.error("Cannot pass on a message from %s: %s", heard.route, error)
            self._courier.say(heard.route, f"Your message was not passed on: {error}.")
        return True

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()

    async def _obey(self, heard: Heard, chat: Chat, command: Command) -> None:
        if not self._access.was_command(heard.id):
            self._access.note_command(heard.id)  # First: a cancel that is repeated would hit the next message.
            log.info("User %s gave the command %s in %s", heard.user, command.verb, heard.route)
            self._courier.say(heard.route, await asyncio.to_thread(chat.obey, command))

    async def _pass_on(self, heard: Heard, link: Link) -> None:
        # A message must not overtake an earlier one whose files are still downloading.
        async with self._turns.setdefault(heard.route, asyncio.Lock()):
            if link.has_seen(heard.id) or self._access.was_command(heard.id):
                return
            shown = heard.attachments[:_MOST_ATTACHMENTS]
            notes = [await self._fetch(heard, link, at, each) for at, each in enumerate(shown, 1)]
            if left := len(heard.attachments) - len(shown):
                notes.append(f"[{left} more attachments were not saved: the limit is {_MOST_ATTACHMENTS}]")
            self._access.record(link.name, heard.route, heard.user)
            content = "\n".join([heard.text.strip(), *notes]).strip() or "[The sender passed this on without comment]"
            author, outside = clip(heard.author, 200), clip(heard.outside, _QUOTE)
            await link.accept(
                Message(heard.id, content, 0, heard.channel, heard.address, author, heard.route, outside=outside)
            )
        self._health.counts["received", heard.channel] += 1
        log.info("Passed a message from %s to %s", heard.route, link.name, extra={"message_id": heard.id})
        if heard.route not in self._timers:
            patience = _PATIENCE * self._settings.delivery.retry_delay
            self._timers[heard.route] = asyncio.get_running_loop().call_later(patience, self._explain_wait, heard, link)

    async def _fetch(self, heard: Heard, link: Link, number: int, attachment: Attachment) -> str:
        """Save a file, and return the line that tells the agent of it. A file that cannot be had costs no message."""
        name, limit = files.safe_name(attachment.name), self._settings.delivery.max_file
        why = f"it is larger than {limit}"
        for tried in range(_DOWNLOAD_TRIES if attachment.size <= limit else 0):
            await asyncio.sleep(tried * self._settings.delivery.retry_delay)
            try:
                with as_failures():
                    data = await self._chats[heard.channel].download(attachment, limit)
            except TryAgain as error:
                why = explain(error)
            except Refused as error:
                why = explain(error)
                break
            else:
                return f"[Attached file: {files.keep(link.paths, heard.id, f'{number}-{name}', data)}]"
        log.warning("Did not save an attachment from %s: %s", heard.route, why)
        return f"[The attachment {name} was not saved: {why}]"

    def _explain_wait(self, heard: Heard, link: Link) -> None:
        del self._timers[heard.route]
        status = link.client.status()
        if status.state in ("stopped", "paused", "blocked") and status.queued:
            with suppress(OSError):
                self._courier.say(heard.route, f"{link.name} is {status.state}, so your message waits.")

    def _note_stranger(self, heard: Heard) -> None:
        self._health.counts["ignored", heard.channel] += 1
        now, who = time.monotonic(), f"{heard.channel}:{heard.user}"
        self._strangers = {other: at for other, at in self._strangers.items() if now - at < 3600}
        if who not in self._strangers and len(self._strangers) < _STRANGERS_AN_HOUR:
            self._strangers[who] = now
            log.warning(
                'Ignored %s, who wrote in %s. To allow them, add "%s" to allow in [%s] of gateway.toml, and reload',
                *(repr(one_line(heard.author, 60)), heard.written_in, heard.user, heard.channel),
            )
