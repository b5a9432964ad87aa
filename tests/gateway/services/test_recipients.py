"""Apprise routes that refuse: ntfy's limits, and dead mail addresses."""

import email
import json
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiosmtpd.controller import Controller

from support.double import Double
from support.web import free_port


class Ntfy(Double):
    """As strict as an ntfy server that stores no attachments."""

    def routes(self):
        return [web.post("/{topic:.*}", self._post)]

    async def _post(self, request):
        body = await request.read()
        fields = {} if request.match_info["topic"] else json.loads(body)
        if not fields or len(body) > 8192 or len(fields["message"].encode()) >= 4096:
            return web.json_response({"code": 40014, "error": "attachments not allowed"}, status=400)
        self.accept(fields["topic"], fields["message"], fields)
        return web.json_response({})


@pytest.fixture
def ntfy(gateway):
    with Ntfy() as double:
        url = f"{double.url.replace('http', 'ntfy')}/agents?mode=private"
        gateway.start(apprise={"phone": url}, routes={"coder": ["apprise:phone"]})
        yield double


@pytest.fixture
def mail(gateway):
    """`answers` has what the server says to an address, in turn."""
    seen = SimpleNamespace(copies=[], answers={}, mails=[], largest=100_000)

    async def recipient(server, session, envelope, address, options):
        if seen.answers.get(address):
            return seen.answers[address].pop(0)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def take(server, session, envelope):
        if len(envelope.content) > seen.largest:
            return "552 Too large"
        seen.copies += envelope.rcpt_tos
        parts = email.message_from_bytes(envelope.content).walk()
        seen.mails.append([each.get_filename() for each in parts if each.get_filename()])
        return "250 OK"

    port = free_port()
    url = f"mailto://example.org:{port}?smtp=127.0.0.1&from=me@example.org"
    routes = {"coder": ["apprise:mail"]}
    seen.start = lambda to, **more: gateway.start(apprise={"mail": f"{url}&{to}"}, routes=routes, **more)
    (server := Controller(SimpleNamespace(handle_RCPT=recipient, handle_DATA=take), "127.0.0.1", port)).start()
    yield seen
    server.stop()


@pytest.mark.variation
def test_ntfy_gets_long_texts_whole_and_a_refusal_holds_nothing_up(gateway, ntfy, sandbox):
    # Two pieces each, since Apprise before 2.4 waits 5.5 s between them.
    texts = ["x" * 7000, "я" * 2100, "किराया" * 350, "😀" * 1050, '"' * 5000]
    for text in texts:
        gateway.write("apprise:phone", text)
    (sandbox.workspace("coder") / "a.txt").write_text("a")
    gateway.write("apprise:phone", "with a file", files=["a.txt"])
    gateway.write("apprise:phone", "end")
    gateway.wait_for(lambda: "end" in ntfy.texts())
    assert "".join(ntfy.texts()) == "".join([*texts, "with a file", "end"])
    [refused] = gateway.set_aside()
    assert "attachments not allowed" in refused["error"]


@pytest.mark.variation
def test_a_dead_address_is_named_and_the_others_get_one_copy(gateway, mail):
    mail.answers = {"b@example.org": ["550 No such user"] * 2, "a@example.org": ["450 Later"]}
    mail.start("to=a@example.org,b@example.org,c@example.org")
    gateway.write("apprise:mail", "hello")
    [refused] = gateway.set_aside()
    assert "b@example.org: the mail server answered 550 No such user" in refused["error"]
    assert mail.copies == ["c@example.org", "a@example.org"]
    gateway.ctl("retry", "--all")
    gateway.wait_for(lambda: "Delivered" in gateway.log)
    assert mail.copies == ["c@example.org", "a@example.org", "b@example.org"]


@pytest.mark.variation
def test_a_dead_cc_is_named_and_brings_no_copy(gateway, mail):
    mail.answers = {"b@example.org": ["550 No such user"] * 100}
    mail.start("to=a@example.org&cc=b@example.org")
    gateway.write("apprise:mail", "hello")
    assert "b@example.org" in gateway.set_aside()[0]["error"] and mail.copies == ["a@example.org"]


@pytest.mark.variation
def test_files_share_a_mail_until_one_is_refused(gateway, mail, sandbox):
    for name, size in (("a.txt", 1), ("large.txt", 200_000), ("b.txt", 1)):
        (sandbox.workspace("coder") / name).write_text("x" * size)
    mail.start("to=a@example.org")
    gateway.write("apprise:mail", "small", files=["a.txt", "b.txt"])
    gateway.write("apprise:mail", "mixed", files=["a.txt", "large.txt", "b.txt"])
    assert "large.txt: the mail server answered 552" in gateway.set_aside()[0]["error"]
    assert mail.mails == [["a.txt", "b.txt"], [], ["a.txt"], ["b.txt"]]
    mail.largest = 1_000_000
    gateway.ctl("retry", "--all")
    gateway.wait_for(lambda: gateway.log.count("Delivered") == 2)
    assert mail.mails[4:] == [["large.txt"]]


def test_notify_hears_once_of_a_dead_address(gateway, mail, telegram):
    gateway.add_agent(notify="telegram:-9")
    mail.answers = {"b@example.org": ["550 No such user"] * 100}
    mail.start("to=a@example.org,b@example.org", telegram=telegram.settings())
    for text in ("one", "two", "three"):
        gateway.write("apprise:mail", text)
    gateway.set_aside(3)
    gateway.drained()
    [told] = telegram.texts("-9")
    assert "apprise:mail" in told and "b@example.org: the mail server answered 550" in told
