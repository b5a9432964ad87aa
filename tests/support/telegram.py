"""Telegram's Bot API on loopback."""

import asyncio
import html
import re
from contextlib import suppress
from itertools import count

from aiohttp import web

from support.double import Double, fields_of

TOKEN = "123456:made-up-Telegram-token"
BOT = {"id": 123456, "is_bot": True, "first_name": "Agent", "username": "agent_bot"}
_TAG = r'<(/?)(b|i|s|u|code|pre|blockquote|a)(?: href="[^"<>]+"| class="language-[^"<>]+")?>'


def shown(markup):
    """The text that Telegram would show. Raises ValueError where it would refuse the markup."""
    open_tags = []
    for closing, name in re.findall(_TAG, markup):
        if closing:
            if not open_tags or open_tags.pop() != name:
                raise ValueError(f"unmatched end tag {name}")
            continue
        outer = set(open_tags) - {"blockquote"}
        in_code = outer & {"code", "pre"} or (name in ("code", "pre") and outer)
        if name in open_tags or (in_code and (outer, name) != ({"pre"}, "code")):
            raise ValueError(f"{name} cannot be inside {open_tags}")
        open_tags.append(name)
    text = re.sub(_TAG, "", markup)
    if open_tags or re.search(r"[<>]|&(?!(lt|gt|amp|quot);)", text):
        raise ValueError("unclosed tag or unescaped character")
    return html.unescape(text)


class Telegram(Double):
    name, user, chat = "telegram", 4711, "4711"

    def __init__(self):
        super().__init__()
        self.updates = []  # Those that are not confirmed.
        self.update_ids = count(1000)
        self.polls = 0
        self.offset = None  # That of the last poll.
        self.poll_status = 0  # Polls fail with this while it is set.
        self.refuses_html = False
        self._message_ids = count(1)
        self._arrived = asyncio.Event()

    def settings(self, **more):
        return {"token": TOKEN, "api_url": self.url, "allow": [self.user], "agent": "coder", **more}

    def say(self, text, chat=None, user=None, bot=False, mention=False, file=None, **more):
        user, chat = user or self.user, int(chat or user or self.user)
        message = {
            "message_id": next(self._message_ids),
            "from": {"id": user, "is_bot": bot, "first_name": f"user{user}"},
            "chat": {"id": chat, "type": "private" if chat > 0 else "supergroup"},
            "caption" if file else "text": f"@{BOT['username']} " * mention + text,
            **more,
        }
        if file:
            self.files[id := f"f{len(self.files)}"] = file[1]
            message["document"] = {"file_id": id, "file_name": file[0]}
        self.push(update := {"update_id": next(self.update_ids), "message": message})
        return update

    def push(self, update):
        async def add():
            self.updates.append(update)
            self._arrived.set()

        self.call(add())

    def routes(self):
        return [web.route("*", "/bot{token}/{method}", self._method), web.get(f"/file/bot{TOKEN}/{{id}}", self._file)]

    async def _file(self, request):
        return await self.file_response(request.match_info["id"])

    async def _method(self, request):
        method, (fields, file) = request.match_info["method"], await fields_of(request)
        if request.match_info["token"] != TOKEN:
            return _error(401, "Unauthorized")
        if method == "getUpdates":
            return await self._poll(fields)
        if method in ("sendMessage", "sendDocument"):
            return self._send(fields, file)
        if method == "sendChatAction":
            self.typing.append(_chat_of(fields))
        return _ok({"getMe": BOT, "getFile": {"file_path": fields.get("file_id")}}.get(method, {}))

    async def _poll(self, fields):
        self.polls, self.offset = self.polls + 1, fields.get("offset")
        self.updates = [each for each in self.updates if each["update_id"] >= fields.get("offset", 0)]
        if not self.updates and not self.poll_status:
            self._arrived.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._arrived.wait(), min(fields.get("timeout", 0), 0.25))
        if self.poll_status:
            return _error(self.poll_status, "Conflict: terminated by other getUpdates request")
        return _ok(self.updates[:100])

    def _send(self, fields, file):
        status, after = self.fault_for(chat := _chat_of(fields))
        if status:
            return _error(status, "Bad Request: chat not found" if status == 400 else "Try later", after)
        text, is_html = fields.get("text", ""), fields.get("parse_mode") == "HTML"
        if is_html and self.refuses_html:
            return _error(400, "Bad Request: can't parse entities")
        try:
            text = shown(text) if is_html else text
            if not file and not (text.strip() and len(text.encode("utf-16-le")) <= 2 * 4096):
                raise ValueError("the text is empty or too long")
        except ValueError as error:
            self.violations.append(str(error))
            return _error(400, f"Bad Request: can't parse entities: {error}")
        self.accept(chat, text, fields, file)
        return _ok({"message_id": next(self._message_ids)})


def _chat_of(fields):
    return "/".join(str(fields[key]) for key in ("chat_id", "message_thread_id") if key in fields)


def _ok(result):
    return web.json_response({"ok": True, "result": result})


def _error(status, description, after=0):
    more = {"parameters": {"retry_after": after}} if after else {}
    return web.json_response({"ok": False, "error_code": status, "description": description, **more}, status=status)
