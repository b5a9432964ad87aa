"""Discord. discord.py holds the connection on which messages arrive.

Invariant: a login is in `discord.json` before it is made, because 1,000 in a day reset the token and a crash loop must
not forget them. Discord never repeats a message, so the file also holds the last one taken from each chat, and after a
login whatever came since is fetched.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import aiohttp
import discord
import yarl
from discord.gateway import DiscordWebSocket

from heartbeatd import __version__
from heartbeatd.base.back_off import back_off
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.config.values import Size
from heartbeatd.gateway import markup
from heartbeatd.gateway.files import Upload
from heartbeatd.gateway.paths import GatewayPaths, StateFile
from heartbeatd.gateway.secrets import explain, reveal_token
from heartbeatd.gateway.services import shapes, transport
from heartbeatd.gateway.services.base import ChatService
from heartbeatd.gateway.services.discord import api, parsing
from heartbeatd.gateway.services.discord.buttons import DiscordButtons
from heartbeatd.gateway.services.errors import Halted, Refused, TryAgain, as_failures
from heartbeatd.gateway.services.messages import Attachment, Receiver
from heartbeatd.gateway.services.shapes import Json
from heartbeatd.store import records

log = logging.getLogger(__name__)

_FREE_LOGINS_AN_HOUR = 10
_LONGEST_BETWEEN_LOGINS = 300
_CHATS_CAUGHT_UP = 50
_PAGE = 100
_TRIES_FOR_A_PAGE = 5
_MAY_READ_CONTENT = 1 << 18 | 1 << 19
_BAD_TOKEN = "Discord does not accept the token, so it is not tried again. Correct [discord] token, and reload"
_NEEDS_INTENT = "without a mention, messages in `chats` need the Message Content intent in the developer portal"


class _Memory(records.Versioned):
    """What is kept across restarts, to fetch what was missed."""

    logins: list[float] = []
    chats: dict[str, tuple[int, bool]] = {}  # The last message's id, and whether the chat is direct. Oldest first.


def wait_before_login(logins: list[float], now: float) -> float:
    recent = [at for at in logins if 0 <= now - at < 3600]
    if len(recent) < _FREE_LOGINS_AN_HOUR:
        return 0
    gap = back_off(5, len(recent) - _FREE_LOGINS_AN_HOUR, _LONGEST_BETWEEN_LOGINS)
    return max(0, recent[-1] + gap - now)


class Discord(ChatService):
    """A Discord bot."""

    def __init__(self, settings: GatewaySettings, session: aiohttp.ClientSession) -> None:
        assert settings.discord
        self._session = session
        self._api = settings.discord.api_url.rstrip("/")
        self._has_chats = bool(settings.discord.chats)
        self._token = reveal_token(settings.discord.token, "discord.token")
        self._headers = {"Authorization": f"Bot {self._token}", "User-Agent": f"DiscordBot (heartbeatd, {__version__})"}
        self.buttons: DiscordButtons = DiscordButtons(session, self._api, self._headers)
        self._retry_delay = settings.delivery.retry_delay
        self._content_was_refused = False
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False

    def render(self, markdown: str) -> list[str]:
        return markup.for_discord(markdown)

    async def send_text(self, address: str, text: str, nonce: str) -> float:
        return await self._post(address, text, nonce)

    async def send_file(self, address: str, upload: Upload, nonce: str) -> float:
        return await self._post(address, upload, nonce)

    async def typing(self, address: str, message: str) -> None:
        await api.call(self._session, "POST", f"{self._api}/channels/{address}/typing", headers=self._headers)

    def is_direct(self, address: str) -> bool:
        _, is_direct = self._memory.value.chats.get(address, (0, False))
        return is_direct

    async def post_progress(self, address: str, text: str) -> str:
        path = f"channels/{address}/messages"
        return f"{path}/{await api.post_silently(self._session, f'{self._api}/{path}', text, headers=self._headers)}"

    async def edit_progress(self, message: str, text: str) -> None:
        await api.edit(self._session, f"{self._api}/{message}", text, headers=self._headers)

    async def delete_progress(self, message: str) -> None:
        try:
            await api.call(self._session, "DELETE", f"{self._api}/{message}", headers=self._headers)
        except Refused as error:
            if error.status != 404:
                raise

    async def download(self, attachment: Attachment, limit: Size) -> bytes:
        return (await transport.fetch(self._session, attachment.source, limit)).body

    async def check(self) -> str:
        name = shapes.required(await self._get("users/@me"), "username", "Discord")
        if self._has_chats and not await self._may_read_content():
            raise Refused(f"signed in as {name}, but {_NEEDS_INTENT}")
        return f"signed in as {name}"

    async def listen(self, receive: Receiver, on_working: Callable[[], None]) -> None:
        self._check_pace()
        intents = discord.Intents(guilds=True, guild_messages=True, dm_messages=True)
        intents.message_content = await self._may_read_content() and not self._content_was_refused
        if self._has_chats and not intents.message_content:
            log.warning("In Discord, %s", _NEEDS_INTENT)
        discord.http.Route.BASE = self._api
        DiscordWebSocket.DEFAULT_GATEWAY = yarl.URL(shapes.required(await self._get("gateway/bot"), "url", "Discord"))
        client = _Client(intents, transport.proxy_for(self._api), self._note_login)
        working = asyncio.create_task(self._work(client, receive, on_working))
        pressing = asyncio.create_task(self._take_presses(client, receive))
        connected = asyncio.create_task(client.start(self._token, reconnect=False))
        try:
            done, _ = await asyncio.wait((working, pressing, connected), return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
            raise TryAgain("Discord closed the connection")
        except discord.LoginFailure:
            raise Halted(_BAD_TOKEN) from None
        except discord.ConnectionClosed as error:
            if error.code == 4014 and intents.message_content:
                self._content_was_refused = True
            elif error.code in (4004, 4010, 4011, 4012, 4013, 4014):
                raise Halted(_BAD_TOKEN if error.code == 4004 else f"Discord closed with code {error.code}") from None
            else:
                raise TryAgain(explain(error)) from None
        except discord.DiscordException as error:
            raise TryAgain(explain(error)) from None
        finally:
            working.cancel()
            pressing.cancel()
            connected.cancel()
            await asyncio.gather(working, pressing, connected, return_exceptions=True)
            await client.close()

    async def _work(self, client: "_Client", receive: Receiver, on_working: Callable[[], None]) -> None:
        """One at a time, so that the place kept for a chat never passes a message that is not on disk."""
        while True:
            if (message := await client.arrivals.get()) is not None:
                await self._take(client, [message], receive, is_direct=not message.get("guild_id"))
            else:
                await client.wait_until_ready()  # Until then it is not known which channels are threads.
                await self._catch_up(client, receive)
                on_working()

    async def _take_presses(self, client: "_Client", receive: Receiver) -> None:
        """Apart from the messages, since a press cannot wait until those that were missed are fetched."""
        while True:
            if press := self.buttons.press_in(await client.interactions.get()):
                await receive(press._replace(parent=client.view_of(press.address, is_direct=False).parent))

    async def _catch_up(self, client: "_Client", receive: Receiver) -> None:
        for chat, (last, is_direct) in reversed(list(self._memory.value.chats.items())):
            try:
                while page := await self._page_after(chat, last):
                    await self._take(client, page, receive, is_direct)
                    last = int(page[-1]["id"])
            except Halted:
                raise
            except Refused as error:
                log.warning("Cannot fetch what was missed in discord:%s: %s", chat, error)
                self._memory.value.chats.pop(chat, None)

    async def _page_after(self, chat: str, last: int) -> list[Json]:
        """Oldest first. Short trouble is waited out here, since giving up costs a login."""
        path = f"channels/{chat}/messages?after={last}&limit={_PAGE}"
        for tried in range(1, _TRIES_FOR_A_PAGE + 1):
            try:
                with as_failures():
                    found = shapes.objects(await self._get(path))
                break
            except TryAgain as error:
                if tried == _TRIES_FOR_A_PAGE:
                    raise
                await asyncio.sleep(min(error.after, 60) or tried * self._retry_delay)
        newer = [each for each in found if parsing.is_whole(each) and int(each["id"]) > last]
        return sorted(newer, key=lambda each: int(each["id"]))

    async def _take(self, client: "_Client", messages: list[Json], receive: Receiver, is_direct: bool) -> None:
        """Messages of one chat, in order."""
        for message in filter(parsing.is_whole, messages):
            chat = str(message["channel_id"])
            parsed = parsing.parse_message(message, client.view_of(chat, is_direct))
            was_for_us = parsed is not None and await receive(parsed)
            chats = self._memory.value.chats
            # What was passed over once must not be taken later, under other settings.
            if was_for_us or (chat in chats and message is messages[-1]):
                chats[chat] = max(chats.pop(chat, (0, is_direct)), (int(message["id"]), is_direct))
                self._memory.update(chats=dict(list(chats.items())[-_CHATS_CAUGHT_UP:]))

    @cached_property
    def _memory(self) -> StateFile[_Memory]:
        consequence = "Discord messages from while the gateway was down are not fetched"
        return StateFile(GatewayPaths().discord, _Memory, consequence)

    def _check_pace(self) -> None:
        if wait := wait_before_login(self._memory.value.logins, time.time()):
            raise TryAgain("there were many logins in the last hour, and too many would reset the token", wait)

    def _note_login(self) -> None:
        self._check_pace()
        self._memory.update(logins=[*self._memory.value.logins[-99:], time.time()])

    async def _may_read_content(self) -> bool:
        application = shapes.fields(await self._get("oauth2/applications/@me"))
        return bool(shapes.number(application.get("flags")) & _MAY_READ_CONTENT)

    async def _get(self, path: str) -> Any:
        try:
            return (await api.call(self._session, "GET", f"{self._api}/{path}", headers=self._headers)).json
        except Refused as error:
            if error.status == 401:
                raise Halted(_BAD_TOKEN) from None
            raise

    async def _post(self, address: str, what: str | Upload, nonce: str) -> float:
        url, fields = f"{self._api}/channels/{address}/messages", {"nonce": nonce, "enforce_nonce": True}
        return await api.post(self._session, url, what, fields, headers=self._headers)


class _Client(discord.Client):
    """discord.py's connection, with its messages passed on as they came."""

    def __init__(self, intents: discord.Intents, proxy: str | None, note_login: Callable[[], None]) -> None:
        no_members = discord.MemberCacheFlags.none()
        super().__init__(
            intents=intents, proxy=proxy, max_messages=None, member_cache_flags=no_members, guild_ready_timeout=0.5
        )
        self.arrivals: asyncio.Queue[Json | None] = asyncio.Queue()  # None stands for a new login.
        self._note_login = note_login
        # The library's own reading drops the kinds that it does not know, and ends the connection at an odd one.
        self._connection.parsers["MESSAGE_CREATE"] = self._arrive
        self.interactions: asyncio.Queue[Json] = asyncio.Queue()
        self._connection.parsers["INTERACTION_CREATE"] = self.interactions.put_nowait

    def view_of(self, chat: str, is_direct: bool) -> parsing.View:
        channel = self.get_channel(int(chat))
        return parsing.View(
            me=str(self.user.id) if self.user else "",
            # Of every server, because a fetched message does not say which one it is from.
            roles=[str(guild.self_role.id) for guild in self.guilds if guild.self_role],
            parent=str(channel.parent_id) if isinstance(channel, discord.Thread) else "",
            is_direct=is_direct,
            may_read_content=self.intents.message_content,
        )

    async def before_identify_hook(self, shard_id: int | None, *, initial: bool = False) -> None:
        self._note_login()
        await super().before_identify_hook(shard_id, initial=initial)

    async def on_connect(self) -> None:
        self.arrivals.put_nowait(None)

    def _arrive(self, message: Json) -> None:
        self.loop.call_soon(self.arrivals.put_nowait, message)  # Behind an `on_connect` that is about to run.
