"""Sign-in, the guards and escaping, with no browser and no daemon."""

import html
import json
import os
import re
import socket
import time
from urllib.parse import quote, urlencode, urljoin

import pytest

from heartbeatd.gateway.web.filters import markdown
from heartbeatd.mail.failed import file_name
from heartbeatd.mail.history import History, Record
from heartbeatd.mail.message import Message
from support.gateway import HTTP
from support.person import Person

HOSTILE = "<img src=x onerror=alert(1)>\"'"


@pytest.mark.variation
def test_without_a_gateway_the_command_says_what_to_do(sandbox):
    def refusal():
        done = sandbox.ctl("web", "--print", check=False)
        assert done.returncode and "sign-in" not in done.stdout
        return done.stderr

    assert "heartbeatctl web --yes" in refusal() and not (sandbox.config / "gateway.toml").exists()
    sandbox.config.mkdir(parents=True, exist_ok=True)
    (sandbox.config / "gateway.toml").write_text("[web]\nenabled = true\n")
    assert "run `heartbeat-gateway`" in refusal()


def test_the_command_turns_the_page_on_and_its_link_works_once_until_all_are_revoked(gateway):
    gateway.start(http=HTTP)
    settings = gateway.sandbox.config / "gateway.toml"
    settings.write_text(before := f"# Mine\n{settings.read_text()}")
    assert gateway.request("/ui/").status == 404
    assert "--yes" in gateway.sandbox.ctl("web", check=False).stderr and settings.read_text() == before
    stale = re.search("/ui/.*", gateway.sandbox.ctl("web", "--yes").stdout)[0]
    assert settings.read_text().startswith(before.rstrip())
    for path in gateway.state.glob("web/links/*"):
        os.utime(path, (0, time.time() - 16 * 60))
    assert gateway.request(stale, token=None).status == 401

    person = Person(gateway)
    assert "HttpOnly" in person.given and "SameSite=Lax" in person.given and "Secure" not in person.given
    assert gateway.request(person.link, token=None).status == 401
    key = person.cookie.partition("=")[2]
    assert not any(key in f"{path}{path.read_text()}" for path in gateway.state.glob("web/*/*"))
    assert key not in gateway.log and person.link[-20:] not in gateway.log
    for path in ("", "events", "agents/coder/", "agents/nobody/", "nowhere"):  # The API's token is no way in.
        assert gateway.request(f"/ui/{path}").status == 401
    assert gateway.request("/inject", {"content": "hi"}, token=None, Cookie=person.cookie).status == 401

    gateway.stop()
    gateway.start(http={"listen": "127.0.0.1:0"}, web={"enabled": True})
    assert person.get("").status == 200
    assert gateway.request("/inject", {"content": "hi"}, token=None).status == 401
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=60) as stream:
        stream.sendall(f"GET /ui/events HTTP/1.1\r\nHost: localhost\r\nCookie: {person.cookie}\r\n\r\n".encode())
        assert b" 200 " in stream.recv(4096)
        assert "1 browser" in gateway.sandbox.ctl("web", "--revoke-all").stdout
        assert b"data: !" in stream.makefile("rb").read()
    assert person.get("").status == 401


@pytest.fixture(scope="module")
def person(world):
    world.agent("guarded", start=False)
    made = Person(world.gateway)
    world.wait_for(lambda: made.get("agents/guarded/").status == 200)
    return made


def test_other_hosts_and_sites_are_refused_and_a_tunnel_is_not(world, person):
    def is_paused():
        return world.agent("guarded", start=False).status()["paused"]

    assert [person.get("", Host=name).status for name in ("evil.example", "localhost.evil.example", "[")] == [403] * 3
    assert person.get("", Sec_Fetch_Site="cross-site", Sec_Fetch_Mode="no-cors").status == 403
    page = person.get("", Sec_Fetch_Site="cross-site", Sec_Fetch_Mode="navigate")
    assert page.status == 200 and "default-src 'none'" in page.headers["Content-Security-Policy"]
    for origin in ("https://evil.example", "null", "http://127.0.0.1:1"):
        assert person.post("agents/guarded/pause", {"Origin": origin}).status == 403
    assert person.post("agents/guarded/pause", {"Sec_Fetch_Site": "same-site"}).status == 403
    assert person.post("agents/guarded/pause", csrf="").status == 403
    assert person.get("agents/guarded/pause").status == 404 and not is_paused()

    tunnel = {"Host": "localhost:8000", "Origin": "http://localhost:8000"}
    done = person.post("agents/guarded/pause", tunnel, back="//evil.example/")
    assert urljoin("http://localhost:8000/ui/agents/guarded/pause", done.headers["Location"]).startswith(
        "http://localhost:8000/ui/"
    )
    assert is_paused() and "Paused guarded" in person.get("").text


def test_foreign_text_stays_text_and_only_a_messages_files_can_be_had(world, person):
    agent, thread = world.agent("guarded", start=False), f"slack:C1/../{HOSTILE}"
    message = Message(HOSTILE, HOSTILE, time.time() - 5, HOSTILE, "C1", HOSTILE, thread, outside=HOSTILE)
    History(agent.state / "history").append([Record(HOSTILE, time.time() - 4, "message", "reply", message, HOSTILE)])
    agent.send(HOSTILE, id="waits", thread=thread)
    (agent.workspace / "page.html").write_text(HOSTILE)
    (agent.workspace / "link").symlink_to(world.sandbox.config / "gateway.toml")
    line = {"action": "send", "id": "n", "ts": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), "kind": "notice"}
    line |= {"reply_to": HOSTILE, "channelId": "C1", "content": HOSTILE, "files": ["page.html", "link"]}
    world.gateway.append(json.dumps(line) + "\n", "guarded")

    listed = person.get("agents/guarded/").text
    here = urljoin("/ui/agents/guarded/", re.search(r'href="([^"]*/threads/[^"]*)"', listed)[1])
    shown = person.get(here).text
    for text in (listed, shown, person.get("agents/guarded/queue").text, person.get(f"agents/{quote(HOSTILE)}/").text):
        assert "&lt;img src=x" in text and "<img src=x" not in text
    sent, linked = (person.get(urljoin(here, each)) for each in re.findall(r'href="([^"]*/files/[^"]*)"', shown))
    assert (sent.text, sent.headers["Content-Type"]) == (HOSTILE, "application/octet-stream")
    assert sent.headers["Content-Disposition"].startswith("attachment") and linked.status == 400
    for name in ("../../ledger.json", "../../inbox.jsonl", str(agent.state / "inbox.jsonl"), "\0"):
        assert (
            person.get(f"agents/guarded/files/received?{urlencode({'message': 'waits', 'name': name})}").status == 404
        )
    assert person.post("agents/guarded/send", text="  ").status == 400
    assert person.post("agents/guarded/cancel", id="waits").status == 303
    assert agent.closing("waits")["reason"] == "cancelled"


def test_a_message_that_is_retried_twice_still_shows_its_files(world, person):
    now, agent = time.time(), world.agent("guarded", start=False)
    tries = [
        Message(f"try{n}", "See the file", now - 9 + n, thread="retried", retry_of=f"try{n - 1}") for n in range(3)
    ]
    History(agent.state / "history").append(
        [Record(each.id, each.received, "message", "gave_up", each) for each in tries]
    )
    (folder := agent.state / "attachments" / file_name("try0")[:16]).mkdir(parents=True)
    (folder / "1-mine.txt").write_text("mine")
    links = re.findall(r'href="([^"]*/files/[^"]*)"', person.get(here := "/ui/agents/guarded/threads/retried").text)
    assert [person.get(urljoin(here, html.unescape(link))).text for link in links] == ["mine"] * 3


def test_a_long_thread_comes_in_stretches_that_miss_nothing(world, person):
    now, agent = time.time(), world.agent("guarded", start=False)
    asked = [Message(f"m{n}", f"question {n}.", now - 9000 + n * 100, thread="long") for n in range(60)]
    records = [Record(each.id, each.received + 1, "message", "reply", each, "word " * 900) for each in asked]
    History(agent.state / "history").append(records)
    for n in range(70):  # A job's reports, between the last two messages.
        stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now - 3190 + n))
        line = {"action": "send", "id": f"r{n}", "ts": stamp, "kind": "alert", "channelId": "inbox", "thread": "long"}
        world.gateway.append(json.dumps(line | {"content": f"report {n}."}) + "\n", "guarded")
    here, seen, reports = "/ui/agents/guarded/threads/long", [], []
    while here:
        text = person.get(here).text
        assert len(text) < 100_000
        seen = re.findall(r"question (\d+)\.", text) + seen
        reports = re.findall(r"report (\d+)\.", text) + reports
        here = (earlier := re.search(r'href="([^"]*)">Earlier', text)) and urljoin(here, earlier[1])
    assert seen == [str(n) for n in range(60)] and reports == [str(n) for n in range(70)]


@pytest.mark.parametrize(
    "text",
    [
        "[a](javascript:alert(1)) [b](JaVaScRiPt:x) [c](data:text/html,x) <javascript:x> [d](/ui/sign-out) [e](//x)",
        "![a](data:image/png;base64,AA) <img src=x> <style>*{}</style>",
        '```"><script>\n<script>\n```',
        "| a |\n|:-:|\n| b |",
    ],
)
def test_markdown_makes_nothing_that_acts(text):
    assert not re.search(r"<(a|img|script|style)\b| style=", markdown(text))
