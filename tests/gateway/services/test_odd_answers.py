"""A refused file stops nothing else, and no answer of a service gives a Python error."""

import json
from itertools import product

import pytest
from aiohttp import web

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.config.files import load_layers
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.gateway import services
from heartbeatd.gateway.files import Upload
from heartbeatd.gateway.outbound.deliveries import Delivery
from heartbeatd.gateway.services.errors import TryAgain, as_failures
from heartbeatd.gateway.services.transport import new_session
from support.double import Double

WAITS = ["soon", "2", "Wed, 21 Oct 2015 07:28:00 GMT", "1 Jan 99999999999999999999 0:0", -1, "NaN", 1e308, 10**400]
WAITS += [None, [1], {"a": 1}, True]
BODIES = ["<html><body>Sign in</body></html>", "", "[1]", "null", '"ok"', "{}", '{"ok": true}', "[" * 5000]
BODIES += ['{"ok": true, "result": [], "channel": 1, "flags": "x", "username": "a"}']
BODIES += ['{"ok": false, "error": [1], "message": {"a": 1}, "description": 5, "error_code": "x", "parameters": []}']


class Odd(Double):
    """Gives one answer to everything."""

    def routes(self):
        return [web.route("*", "/{path:.*}", self._answer)]

    async def _answer(self, request):
        await request.read()
        return web.Response(**self.answer)


@pytest.fixture(params=["discord", "slack", "telegram"])
def failures(request, gateway, sandbox):
    """Gives what `doctor`, a text and a file come to, when the service answers so. Any other error is raised."""
    name = request.param

    async def attempt():
        found = []
        async with new_session() as session:
            service = services.make(name, settings, session)
            [send] = service.chunks(Delivery(route=f"{name}:1", content="hello"), None)
            for step in (service.check, send, lambda: service.send_file("1", Upload("a", b"a"), "n")):
                try:
                    with as_failures():
                        await step()
                except HeartbeatError as error:
                    found.append(error)
        return found

    def given(**answer):
        odd.answer = answer
        return odd.call(attempt())

    with Odd() as odd:
        tokens = {"token": "1:made-up"} | ({"app_token": "xapp-made-up"} if name == "slack" else {})
        gateway.configure(**{name: {"api_url": odd.url, **tokens}})
        settings = load_layers(GatewaySettings, [sandbox.config / "gateway.toml"])
        yield given


def test_an_odd_wait_is_obeyed_or_left_to_the_back_off(failures):
    for wait in WAITS:
        body = json.dumps({"ok": False, "retry_after": wait, "parameters": {"retry_after": wait}})
        errors = failures(status=429, text=body, content_type="application/json", headers={"Retry-After": str(wait)})
        assert [(type(each), "429" in str(each)) for each in errors] == [(TryAgain, True)] * 3
        assert [each.after for each in errors] == [2 if wait == "2" else 0] * 3, wait


def test_an_odd_answer_is_a_clear_failure(failures):
    for status, kind, body in product((200, 400, 502), ("application/json", "text/html", "text/plain"), BODIES):
        errors = failures(status=status, text=body, content_type=kind)
        assert len(errors) == 3 or (status == 200 and '"ok": true' in body), (status, kind, body)
        assert not any("<html" in str(each) for each in errors)


@pytest.mark.variation
def test_a_refused_file_is_set_aside_alone_and_the_chat_is_told(gateway, chat, sandbox):
    gateway.add_agent(notify=(route := f"{chat.name}:{chat.chat}"))
    large = b"x" * (10 * 1024 * 1024 + 1) if chat.name == "discord" else b"large"
    chat.largest_file = 1
    if chat.name == "telegram":
        chat.faults[chat.chat] = [(0, 0), (413, 0)]
    for name, data in (("large.bin", large), ("small.txt", b"s")):
        (sandbox.workspace("coder") / name).write_bytes(data)
    gateway.start(**{chat.name: chat.settings()})
    gateway.write(route, "two files", files=["large.bin", "small.txt"])
    [aside] = gateway.set_aside()
    gateway.drained()
    text, told = chat.texts()
    assert text == "two files" and "large.bin" in told and "too large" in told and "too large" in aside["error"]
    assert [each.file[0] for each in chat.sent if each.file] == ["small.txt"]

    (sandbox.workspace("coder") / "large.bin").write_bytes(b"l")
    gateway.ctl("retry", "--all")
    gateway.wait_for(lambda: len(chat.sent) == 4)
    assert chat.sent[3].file == ("large.bin", b"l")


@pytest.mark.variation
def test_the_chat_is_told_of_a_file_over_max_file(gateway, discord, sandbox):
    gateway.add_agent(notify="discord:77")
    (sandbox.workspace("coder") / "large.bin").write_bytes(b"x" * 2000)
    gateway.start(discord=discord.settings(), delivery={"max_file": "1KB"})
    gateway.write("discord:77", "", files=["large.bin"])
    assert "larger than 1KB" in gateway.set_aside()[0]["error"]
    assert discord.texts() == ["The file `large.bin` was not sent: `heartbeatctl gateway status` says why"]


def test_a_webhook_that_refuses_a_large_file_gets_the_rest(gateway, endpoint, sandbox):
    gateway.add_agent(notify="webhook:ops")
    endpoint.faults["ops"] = [(413, 0)]
    for name in ("large.bin", "a.txt"):
        (sandbox.workspace("coder") / name).write_text(name)
    gateway.start(webhooks={"ops": {"url": f"{endpoint.url}/ops"}})
    gateway.write("webhook:ops", "two files", files=["large.bin", "a.txt"])
    assert "large.bin" in gateway.set_aside()[0]["error"]
    [body] = map(json.loads, endpoint.texts())
    assert body["content"] == "two files\nThe file `large.bin` was not sent: it is too large"
    assert [each["name"] for each in body["files"]] == ["a.txt"]


def test_a_delivery_whose_only_file_is_refused_does_not_count_as_delivered(gateway, telegram, sandbox):
    (sandbox.workspace("coder") / "large.bin").write_bytes(b"large")
    telegram.faults[telegram.chat] = [(413, 0)]
    gateway.start(telegram=telegram.settings())
    for name in ("large.bin", "missing.bin"):
        gateway.write(f"telegram:{telegram.chat}", "", files=[name])
    gateway.set_aside(2)
    gateway.drained()
    gateway.stop()
    assert len(telegram.texts()) == 2 and "Delivered" not in gateway.log
