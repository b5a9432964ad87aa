"""Slack's Web API and Socket Mode on loopback."""

import html
import json
import re
import time
from itertools import count

from aiohttp import web

from support.double import Double, fields_of

TOKEN, APP_TOKEN, BOT = "xoxb-made-up-1234", "xapp-made-up-1234", "UBOT"


def shown(markup):
    """The text with its styling characters. Raises ValueError for what Slack would take as a control sequence."""
    text = re.sub(r"<(?:https?|mailto):[^<>|]+\|([^<>]*)>", r"\1", markup)
    if re.search(r"[<>]|&(?!(lt|gt|amp);)", text):
        raise ValueError("an unescaped character")
    return html.unescape(text)


class Slack(Double):
    name, user, chat = "slack", "U4711", "D4711"

    def __init__(self):
        super().__init__()
        self.unacknowledged = {}  # Sent again on the next connection.
        self.connections = 0
        self.cleared = []
        self.socket = None
        self.on_acknowledged = lambda: None
        self._ids = count(1)
        self._uploads = {}

    def settings(self, **more):
        tokens = {"token": TOKEN, "app_token": APP_TOKEN}
        return {**tokens, "api_url": f"{self.url}/api", "allow": [self.user], "agent": "coder", **more}

    def say(self, text, chat=None, user=None, bot=False, mention=False, file=None, **more):
        chat, text = chat or self.chat, f"<@{BOT}> " * mention + html.escape(text, quote=False)
        event = {"type": "message", "channel": chat, "user": str(user or self.user), "text": text}
        event |= {"ts": f"1700000000.{next(self._ids):06}", "channel_type": "im" if chat[0] == "D" else "channel"}
        event |= more | ({"bot_id": "B1"} if bot else {})
        if file:
            self.files[id := str(len(self.files))] = file[1]
            event |= {"subtype": "file_share", "files": [{"name": file[0], "url_private": f"{self.url}/files/{id}"}]}
        self.push(event)
        if mention:
            self.push(event | {"type": "app_mention"})
        return event

    def push(self, event):
        id = f"e{next(self._ids)}"
        envelope = {"envelope_id": id, "type": "events_api", "payload": {"event_id": f"Ev{id}", "event": event}}
        self.unacknowledged[id] = envelope
        if self.socket is not None:
            self.call(self.socket.send_json(envelope))

    def ask_to_reconnect(self):
        self.call(self.socket.send_json({"type": "disconnect", "reason": "refresh_requested"}))

    def routes(self):
        return [
            web.get("/socket", self._connection),
            web.get("/files/{id}", self._file),
            web.post("/upload/{name}", self._upload),
            web.route("*", "/api/{method}", self._method),
        ]

    async def _file(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return web.Response(text="<html>Sign in</html>", content_type="text/html")
        return await self.file_response(request.match_info["id"])

    async def _upload(self, request):
        self._uploads[request.match_info["name"]] = await request.read()
        return web.Response(text="OK")

    async def _method(self, request):
        method, (fields, _) = request.match_info["method"], await fields_of(request)
        token = fields.get("token") or request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token != (APP_TOKEN if method == "apps.connections.open" else TOKEN):
            return _error("invalid_auth")
        chat = "/".join(fields[key] for key in ("channel", "channel_id", "thread_ts") if fields.get(key))
        match method:
            case "auth.test":
                return _ok(user_id=BOT, user="agent", team="team")
            case "apps.connections.open":
                return _ok(url=f"{self.url.replace('http', 'ws')}/socket")
            case "chat.postMessage":
                return self._send(chat, fields)
            case "assistant.threads.setStatus" | "reactions.add" | "reactions.remove":
                (self.typing if fields.get("status") or method == "reactions.add" else self.cleared).append(chat)
            case "files.getUploadURLExternal":
                return _ok(upload_url=f"{self.url}/upload/{fields['filename']}", file_id=fields["filename"])
            case "files.completeUploadExternal":
                name = json.loads(fields["files"])[0]["id"]
                self.accept(chat, "", fields, (name, self._uploads[name]))
            case _:
                return _error("unknown_method")
        return _ok()

    def _send(self, chat, fields):
        status, after = self.fault_for(chat)
        if status == 400:
            return _error("channel_not_found")
        is_hasty = any(each.chat == chat and time.monotonic() - each.at < 0.9 for each in self.sent[-20:])
        if status or is_hasty:
            return _error("ratelimited", status or 429, {"Retry-After": str(after or 1)})
        try:
            if len(fields["text"]) > 4000 or fields.get("link_names"):
                raise ValueError("too long, or with mentions on")
            self.accept(chat, shown(fields["text"]), fields)
        except ValueError as error:
            self.violations.append(str(error))
        return _ok(ts=f"1700000001.{next(self._ids):06}")

    async def _connection(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self.socket, self.connections = socket, self.connections + 1
        try:
            for envelope in ({"type": "hello"}, *self.unacknowledged.values()):
                await socket.send_json(envelope)
            async for frame in socket:
                self.on_acknowledged()
                self.unacknowledged.pop(frame.json()["envelope_id"], None)
        finally:
            self.socket = None if self.socket is socket else self.socket
        return socket


def _ok(**fields):
    return web.json_response({"ok": True, **fields})


def _error(code, status=200, headers=None):
    return web.json_response({"ok": False, "error": code}, status=status, headers=headers)
