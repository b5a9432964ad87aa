"""Calls to Slack's Web API, with every way of failing turned into `Refused` or `TryAgain`."""

from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from heartbeatd.gateway.services import shapes, transport
from heartbeatd.gateway.services.errors import Refused, TryAgain, as_failures
from heartbeatd.gateway.services.shapes import Json

_PASSING = ("ratelimited", "rate_limited", "internal_error", "fatal_error", "service_unavailable", "request_timeout")
_HINTS = {"not_in_channel": ". Invite the app to the channel", "invalid_auth": ". Check [slack] token and app_token"}
_NOT_THE_API = "which is not how its API answers. Check api_url, and any proxy"
_PAGE = 200


class Api:
    """slack-sdk makes the calls."""

    def __init__(self, url: str, token: str, session: aiohttp.ClientSession) -> None:
        self._web = AsyncWebClient(token, url, session=session, retry_handlers=[])
        self._web.proxy = transport.proxy_for(url)
        self.scopes: set[str] = set()  # The bot's, once an answer has named them.

    async def call(self, method: str, **arguments: Any) -> Json:
        try:
            with as_failures():
                answer = await getattr(self._web, method)(**arguments)
        except SlackApiError as error:
            raise _failure(error.response) from None
        except (AttributeError, TypeError, ValueError, RecursionError):  # The library takes each answer for an object.
            raise TryAgain(f"Slack answered with no JSON object, {_NOT_THE_API}") from None
        if method == "auth_test":
            self.scopes = set(answer.headers.get("X-OAuth-Scopes", "").replace(",", " ").split())
        return shapes.fields(answer.data)

    async def post(self, address: str, text: str, **more: Any) -> Json:
        """With no pings and no previews."""
        channel, _, thread = address.partition("/")
        quietly = {"link_names": False, "unfurl_links": False, "unfurl_media": False}
        return await self.call(
            "chat_postMessage", channel=channel, thread_ts=thread or None, text=text, **quietly, **more
        )

    async def edit(self, channel: str, ts: str, text: str, **more: Any) -> None:
        """Unlike a post, an edit is parsed unless it says otherwise."""
        await self.call("chat_update", channel=channel, ts=ts, text=text, parse="none", link_names=False, **more)

    async def messages_after(self, chat: str, last: str) -> list[Json]:
        """Of a channel or a thread, in no certain order. A thread's first message comes whatever `last` is."""
        channel, _, thread = chat.partition("/")
        method, where = ("conversations_replies", {"ts": thread}) if thread else ("conversations_history", {})
        found: list[Json] = []
        cursor, used = None, {""}
        while cursor not in used:
            page = await self.call(method, channel=channel, oldest=last, limit=_PAGE, cursor=cursor, **where)
            found += shapes.objects(page.get("messages"))
            used.add(cursor or "")
            cursor = shapes.text(shapes.fields(page.get("response_metadata")).get("next_cursor"))
        return found


def _failure(answer: Any) -> Refused | TryAgain:
    status = getattr(answer, "status_code", None) or getattr(answer, "status", 0)
    data = shapes.fields(getattr(answer, "data", None))
    code, after = shapes.text(data.get("error")), transport.retry_after(getattr(answer, "headers", {}))
    if code in _PASSING or status == 429 or status >= 500:
        return TryAgain(f"Slack answered {code or status}", after)
    if status == 413:
        return Refused("Slack answered 413: it is too large", status)
    if not code:
        return TryAgain(f"Slack answered {status} with neither `ok` nor `error`, {_NOT_THE_API}", after)
    needed = f". The app needs the scope {data['needed']}" if data.get("needed") else ""
    return Refused(f"Slack answered {code}{needed}{_HINTS.get(code, '')}")
