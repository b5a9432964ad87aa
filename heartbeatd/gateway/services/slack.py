"""Slack, in Socket Mode. slack-sdk makes the calls; its socket client is not used, since it hides failures."""

import asyncio
import html
import logging
import re
from collections.abc import Callable
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from yarl import URL

from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.config.values import Size
from heartbeatd.gateway import markup
from heartbeatd.gateway.files import Upload
from heartbeatd.gateway.secrets import reveal_token
from heartbeatd.gateway.services import base
from heartbeatd.gateway.services.base import Attachment, ChatService, Hear, Heard, Json, Refused, TryAgain

log = logging.getLogger(__name__)

_PAUSE = 1  # Between messages in one channel.
_PASSING = ("ratelimited", "rate_limited", "internal_error", "fatal_error", "service_unavailable", "request_timeout")
_FROM_PEOPLE = (None, "file_share", "thread_broadcast", "me_message")
_HINTS = {"not_in_channel": ". Invite the app to the channel", "invalid_auth": ". Check [slack] token and app_token"}
_WORKING = "eyes"


class Slack(ChatService):
    def __init__(self, settings: GatewaySettings, session: aiohttp.ClientSession) -> None:
        assert settings.slack
        self._session = session
        self._api = f"{settings.slack.api_url.rstrip('/')}/"
        self._token = reveal_token(settings.slack.token, "slack.token")
        self._app_token = reveal_token(settings.slack.app_token, "slack.app_token")
        self._web = AsyncWebClient(self._token, self._api, session=session, retry_handlers=[])
        self._web.proxy = base.proxy_for(self._api)
        self._me = ""
        self._marked: set[str] = set()

    def render(self, markdown: str) -> list[str]:
        return markup.for_slack(markdown)

    async def send_text(self, address: str, text: str, nonce: str) -> float:
        channel, _, thread = address.partition("/")
        quietly = {"link_names": False, "unfurl_links": False, "unfurl_media": False}
        await self._call("chat_postMessage", channel=channel, thread_ts=thread or None, text=text, **quietly)
        return _PAUSE

    async def send_file(self, address: str, upload: Upload, nonce: str) -> float:
        channel, _, thread = address.partition("/")
        slot = await self._call("files_getUploadURLExternal", filename=upload.name, length=len(upload.data))
        answer = await base.request(self._session, "POST", slot["upload_url"], data=upload.data, timeout=base.SLOW)
        if answer.status != 200:
            raise answer.failure("Slack")
        files = [{"id": slot["file_id"], "title": upload.name}]
        await self._call("files_completeUploadExternal", files=files, channel_id=channel, thread_ts=thread or None)
        return _PAUSE

    async def typing(self, address: str, message: str) -> None:
        """Apps have no typing sign. A thread can show a status; elsewhere the message gets a reaction."""
        if message not in self._marked:
            self._marked |= {message} - {""}
            await self._show(address, message, is_working=True)

    async def stop_typing(self, address: str, message: str) -> None:
        self._marked.discard(message)
        await self._show(address, message, is_working=False)

    async def download(self, attachment: Attachment, limit: Size) -> bytes:
        url = URL(attachment.source)
        is_slack = url.scheme == "https" and (url.host or "").endswith(".slack.com")
        if not (is_slack or (url.absolute and url.origin() == URL(self._api).origin())):
            raise Refused("it is not stored at Slack")  # The token goes with the request.
        answer = await base.fetch(self._session, str(url), limit, headers={"Authorization": f"Bearer {self._token}"})
        if answer.headers.get("Content-Type", "").startswith("text/html") and len(answer.body) != attachment.size:
            raise Refused("Slack sent its sign-in page. The app needs the scope files:read")
        return answer.body

    async def check(self) -> str:
        me = await self._call("auth_test")
        await self._call("apps_connections_open", app_token=self._app_token)
        return f"signed in as {me.get('user')} in {me.get('team')}"

    async def listen(self, hear: Hear, on_working: Callable[[], None]) -> None:
        self._me = self._me or (await self._call("auth_test"))["user_id"]
        url = (await self._call("apps_connections_open", app_token=self._app_token))["url"]
        async with self._session.ws_connect(url, heartbeat=30, proxy=base.proxy_for(url)) as socket:
            try:
                # Envelopes are handled side by side: a slow one must not keep us from answering pings.
                async with asyncio.TaskGroup() as handling:
                    reason = None
                    while reason is None and (frame := await socket.receive()).type is aiohttp.WSMsgType.TEXT:
                        envelope = frame.json()
                        if envelope.get("type") == "hello":
                            on_working()
                        elif envelope.get("type") == "disconnect":
                            reason = envelope.get("reason", "")
                        elif "envelope_id" in envelope:
                            handling.create_task(self._handle(socket, envelope, hear))
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
        if reason not in ("warning", "refresh_requested"):
            raise TryAgain(f"Slack closed the connection{f' ({reason})' if reason else ''}")

    async def _handle(self, socket: aiohttp.ClientWebSocketResponse, envelope: Json, hear: Hear) -> None:
        event = envelope.get("payload", {}).get("event", {})
        is_message = event.get("type") in ("message", "app_mention") and event.get("subtype") in _FROM_PEOPLE
        if is_message and {"channel", "ts"} <= event.keys():
            await hear(self._heard(event))
        await socket.send_json({"envelope_id": envelope["envelope_id"]})

    def _heard(self, event: Json) -> Heard:
        channel, thread = event["channel"], event.get("thread_ts")
        is_direct = event.get("channel_type") == "im" or channel.startswith("D")
        text, mentions = re.subn(rf"<@{self._me}(?:\|[^>]*)?> ?", "", event.get("text") or "")
        text = re.sub(r"<((?:https?|mailto):[^|>]*)(?:\|([^>]*))?>", _link_as_text, text)
        shared = [each["text"] for each in event.get("attachments", ()) if each.get("is_share") and each.get("text")]
        return Heard(
            # Not the event's id: a mention comes as two events, with one each.
            id=f"slack:{channel}:{event['ts']}",
            channel="slack",
            address=channel if is_direct and not thread else f"{channel}/{thread or event['ts']}",
            user=event.get("user", ""),
            author=event.get("user_profile", {}).get("name") or event.get("user", ""),
            text=html.unescape(text),
            is_from_bot="bot_id" in event or event.get("user") in (None, self._me),
            is_addressed=is_direct or mentions > 0 or event.get("parent_user_id") == self._me,
            parent=channel,
            in_thread=bool(thread),
            opens_thread=not (thread or is_direct),
            is_reached_by_user=is_direct,
            outside="\n\n".join(f"A forwarded message:\n{html.unescape(each)}" for each in shared),
            attachments=tuple(
                Attachment(each.get("name") or "file", each.get("size", 0), each.get("url_private", ""))
                for each in event.get("files", ())
            ),
        )

    async def _show(self, address: str, message: str, is_working: bool) -> None:
        channel, _, thread = address.partition("/")
        if thread:
            status = "is working…" * is_working
            await self._call("assistant_threads_setStatus", channel_id=channel, thread_ts=thread, status=status)
        elif message.startswith("slack:"):
            method = "reactions_add" if is_working else "reactions_remove"
            await self._call(method, channel=channel, timestamp=message.rpartition(":")[2], name=_WORKING)

    async def _call(self, method: str, **arguments: Any) -> Any:
        try:
            return await getattr(self._web, method)(**arguments)
        except SlackApiError as error:
            answer = error.response
        status, data = getattr(answer, "status_code", 0), getattr(answer, "data", None)
        code = data.get("error") if isinstance(data, dict) else None
        if not code or code in _PASSING or status == 429 or status >= 500:
            raise TryAgain(f"Slack answered {code or status or 'with no JSON'}", base.retry_after(answer.headers))
        needed = f". The app needs the scope {answer['needed']}" if answer.get("needed") else ""
        raise Refused(f"Slack answered {code}{needed}{_HINTS.get(code, '')}")


def _link_as_text(link: re.Match[str]) -> str:
    """Slack turns what looks like a host, such as main.py, into a link. The sender's own word is what counts."""
    target, label = link[1], link[2]
    if not label:
        return target
    return label if re.sub(r"^\w+:(//)?", "", target) == label or target == label else f"{label} ({target})"
