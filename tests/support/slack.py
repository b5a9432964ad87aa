"""Slack's Web API and Socket Mode on loopback."""

import html
import json
import re
import time
from collections import Counter
from decimal import Decimal
from itertools import count

from aiohttp import web

from support.double import Double, fields_of

TOKEN, APP_TOKEN, BOT = "xoxb-made-up-1234", "xapp-made-up-1234", "UBOT"
SCOPES = {"app_mentions:read", "chat:write", "files:read", "files:write", "im:write", "reactions:write"}
SCOPES |= {f"{kind}:history" for kind in ("channels", "groups", "im", "mpim")}
_PAGE = 15  # Slack may give fewer than were asked for.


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
        self.history = []
        self.history_faults = []  # The Retry-After of a 429 for each of the next requests for history.
        self.scopes = set(SCOPES)
        self.largest_file = 1 << 30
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
            event |= {"subtype": "file_share", "files": [self.attachment(*file)]}
        self.history.append(event)
        self.push(event)
        if mention:
            self.push(event | {"type": "app_mention"})
        return event

    def press(self, id, data, user=None):
        channel, _, thread = re.sub("^U", "D", self.visible[id].chat).partition("/")
        user, press = str(user or self.user), f"e{next(self._ids)}"
        payload = {
            "type": "block_actions",
            "user": {"id": user, "username": f"user{user.removeprefix('U')}"},
            "channel": {"id": channel},
            "message": {"ts": id, **({"thread_ts": thread} if thread else {})},
            "actions": [{"type": "button", "value": data, "action_ts": f"1700000002.{next(self._ids):06}"}],
        }
        self.presses[press] = time.monotonic()
        self.call(self.socket.send_json({"envelope_id": press, "type": "interactive", "payload": payload}))

    def attachment(self, name, data):
        self.files[id := str(len(self.files))] = data
        return {"name": name, "url_private": f"{self.url}/files/{id}"}

    def give_up(self):
        """After some minutes, Slack repeats an event no more."""
        self.unacknowledged.clear()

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
        is_too_large = len(self._uploads[request.match_info["name"]]) > self.largest_file
        return web.Response(status=413) if is_too_large else web.Response(text="OK")

    async def _method(self, request):
        method, (fields, _) = request.match_info["method"], await fields_of(request)
        token = fields.get("token") or request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token != (APP_TOKEN if method == "apps.connections.open" else TOKEN):
            return _error("invalid_auth")
        chat = "/".join(fields[key] for key in ("channel", "channel_id", "thread_ts") if fields.get(key))
        if (scope := _scope_for(method, chat)) and scope not in self.scopes:
            return web.json_response({"ok": False, "error": "missing_scope", "needed": scope})
        match method:
            case "auth.test":
                answer = _ok(user_id=BOT, user="agent", team="team")
                answer.headers["x-oauth-scopes"] = ",".join(self.scopes)
                return answer
            case "conversations.open":
                return _ok(channel={"id": f"D{fields['users'][1:]}"})
            case "conversations.history" | "conversations.replies":
                return self._history(fields)
            case "apps.connections.open":
                return _ok(url=f"{self.url.replace('http', 'ws')}/socket")
            case "chat.postMessage":
                return self._send(chat, fields)
            case "chat.postEphemeral":
                self.told.append(shown(fields["text"]))
            case "chat.update" | "chat.delete":
                return self._change("edit" if method == "chat.update" else "delete", fields)
            case "assistant.threads.setStatus" | "reactions.add" | "reactions.remove":
                (self.typing if fields.get("status") or method == "reactions.add" else self.cleared).append(chat)
            case "files.getUploadURLExternal":
                return _ok(upload_url=f"{self.url}/upload/{fields['filename']}", file_id=fields["filename"])
            case "files.completeUploadExternal":
                if not re.fullmatch(r"[CGDZ][A-Z0-9]+", fields["channel_id"]):
                    return _error("invalid_arguments")
                name = json.loads(fields["files"])[0]["id"]
                self.accept(chat, "", fields, (name, self._uploads[name]))
            case _:
                return _error("unknown_method")
        return _ok()

    def _history(self, fields):
        """A channel's comes newest first and without replies. A thread's always starts with its first message."""
        if self.history_faults:
            return _error("ratelimited", 429, {"Retry-After": self.history_faults.pop()})
        here = [each for each in self.history if each["channel"] == fields["channel"]]
        replies = Counter(each.get("thread_ts") for each in here)
        newer = [each for each in here if Decimal(each["ts"]) > Decimal(fields.get("oldest", 0))]
        if thread := fields.get("ts"):
            if not (found := [each for each in here if each["ts"] == thread]):
                return _error("thread_not_found")
            found += [each for each in newer if each.get("thread_ts") == thread]
        else:
            found = [each for each in reversed(newer) if "thread_ts" not in each]
        start = int(fields.get("cursor", 0))
        end = start + min(int(fields.get("limit", 100)), _PAGE)
        page = [{key: each[key] for key in each.keys() - {"channel", "channel_type"}} for each in found[start:end]]
        for each in page:
            if replies[each["ts"]]:
                each |= {"thread_ts": each["ts"], "reply_count": replies[each["ts"]]}
        more = end < len(found)
        return _ok(messages=page, has_more=more, response_metadata={"next_cursor": str(end) if more else ""})

    def _send(self, chat, fields):
        status, after = self.fault_for(chat)
        if status == 400:
            return _error("channel_not_found")
        is_hasty = any(each.chat == chat and time.monotonic() - each.at < 0.9 for each in self.sent[-20:])
        if status or is_hasty:
            return _error("ratelimited", status or 429, {"Retry-After": str(after or 1)})
        if self.refuses_buttons and fields.get("blocks"):
            return _error("invalid_blocks")
        ts = f"1700000001.{next(self._ids):06}"
        try:
            if len(fields["text"]) > 4000 or fields.get("link_names"):
                raise ValueError("too long, or with mentions on")
            self.accept(chat, shown(fields["text"]), fields, id=ts)
            self._take_blocks(ts, fields)
        except ValueError as error:
            self.violations.append(str(error))
        return _ok(channel=re.sub("^U", "D", fields["channel"]), ts=ts)

    def _change(self, kind, fields):
        status, after = self.fault_for_change(kind, ts := fields["ts"])
        if status == 400:
            return _error("cant_update_message" if kind == "edit" else "cant_delete_message")
        if status:
            return _error("ratelimited", status, {"Retry-After": str(after or 1)})
        if fields["channel"][0] not in "CDG":
            return _error("channel_not_found")
        if not any(self.has_message(chat, ts) for chat in (fields["channel"], re.sub("^D", "U", fields["channel"]))):
            return _error("message_not_found")
        if kind == "delete":
            del self.visible[ts]
            return _ok()
        try:
            if len(fields["text"]) > 4000 or fields.get("link_names") or fields.get("parse") != "none":
                raise ValueError("an edit that is too long, or with mentions on")
            self._take_blocks(ts, fields)
            self.rewrite(ts, shown(fields["text"]))
        except ValueError as error:
            self.violations.append(str(error))
        return _ok(channel=fields["channel"], ts=ts)

    def _take_blocks(self, ts, fields):
        blocks = fields.get("blocks", [])
        sections = [each["text"] for each in blocks if each["type"] == "section"]
        if any(len(each["text"]) > 3000 or not each.get("verbatim") for each in sections):
            raise ValueError("a section that is too long, or with mentions on")
        if blocks and [each["text"] for each in sections] != [fields["text"]]:
            raise ValueError("text that the blocks hide")
        buttons = [button for each in blocks if each["type"] == "actions" for button in each["elements"]]
        if len({each["action_id"] for each in buttons}) < len(buttons):
            raise ValueError("two buttons with one action_id")
        self.set_buttons(ts, {each["text"]["text"]: each["value"] for each in buttons}, 2000)

    async def _connection(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self.socket, self.connections = socket, self.connections + 1
        try:
            for envelope in ({"type": "hello"}, *self.unacknowledged.values()):
                await socket.send_json(envelope)
            async for frame in socket:
                self.on_acknowledged()
                if frame.json()["envelope_id"] in self.presses:
                    self.acknowledge(frame.json()["envelope_id"])
                self.unacknowledged.pop(frame.json()["envelope_id"], None)
        finally:
            self.socket = None if self.socket is socket else self.socket
        return socket


def _scope_for(method, chat):
    if method in ("conversations.history", "conversations.replies"):
        return "im:history" if chat[0] == "D" else "channels:history"
    return "im:write" if method == "conversations.open" else None


def _ok(**fields):
    return web.json_response({"ok": True, **fields})


def _error(code, status=200, headers=None):
    return web.json_response({"ok": False, "error": code}, status=status, headers=headers)
