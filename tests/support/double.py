"""Loopback stand-ins for outside services. Each runs in a thread of its own, and refuses what the real one would."""

import asyncio
import math
import threading
import time
from collections import defaultdict
from typing import NamedTuple

from aiohttp import web


class Sent(NamedTuple):
    chat: str
    text: str
    fields: dict
    file: tuple | None = None  # Its name and bytes.
    at: float = 0


class Double:
    """`sent` has what was accepted, and `violations` what a correct client would never have asked for."""

    def __init__(self):
        self.sent = []
        self.typing = []
        self.violations = []
        self.attempts = defaultdict(list)  # For each chat, when a send was tried.
        self.faults = defaultdict(list)  # For each chat, the (status, retry_after) of its next sends.
        self.broken = {}  # For each chat, the status of all its sends.
        self.on_sent = lambda sent: None  # Called before the client is answered.
        self.visible = {}  # By id, each message that is still in its chat, as it reads after its edits.
        self.changes = []  # The kind (edit or delete), message id and time of each one that was tried.
        self.change_faults = defaultdict(list)  # For each kind, the (status, retry_after) of the next ones.
        self.limit_is_shared = False  # Whether a 429 for a change holds up all writes.
        self.limited_until = 0
        self.buttons = {}  # By id, for each message that has some: their labels, with their data.
        self.refuses_buttons = False
        self.presses = {}  # By id, when each that is not acknowledged yet was made.
        self.told = []  # What those who pressed were shown.
        self.files = {}
        self.downloads_hang = False

    async def file_response(self, id):
        while self.downloads_hang:
            await asyncio.sleep(0.02)
        return web.Response(body=self.files[id])

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.call(self._start())
        return self

    def __exit__(self, *_):
        self.call(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    def texts(self, chat=None):
        """Without the word that a stopped agent's message waits, which comes or not with the machine's speed."""
        return [text for text in self.all_texts(chat) if "so your message waits" not in text]

    def all_texts(self, chat=None):
        return [each.text for each in self.sent if chat in (None, each.chat) and not each.file]

    def fault_for(self, chat):
        self.attempts[chat].append(time.monotonic())
        if (left := self.limited_until - time.monotonic()) > 0:
            return 429, math.ceil(left)
        if chat in self.broken:
            return self.broken[chat], 0
        return self.faults[chat].pop(0) if self.faults[chat] else (0, 0)

    def fault_for_change(self, kind, id):
        self.changes.append((kind, id, now := time.monotonic()))
        if self.limited_until > now:
            return 429, math.ceil(self.limited_until - now)
        status, after = self.change_faults[kind].pop(0) if self.change_faults[kind] else (0, 0)
        if self.limit_is_shared:
            self.limited_until = now + after
        return status, after

    def showing(self, chat=None):
        """What a reader of the chat sees."""
        return [each.text for each in list(self.visible.values()) if chat in (None, each.chat)]

    def set_buttons(self, id, buttons, longest_data):
        if any(not 0 < len(data.encode()) <= longest_data for data in buttons.values()):
            self.violations.append("a button's data is empty or too long")
        if buttons:
            self.buttons[id] = buttons
        else:
            self.buttons.pop(id, None)

    def acknowledge(self, press):
        """Says whether that is the first time, and in time."""
        is_in_time = time.monotonic() - self.presses.pop(press, -math.inf) < 3
        if not is_in_time:
            self.violations.append("a press was acknowledged late, or twice")
        return is_in_time

    def has_message(self, chat, id):
        return id in self.visible and self.visible[id].chat.partition("/")[0] == chat

    def rewrite(self, id, text):
        self.visible[id] = self.visible[id]._replace(text=text)

    def accept(self, chat, text, fields, file=None, id=None):
        self.sent.append(sent := Sent(chat, text, fields, file, time.monotonic()))
        if id:
            self.visible[id] = sent
        self.on_sent(sent)

    async def _start(self):
        app = web.Application(client_max_size=64 * 1024 * 1024)
        app.add_routes(self.routes())
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"


class Endpoint(Double):
    """Takes any POST. The first part of the path stands for the chat."""

    def routes(self):
        return [web.post("/{name:[^/]*}{rest:.*}", self._post)]

    async def _post(self, request):
        name, body = request.match_info["name"], await request.read()
        status, after = self.fault_for(name)
        if status:
            headers = {"Retry-After": str(after)} if after else {"Location": "/elsewhere"}
            return web.Response(status=status, text="not today", headers=headers)
        self.accept(name, body.decode(), {"headers": dict(request.headers), "query": dict(request.query)})
        return web.Response(text="ok")


async def fields_of(request):
    """A request's fields however they were sent, and its file."""
    if request.content_type == "application/json" and await request.read():
        return {**request.query, **await request.json()}, None
    form = await request.post()
    files = [(each.filename, each.file.read()) for each in form.values() if isinstance(each, web.FileField)]
    return {**request.query, **{key: each for key, each in form.items() if isinstance(each, str)}}, (files or [None])[0]
