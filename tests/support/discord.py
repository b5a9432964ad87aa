"""Discord's API and its gateway socket on loopback."""

import json
import re
import time
from itertools import count

from aiohttp import web

from support.double import Double, fields_of

TOKEN = "made.up.Discord-token"
BOT = {"id": "900", "username": "agent", "discriminator": "0", "avatar": None, "bot": True}
GUILD, CHANNEL, THREAD = "50", "501", "502"
ROLE = "55"  # The one that Discord made for the bot.
_LARGEST_FILE = 10 * 1024 * 1024
_MESSAGE_CONTENT = 1 << 15
_EPOCH = 1420070400000  # An id holds the time since then.


class Discord(Double):
    name, user, chat = "discord", 4711, "77"

    def __init__(self):
        super().__init__()
        self.history = []
        self.logins = []  # The intents of each.
        self.resumes = 0
        self.bad_tokens = 0
        self.flags = 0
        self.history_faults = []  # The `retry_after` of a 429 for each of the next requests for history.
        self.close_on_login = None
        self.socket = None
        self._nonces = set()
        self._ids = count(int(time.time() * 1000 - _EPOCH) << 22)

    def settings(self, **more):
        return {"token": TOKEN, "api_url": f"{self.url}/api/v10", "allow": [self.user], "agent": "coder", **more}

    def say(self, text, chat=None, user=None, bot=False, mention=False, file=None, **more):
        user, chat = str(user or self.user), chat or self.chat
        message = {
            **dict.fromkeys(("tts", "mention_everyone", "pinned"), False),
            "id": str(next(self._ids)),
            "channel_id": chat,
            "type": 0,
            "embeds": [],
            "attachments": [],
            "author": BOT | {"id": user, "username": f"user{user}", "bot": bot},
            "content": f"<@{BOT['id']}> " * mention + text,
            "mentions": [BOT] * mention,
            "mention_roles": re.findall(r"<@&(\d+)>", text),
            "timestamp": "2026-01-01T00:00:00+00:00",
            "edited_timestamp": None,
            **more,
        }
        if len(message["content"]) > 2000:  # As Discord's own client does with a long paste.
            message["content"], file = f"<@{BOT['id']}>" * mention, ("message.txt", text.encode())
        if file:
            message["attachments"] = [self.attachment(*file)]
        self.history.append(message)
        self.push(message)
        return message

    def press(self, id, data, user=None):
        chat, user, press = self.visible[id].chat, str(user or self.user), str(next(self._ids))
        who = {"user": {"id": user, "username": f"user{user}"}}
        interaction = {"id": press, "type": 3, "token": f"t{press}", "channel_id": chat, "message": {"id": id}}
        interaction |= {"data": {"component_type": 2, "custom_id": data}, "application_id": BOT["id"]}
        interaction |= {"guild_id": GUILD, "member": who} if chat in (CHANNEL, THREAD) else who
        self.presses[press] = time.monotonic()
        self.call(self._dispatch(self.socket, "INTERACTION_CREATE", interaction))

    def attachment(self, name, data):
        self.files[id := str(len(self.files))] = data
        url = f"{self.url}/cdn/{id}"
        return {"id": id, "filename": name, "size": 0, "url": url, "proxy_url": url}

    def push(self, message):
        """Like Discord, it keeps nothing for a bot that is away, and hides text from one without the intent."""
        if self.socket is not None:
            if message["channel_id"] in (CHANNEL, THREAD):
                message = self._as_shown(message, self.logins[-1] & _MESSAGE_CONTENT) | {"guild_id": GUILD}
            self.call(self._dispatch(self.socket, "MESSAGE_CREATE", message))

    def _as_shown(self, message, has_intent):
        if has_intent or message["mentions"] or message["channel_id"] not in (CHANNEL, THREAD):
            return message
        hidden = {"content": "", "embeds": [], "attachments": [], "components": []}
        return {key: value for key, value in message.items() if key != "poll"} | hidden

    def hang_up(self, code=4000):
        self.call(self.socket.close(code=code))

    def routes(self):
        return [
            web.get("/socket", self._connection),
            web.get("/cdn/{id}", self._file),
            web.post("/api/webhooks/{chat}/{token}", self._webhook),
            web.route("*", "/api/v10/{path:.*}", self._api),
        ]

    async def _file(self, request):
        return await self.file_response(request.match_info["id"])

    async def _api(self, request):
        if request.headers.get("Authorization") != f"Bot {TOKEN}":
            self.bad_tokens += 1
            return _json({"message": "401: Unauthorized", "code": 0}, 401)
        if not request.headers["User-Agent"].startswith("DiscordBot ("):
            self.violations.append("a wrong User-Agent")
        match request.method, request.match_info["path"].split("/"):
            case "GET", ["users", "@me"]:
                return _json(BOT)
            case "GET", ["oauth2", "applications", "@me"]:
                texts = dict.fromkeys(("name", "description", "verify_key"), "agent")
                switches = dict.fromkeys(("bot_public", "bot_require_code_grant"), False)
                return _json({"id": "900", "icon": None, "owner": BOT, "flags": self.flags, **texts, **switches})
            case "GET", ["gateway", "bot"]:
                return _json({"url": self._socket_url})
            case "GET", ["channels", chat, "messages"]:
                after, limit = int(request.query["after"]), int(request.query["limit"])
                if self.history_faults:
                    return _json(
                        {"message": "You are being rate limited.", "retry_after": self.history_faults.pop()}, 429
                    )
                if not 1 <= limit <= 100:
                    return _json({"message": "Invalid Form Body", "code": 50035}, 400)
                found = [each for each in self.history if each["channel_id"] == chat and int(each["id"]) > after]
                return _json([self._as_shown(each, self.flags) for each in found[:limit][::-1]])  # With no guild_id.
            case "POST", ["channels", chat, "typing"]:
                self.typing.append(chat)
                return web.Response(status=204)
            case "POST", ["channels", chat, "messages"]:
                return await self._send(chat, request)
            case "POST", ["interactions", press, token, "callback"]:
                if token != f"t{press}" or not self.acknowledge(press):
                    return _json({"message": "Unknown interaction", "code": 10062}, 404)
                body = await request.json()
                if body["type"] != 4 or not body["data"]["flags"] & 64 or body["data"]["allowed_mentions"]["parse"]:
                    self.violations.append("an answer to a press that others see")
                self.told.append(body["data"]["content"])
                return web.Response(status=204)
            case "PATCH" | "DELETE", ["channels", chat, "messages", id]:
                return await self._change(chat, id, request)
        return _json({"message": "404: Not Found"}, 404)

    async def _webhook(self, request):
        if request.query.get("wait") != "true":
            self.violations.append("a webhook without wait=true")
        return await self._send(request.match_info["chat"], request)

    async def _send(self, chat, request):
        fields, file = await fields_of(request)
        fields = json.loads(fields["payload_json"]) if file else fields
        status, after = self.fault_for(chat)
        if status:
            return _json({"message": "Unknown Channel", **({"retry_after": after} if after else {})}, status)
        if file and len(file[1]) > _LARGEST_FILE:
            return _json({"message": "Request entity too large", "code": 40005}, 413)
        if self.refuses_buttons and fields.get("components"):
            return _json({"message": "Invalid Form Body", "code": 50035}, 400)
        text, nonce = fields.get("content", ""), fields.get("nonce", "")
        if len(text) > 2000 or not (text.strip() or file) or len(nonce) > 25:
            self.violations.append("an invalid body")
            return _json({"message": "Invalid Form Body", "code": 50035}, 400)
        if fields.get("allowed_mentions") != {"parse": []}:
            self.violations.append("mentions are on")
        id = str(next(self._ids))
        if not (fields.get("enforce_nonce") and nonce in self._nonces):
            self._nonces.add(nonce)
            self.accept(chat, text, fields, file, id)
            self._take_components(id, fields)
        return _json({"id": id})

    async def _change(self, chat, id, request):
        status, after = self.fault_for_change("edit" if request.method == "PATCH" else "delete", id)
        if status:
            return _json({"message": "Not now", **({"retry_after": after} if after else {})}, status)
        if not self.has_message(chat, id):
            return _json({"message": "Unknown Message", "code": 10008}, 404)
        if request.method == "DELETE":
            del self.visible[id]
            return web.Response(status=204)
        fields = await request.json()
        if not 0 < len(fields["content"]) <= 2000 or fields.get("allowed_mentions") != {"parse": []}:
            self.violations.append("an edit that is empty, too long or has mentions on")
        if fields.get("flags", 0) & ~(1 << 2):
            self.violations.append("a flag that an edit cannot set")
        self._take_components(id, fields)
        self.rewrite(id, fields["content"])
        return _json({"id": id})

    def _take_components(self, id, fields):
        """An edit that does not name them keeps them."""
        if (rows := fields.get("components")) is not None:
            buttons = [button for row in rows if row["type"] == 1 for button in row["components"]]
            usable = [each for each in buttons if each["type"] == 2 and 1 <= each["style"] <= 4]
            self.set_buttons(id, {each["label"]: each["custom_id"] for each in usable}, 100)

    async def _connection(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 41250}})
        try:
            async for frame in socket:
                match frame.json():
                    case {"op": 1}:
                        await socket.send_json({"op": 11})
                    case {"op": 2, "d": login}:
                        await self._login(socket, login)
                    case {"op": 6}:
                        await self._dispatch(socket, "RESUMED", {})
                        self.socket, self.resumes = socket, self.resumes + 1
        finally:
            self.socket = None if self.socket is socket else self.socket
        return socket

    async def _login(self, socket, login):
        self.logins.append(login["intents"])
        if code := self.close_on_login or (login["intents"] & _MESSAGE_CONTENT and not self.flags and 4014):
            await socket.close(code=code)
            return
        session = {"session_id": "s", "resume_gateway_url": self._socket_url}
        await self._dispatch(socket, "READY", {"user": BOT, "guilds": [{"id": GUILD, "unavailable": True}], **session})
        metadata = {"archived": False, "auto_archive_duration": 60, "archive_timestamp": "2026-01-01T00:00:00+00:00"}
        thread = {"id": THREAD, "parent_id": CHANNEL, "owner_id": "1", "name": "thread", "type": 11}
        thread |= {"message_count": 0, "member_count": 0, "thread_metadata": metadata}
        channel = {"id": CHANNEL, "type": 0, "name": "general", "position": 0}
        guild = {"id": GUILD, "unavailable": False, "channels": [channel], "threads": [thread]}
        guild["roles"] = [{"id": ROLE, "name": "agent", "managed": True, "tags": {"bot_id": BOT["id"]}}]
        await self._dispatch(socket, "GUILD_CREATE", guild)
        self.socket = socket

    async def _dispatch(self, socket, event, data):
        await socket.send_json({"op": 0, "t": event, "s": next(self._ids) % 10**6, "d": data})

    @property
    def _socket_url(self):
        return f"{self.url.replace('http', 'ws')}/socket"


def _json(body, status=200):
    # discord.py reads JSON only under exactly this type.
    headers = {"Content-Type": "application/json", "Via": "1.1 google"}
    return web.Response(body=json.dumps(body).encode(), status=status, headers=headers)
