"""A scripted Messages endpoint on loopback, for running the real Claude Code with no account."""

import json
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Json = dict[str, Any]
_NEXT_MESSAGE = "My next message is in the file"


@dataclass(frozen=True)
class Request:
    """One request for a model turn."""

    body: Json
    headers: Mapping[str, str]
    received: float = field(default_factory=time.monotonic)

    @property
    def has_tools(self) -> bool:
        """True for an agent's turn; false for a probe and for Claude Code's side requests."""
        return bool(self.body.get("tools"))

    @property
    def step(self) -> int:
        """How many times the model has already answered in this run: in a resumed thread, since its last brief."""
        step = 0
        for message in self.body["messages"]:
            if message["role"] == "assistant":
                step += 1
            elif any(_NEXT_MESSAGE in text for text in _texts(message)):
                step = 0
        return step

    @property
    def text(self) -> str:
        """All the text of the conversation, tool results included."""
        return "\n".join(_texts(self.body["messages"]))

    @property
    def message(self) -> str:
        """The text of the inbox message that the run is about (of several, the last), or "" if there is none."""
        unnumbered = re.sub(r"(?m)^ *\d+[\t→]", "", self.text)
        found = re.findall(r"<message-(\w+)>\n(.*?)\n</message-\1>", unnumbered, re.DOTALL)
        return found[-1][1] if found else ""


@dataclass(frozen=True, kw_only=True)
class _Answer:
    """What every answer has: a delay in seconds, and the tokens that it reports."""

    delay: float = 0
    input_tokens: int = 100
    output_tokens: int = 10


@dataclass(frozen=True)
class Say(_Answer):
    """End the turn with this text."""

    text: str
    stop_reason: str = "end_turn"


@dataclass(frozen=True)
class Call(_Answer):
    """Call a tool, optionally after saying something. The calls `beside` it are made in the same answer."""

    tool: str
    input: Json
    text: str = ""
    beside: tuple["Call", ...] = ()


@dataclass(frozen=True)
class Fail(_Answer):
    """Answer with an API error."""

    status: int
    type: str = "api_error"
    message: str = "scripted failure"
    headers: Mapping[str, str] = field(default_factory=dict)


Answer = Say | Call | Fail
Script = Callable[[Request], Answer]


def echo(request: Request) -> Answer:
    return Say(f"echo: {request.message}")


def steps(*answers: Answer) -> Script:
    """A script that gives these answers in turn in every conversation, and repeats the last."""
    return lambda request: answers[min(request.step, len(answers) - 1)] if request.has_tools else Say("ok")


class ScriptedModel:
    """Serves `script`, which may be replaced at any time, and keeps every request in `requests`."""

    def __init__(self, script: Script = echo) -> None:
        self.script = script
        self.requests: list[Request] = []
        self.closed = threading.Event()
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    @property
    def turns(self) -> list[Request]:
        return [request for request in self.requests if request.has_tools]

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    """Gives each handler the model."""

    def __init__(self, model: ScriptedModel) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model


class _Handler(BaseHTTPRequestHandler):
    """Answers one HTTP request as the Messages API would."""

    server: _Server

    def handle(self) -> None:
        # A client that is killed in mid-request is an ordinary event here.
        with suppress(ConnectionError, json.JSONDecodeError):
            super().handle()

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        if path == "/v1/messages/count_tokens":
            # Claude Code limits attachments by this count, so a constant would hide that limit.
            self._send(200, json.dumps({"input_tokens": len(raw) // 4}))
        elif path == "/v1/messages":
            self._answer(Request(json.loads(raw), {name.lower(): value for name, value in self.headers.items()}))
        else:
            self._send(404, "{}")

    def _answer(self, request: Request) -> None:
        model = self.server.model
        model.requests.append(request)
        answer = model.script(request)
        model.closed.wait(answer.delay)
        if isinstance(answer, Fail):
            error = {"type": "error", "error": {"type": answer.type, "message": answer.message}}
            self._send(answer.status, json.dumps(error), answer.headers)
        elif request.body.get("stream"):
            events = _stream(_message(answer, request))
            stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
            self._send(200, stream, {"content-type": "text/event-stream"})
        else:
            self._send(200, json.dumps(_message(answer, request)))

    def _send(self, status: int, body: str, headers: Mapping[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"content-type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        pass


def _message(answer: Say | Call, request: Request) -> Json:
    content: list[Json] = [{"type": "text", "text": answer.text}] if answer.text else []
    if isinstance(answer, Call):
        for call in (answer, *answer.beside):
            content.append(
                {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": call.tool, "input": call.input}
            )
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
        "content": content,
        "stop_reason": "tool_use" if isinstance(answer, Call) else answer.stop_reason,
        "usage": {"input_tokens": answer.input_tokens, "output_tokens": answer.output_tokens},
    }


def _stream(message: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _texts(node: Any) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, list):
        for item in node:
            yield from _texts(item)
    elif isinstance(node, dict):
        yield from _texts(node.get("text") or node.get("content"))
