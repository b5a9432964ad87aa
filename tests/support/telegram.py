"""Telegram's Bot API on loopback."""

import asyncio
import html
import re
import time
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
        self.allowed_updates = []
        self.offset = None  # That of the last poll.
        self.poll_status = 0  # Polls fail with this while it is set.
        self.refuses_html = False
        self.answers = {}  # For a method, the status and the body of its answer, in place of the right ones.
        self.supergroups = {}  # For each group that has become one, its new id.
        self.local_folder = None  # As a server with --local: files are put there, and not served.
        self.file_paths = {}  # For a file's id, the path to give in place of the right one.
        self._message_ids = count(1)
        self._arrived = asyncio.Event()

    def settings(self, **more):
        return {"token": TOKEN, "api_url": self.url, "allow": [self.user], "agent": "coder", **more}

    def say(self, text, chat=None, user=None, bot=False, mention=False, file=None, **more):
        user, chat = user or self.user, int(chat or user or self.user)
        text = None if text is None else f"@{BOT['username']} " * mention + text
        has_caption = file or "photo" in more
        assert _length(text or "") <= (1024 if has_caption else 4096), "Telegram cuts it: see `paste`"
        assert chat not in self.supergroups, "nobody can write in a group that has become a supergroup"
        message = {
            "message_id": next(self._message_ids),
            "date": int(time.time()),
            "from": {"id": user, "is_bot": bot, "first_name": f"user{user}"},
            "chat": {"id": chat, "type": "private" if chat > 0 else "supergroup"},
            **({"caption" if has_caption else "text": text} if text else {}),
            **more,
        }
        if file:
            message["document"] = self.file(file[1], file_name=file[0])
        self.push(update := {"update_id": next(self.update_ids), "message": message})
        return update

    def press(self, id, data, user=None):
        chat = int(self.visible[id].chat.partition("/")[0])
        sender = {"id": user or self.user, "is_bot": False, "first_name": f"user{user or self.user}"}
        number = next(self.update_ids)
        self.presses[str(number)] = time.monotonic()
        message = {"message_id": id, "date": int(time.time()), "from": BOT, "chat": {"id": chat}}
        query = {"id": str(number), "from": sender, "message": message, "chat_instance": "1", "data": data}
        if "callback_query" in self.allowed_updates:
            self.push({"update_id": number, "callback_query": query})

    def paste(self, text, **options):
        """A text of any length, in the pieces that Telegram makes of it."""
        return [self.say(text[at : at + 4096], **options) for at in range(0, len(text), 4096)]

    def file(self, data, **more):
        self.files[id := f"f{len(self.files)}"] = data
        return {"file_id": id, "file_unique_id": f"u{id}", **more}

    def photo(self, data):
        return [self.file(b"a preview", width=90, height=60), self.file(data, width=900, height=600)]

    def upgrade(self, old, new, announced_in=("old", "new")):
        """Make a group a supergroup. Whoever does so need not be allowed."""
        if "old" in announced_in:
            self.say(None, chat=old, user=666, migrate_to_chat_id=new)
        self.supergroups[old] = new
        if "new" in announced_in:
            self.say(None, chat=new, user=666, migrate_from_chat_id=old)

    def push(self, update):
        async def add():
            self.updates.append(update)
            self._arrived.set()

        self.call(add())

    def routes(self):
        return [web.route("*", "/{bot}/{method}", self._method), web.get(f"/file/bot{TOKEN}/{{id}}", self._file)]

    async def _file(self, request):
        if self.local_folder or request.match_info["id"] not in self.files:
            return _error(404, "Not Found")
        return await self.file_response(request.match_info["id"])

    async def _method(self, request):
        method, (fields, file) = request.match_info["method"], await fields_of(request)
        if request.match_info["bot"] != f"bot{TOKEN}":
            return _error(401, "Unauthorized")
        if method in self.answers:
            return web.json_response(self.answers[method][1], status=self.answers[method][0])
        if moved := self.supergroups.get(int(chat) if re.fullmatch(r"-\d+", chat := str(fields.get("chat_id"))) else 0):
            return _error(400, "Bad Request: group chat was upgraded to a supergroup chat", migrate_to_chat_id=moved)
        if method == "getFile":
            return self._get_file(fields["file_id"])
        if method == "getUpdates":
            return await self._poll(fields)
        if method in ("sendMessage", "sendDocument"):
            return self._send(fields, file)
        if method in ("editMessageText", "deleteMessage"):
            return self._change("edit" if method == "editMessageText" else "delete", fields)
        if method == "answerCallbackQuery":
            if not self.acknowledge(fields["callback_query_id"]) or len(fields["text"]) > 200:
                return _error(400, "Bad Request: query is too old, or its answer too long")
            self.told.append(fields["text"])
            return _ok(True)
        if method == "sendChatAction":
            self.typing.append(_chat_of(fields))
        results = {"getMe": BOT, "getWebhookInfo": {"url": ""}, "sendChatAction": True}
        return _ok(results[method]) if method in results else _error(404, "Not Found")

    def _get_file(self, id):
        if id not in self.files:
            return _error(400, "Bad Request: invalid file_id")
        path = id
        if self.local_folder:
            (path := self.local_folder / TOKEN / "documents" / id).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.files[id])
        elif len(self.files[id]) > 20 * 1024 * 1024:
            return _error(400, "Bad Request: file is too big")
        return _ok({"file_id": id, "file_path": str(self.file_paths.get(id, path))})

    async def _poll(self, fields):
        self.polls, self.offset = self.polls + 1, fields.get("offset")
        self.allowed_updates = fields.get("allowed_updates", self.allowed_updates)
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
        if self.refuses_buttons and "reply_markup" in fields:
            return _error(400, "Bad Request: BUTTON_DATA_INVALID")
        if is_html and self.refuses_html:
            return _error(400, "Bad Request: can't parse entities")
        try:
            text = shown(text) if is_html else text
            if not file and not (text.strip() and _length(text) <= 4096):
                raise ValueError("the text is empty or too long")
        except ValueError as error:
            self.violations.append(str(error))
            return _error(400, f"Bad Request: can't parse entities: {error}")
        self.accept(chat, text, fields, file, id := next(self._message_ids))
        self.set_buttons(id, _buttons_in(fields), 64)
        return _ok({"message_id": id})

    def _change(self, kind, fields):
        status, after = self.fault_for_change(kind, id := fields["message_id"])
        if status:
            return _error(status, f"Bad Request: message can't be {kind}ed" if status == 400 else "Try later", after)
        if not self.has_message(str(fields["chat_id"]), id):
            return _error(400, f"Bad Request: message to {kind} not found")
        if kind == "delete":
            del self.visible[id]
            return _ok(True)
        try:
            text = shown(fields["text"]) if fields.get("parse_mode") == "HTML" else fields["text"]
            if not text.strip() or _length(text) > 4096:
                raise ValueError("the text is empty or too long")
        except ValueError as error:
            self.violations.append(str(error))
            return _error(400, f"Bad Request: can't parse entities: {error}")
        if text == self.visible[id].text:
            return _error(400, "Bad Request: message is not modified: specified new message content is the same")
        self.set_buttons(id, _buttons_in(fields), 64)
        self.rewrite(id, text)
        return _ok({"message_id": id})


def _buttons_in(fields):
    rows = fields.get("reply_markup", {}).get("inline_keyboard", [])
    return {button["text"]: button["callback_data"] for row in rows for button in row}


def _length(text):
    return len(text.encode("utf-16-le", "replace")) // 2


def _chat_of(fields):
    return "/".join(str(fields[key]) for key in ("chat_id", "message_thread_id") if key in fields)


def _ok(result):
    return web.json_response({"ok": True, "result": result})


def _error(status, description, after=0, **parameters):
    parameters |= {"retry_after": after} if after else {}
    more = {"parameters": parameters} if parameters else {}
    return web.json_response({"ok": False, "error_code": status, "description": description, **more}, status=status)
