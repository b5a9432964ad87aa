"""Slack, in Socket Mode. slack-sdk's socket client is not used, since it hides failures."""

import asyncio
import time
import warnings
from collections.abc import Callable

import aiohttp
from yarl import URL

from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.config.values import Size
from heartbeatd.gateway import markup
from heartbeatd.gateway.files import Upload
from heartbeatd.gateway.secrets import reveal_token
from heartbeatd.gateway.services import shapes, transport
from heartbeatd.gateway.services.base import ChatService
from heartbeatd.gateway.services.errors import Limited, Refused, TryAgain
from heartbeatd.gateway.services.messages import Attachment, Receiver
from heartbeatd.gateway.services.shapes import Json
from heartbeatd.gateway.services.slack.api import Api
from heartbeatd.gateway.services.slack.buttons import SlackButtons
from heartbeatd.gateway.services.slack.intake import Intake

_PAUSE = 1  # Between messages in one channel.
_RENEW_STATUS = 45  # It lapses after two minutes, so one renewal may fail.
_SCOPES = {
    "chat:write": "to answer",
    "channels:history": "to read channels",
    "groups:history": "to read private channels",
    "im:history": "to read direct messages",
    "mpim:history": "to read group messages",
    "files:read": "to receive files",
    "files:write": "to send files",
    "im:write": "to send files to a member ID",
}
_WORKING = "eyes"
_USERS = ("U", "W")  # How their ids start.


class Slack(ChatService):
    """A Slack app."""

    def __init__(self, settings: GatewaySettings, session: aiohttp.ClientSession) -> None:
        assert settings.slack
        self._session = session
        self._api = f"{settings.slack.api_url.rstrip('/')}/"
        self._token = reveal_token(settings.slack.token, "slack.token")
        self._app_token = reveal_token(settings.slack.app_token, "slack.app_token")
        self._web = Api(self._api, self._token, session)
        self.buttons: SlackButtons = SlackButtons(self._web, _PAUSE)
        self._intake = Intake(settings, self._web)
        self._was_asked_to_reconnect = False
        self._direct_chats: dict[str, str] = {}  # By user.
        self._marked: dict[tuple[str, str], float] = {}  # When work was last shown, by address and message.
        # Its successor, agents.sessions.setStatus, is only for apps that are declared as agents. A plain bot is not.
        warnings.filterwarnings("ignore", r"assistant\.threads\.setStatus is deprecated")

    def render(self, markdown: str) -> list[str]:
        return markup.for_slack(markdown)

    async def send_text(self, address: str, text: str, nonce: str) -> float:
        channel, _, thread = address.partition("/")
        sent = await self._web.post(address, text)
        if channel.startswith(_USERS) and shapes.text(sent.get("channel")).startswith("D"):
            self._direct_chats[channel] = sent["channel"]  # Which spares an app the scope im:write.
        if thread:  # A message clears the thread's status.
            self._marked = {key: at for key, at in self._marked.items() if key[0] != address}
        return _PAUSE

    async def send_file(self, address: str, upload: Upload, nonce: str) -> float:
        channel, _, thread = address.partition("/")
        if channel.startswith(_USERS):
            channel = await self._direct_chat_with(channel)
        slot = await self._web.call("files_getUploadURLExternal", filename=upload.name, length=len(upload.data))
        url, id = (shapes.required(slot, key, "Slack") for key in ("upload_url", "file_id"))
        answer = await transport.request(self._session, "POST", url, data=upload.data, timeout=transport.SLOW)
        if answer.status != 200:
            raise answer.failure("Slack")
        files = [{"id": id, "title": upload.name}]
        await self._web.call("files_completeUploadExternal", files=files, channel_id=channel, thread_ts=thread or None)
        return _PAUSE

    async def typing(self, address: str, message: str) -> None:
        """Apps have no typing sign. A thread can show a status; elsewhere the message gets a reaction."""
        shown = self._marked.get((address, message))
        if shown is None or ("/" in address and time.monotonic() - shown >= _RENEW_STATUS):
            if message:
                self._marked[address, message] = time.monotonic()
            await self._show(address, message, is_working=True)

    async def stop_typing(self, address: str, message: str) -> None:
        self._marked.pop((address, message), None)
        await self._show(address, message, is_working=False)

    def is_direct(self, address: str) -> bool:
        return address.startswith(("D", *_USERS))

    async def post_progress(self, address: str, text: str) -> str:
        sent = await self._web.post(address, text)
        # An edit needs the chat's own id, where a post also takes a user's id or a name.
        return f"{shapes.text(sent.get('channel')) or address.partition('/')[0]}/{shapes.required(sent, 'ts', 'Slack')}"

    async def edit_progress(self, message: str, text: str) -> None:
        channel, _, ts = message.partition("/")
        await self._web.edit(channel, ts, text)

    async def delete_progress(self, message: str) -> None:
        channel, _, ts = message.partition("/")
        try:
            await self._web.call("chat_delete", channel=channel, ts=ts)
        except Refused as error:
            if "message_not_found" not in str(error):
                raise

    async def download(self, attachment: Attachment, limit: Size) -> bytes:
        if not attachment.source:
            raise Refused("Slack gave no address for it")
        url = URL(attachment.source)
        is_slack = url.scheme == "https" and (url.host or "").endswith(".slack.com")
        if not (is_slack or (url.absolute and url.origin() == URL(self._api).origin())):
            raise Refused("it is not stored at Slack")  # The token goes with the request.
        answer = await transport.fetch(
            self._session, str(url), limit, headers={"Authorization": f"Bearer {self._token}"}
        )
        if answer.headers.get("Content-Type", "").startswith("text/html") and len(answer.body) != attachment.size:
            raise Refused("Slack sent its sign-in page. The app needs the scope files:read")
        return answer.body

    async def check(self) -> str:
        me = await self._web.call("auth_test")
        shapes.required(me, "user_id", "Slack")
        await self._socket_url()
        found = f"signed in as {me.get('user')} in {me.get('team')}"
        missing = [f"{scope} ({use})" for scope, use in _SCOPES.items() if scope not in self._web.scopes]
        if self._web.scopes and missing:
            raise Limited(f"{found}, but the app lacks the scope {', '.join(missing)}")
        return found

    async def listen(self, receive: Receiver, on_working: Callable[[], None]) -> None:
        intake = self._intake
        if not self._was_asked_to_reconnect:  # Slack repeats what falls in so short a gap.
            intake.note_break()
        self._was_asked_to_reconnect = False
        intake.me = intake.me or shapes.required(await self._web.call("auth_test"), "user_id", "Slack")
        url = await self._socket_url()
        async with self._session.ws_connect(url, heartbeat=30, proxy=transport.proxy_for(url)) as socket:
            try:
                # Envelopes are handled side by side: a slow one must not keep us from answering pings.
                async with asyncio.TaskGroup() as handling:
                    behind = intake.chats_behind()
                    catching_up = [handling.create_task(intake.catch_up(chat, receive)) for chat in behind]
                    reason = None
                    while reason is None and (frame := await socket.receive()).type is aiohttp.WSMsgType.TEXT:
                        envelope = shapes.fields(shapes.parse_json(frame.data.encode(), object))
                        if envelope.get("type") == "hello":
                            on_working()
                        elif envelope.get("type") == "disconnect":
                            reason = shapes.text(envelope.get("reason"))
                        elif "envelope_id" in envelope:
                            handling.create_task(self._handle(socket, envelope, receive))
                    for task in catching_up:
                        task.cancel()
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
        if reason not in ("warning", "refresh_requested"):
            raise TryAgain(f"Slack closed the connection ({reason})" if reason else "Slack closed the connection")
        self._was_asked_to_reconnect = True

    async def _handle(self, socket: aiohttp.ClientWebSocketResponse, envelope: Json, receive: Receiver) -> None:
        payload = shapes.fields(envelope.get("payload"))
        event = shapes.fields(payload.get("event"))
        if press := self.buttons.press_in(payload):
            await receive(press)
        if event.get("type") in ("message", "app_mention"):
            await self._intake.take(event, receive)
        await socket.send_json({"envelope_id": envelope["envelope_id"]})

    async def _show(self, address: str, message: str, is_working: bool) -> None:
        channel, _, thread = address.partition("/")
        if thread:
            status = "is working…" if is_working else ""
            await self._web.call("assistant_threads_setStatus", channel_id=channel, thread_ts=thread, status=status)
        elif message.startswith("slack:"):
            method = "reactions_add" if is_working else "reactions_remove"
            await self._web.call(method, channel=channel, timestamp=message.rpartition(":")[2], name=_WORKING)

    async def _direct_chat_with(self, user: str) -> str:
        """A text can be sent to a user's id, but a file cannot."""
        if user not in self._direct_chats:
            opened = await self._web.call("conversations_open", users=user)
            self._direct_chats[user] = shapes.required(opened.get("channel"), "id", "Slack")
        return self._direct_chats[user]

    async def _socket_url(self) -> str:
        return shapes.required(await self._web.call("apps_connections_open", app_token=self._app_token), "url", "Slack")
