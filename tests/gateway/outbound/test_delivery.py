"""From an outbox to a route: order, retries, crashes and access."""

import json
import os
import random
import resource
import socketserver
import threading
from itertools import groupby

import pytest

from heartbeatd.config.values import Size
from heartbeatd.gateway.files import Workspace
from heartbeatd.store import follow

ROUTE = "telegram:4711"


@pytest.mark.variation
def test_a_kill_after_chunk_2_of_3_repeats_at_most_that_chunk(gateway, telegram):
    gateway.start(telegram=telegram.settings())
    telegram.on_sent = lambda sent: len(telegram.sent) == 2 and gateway.kill()
    gateway.write(ROUTE, "\n\n".join(letter * 4000 for letter in "abc"))
    gateway.process.wait()
    gateway.start().drained()
    assert [text[0] for text in telegram.texts()] == ["a", "b", "b", "c"]


def test_random_kills_among_many_deliveries_lose_nothing(gateway, telegram, quick):
    chats, chance = ["1", "2", "3", "4"], random.Random(7)
    gateway.start(telegram=telegram.settings(chats=dict.fromkeys(chats, "coder")))
    wanted = {chat: [] for chat in chats}
    kills = 3 if quick else 10
    for number in range(50 * kills):
        chat, parts = chance.choice(chats), [f"{number}.{at}" for at in range(chance.choice((1, 1, 2, 3)))]
        wanted[chat] += parts
        gateway.write(f"telegram:{chat}", "\n\n".join(f"{part}:{'x' * 3000}" for part in parts))
        if number % 50 == 25:
            killer = threading.Timer(chance.uniform(0, 0.03), gateway.process.kill)
            killer.start()
        elif number % 50 == 49:
            killer.join()
            gateway.process.wait()
            gateway.start(connected=False)
    gateway.wait_for(lambda: len(set(telegram.texts())) == sum(map(len, wanted.values())))
    gateway.drained()
    for chat in chats:
        arrived = [text.partition(":")[0] for text in telegram.texts(chat)]
        assert [part for part, _ in groupby(arrived)] == wanted[chat]
        assert len(arrived) - len(wanted[chat]) <= kills


def test_one_routes_trouble_delays_no_other_and_what_is_set_aside_can_be_retried(gateway, telegram):
    telegram.broken = {"1": 400, "3": 503}
    telegram.faults["2"] = [(429, 0.2)]
    gateway.start(telegram=telegram.settings(chats=dict.fromkeys("123", "coder")))
    for chat in "3121":
        gateway.write(f"telegram:{chat}", f"for {chat} \x1b[2J")
    first, _ = gateway.set_aside(2)
    gateway.wait_for(lambda: telegram.texts("2"))
    assert (first["route"], first["content"]) == ("telegram:1", "for 1 \x1b[2J")
    assert "400: Bad Request: chat not found" in first["error"] and len(telegram.attempts["1"]) == 2
    shown = gateway.ctl("status").stdout
    assert first["id"] in shown and "sending to telegram:3 is failing" in shown and "\x1b" not in shown

    telegram.broken = {}
    gateway.ctl("retry", first["id"][:6])
    gateway.wait_for(lambda: len(telegram.sent) == 3)
    gateway.ctl("discard", "telegram:1")
    assert gateway.status()["notes"] == []
    assert "nothing like it is set aside" in gateway.ctl("retry", first["id"], check=False).stderr


@pytest.fixture
def not_http():
    """A server whose answer makes aiohttp raise an error that quotes the whole URL."""

    class Babble(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"babble\r\n\r\n")
            while self.request.recv(65536):
                pass

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Babble) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def test_a_route_that_stays_down_is_given_up_and_a_token_in_a_url_is_kept_nowhere(gateway, telegram, not_http):
    webhooks = {"ops": {"url": f"{not_http}/T0/Secret-in-the-path"}}
    gateway.add_agent(notify="webhook:ops")
    settings = {"webhooks": webhooks, "telegram": telegram.settings(api_url=not_http)}
    gateway.start(**settings, delivery={"give_up": "100ms"}, connected=False)
    gateway.write(ROUTE, "one")
    gateway.write("webhook:ops", "two")
    assert all("still failing after 0.1s" in each["error"] for each in gateway.set_aside(2))
    kept = [path.read_text() for path in gateway.state.rglob("*.json")]
    everything = "".join([*kept, gateway.log, gateway.ctl("test", ROUTE, check=False).stderr])
    assert "/bot[secret]/getMe" in everything and "/bot[secret]/sendMessage" in everything
    assert "made-up" not in everything and "Secret-in" not in everything


def test_an_agent_reaches_only_its_own_routes(gateway, telegram, endpoint):
    gateway.add_agent("monitor", notify="webhook:ops")
    settings = {
        "telegram": telegram.settings(chats={"-5": "monitor"}),
        "webhooks": {"ops": {"url": f"{endpoint.url}/ops"}},
    }
    gateway.start(**settings)
    gateway.write("matrix:1", "for another reader")
    gateway.write("telegram:telegram", "a label with no chat")
    for route in ("telegram:666", "telegram:-5", "webhook:ops", "webhook:typo", "telegram:../x"):
        gateway.write(route, "psst")
    gateway.write(ROUTE, "psst", agent="monitor")
    gateway.append('{"action":"send","channelId":"-666","content":"psst"}\n')
    gateway.append('{"action":"typing","channel":"telegram","channelId":"666"}\n')
    errors = {each["route"]: each["error"] for each in gateway.set_aside(7)}
    assert 'add coder = ["webhook:ops"] under [routes]' in errors["webhook:ops"]
    assert "no [webhooks.typo]" in errors["webhook:typo"] and len(errors) == 7
    assert not (telegram.sent or telegram.typing or endpoint.sent)

    gateway.reload(**settings, routes={"coder": ["webhook:ops", "telegram:-666"]})
    gateway.ctl("retry", "--all")
    gateway.wait_for(lambda: telegram.texts("-666") and endpoint.sent)
    assert len(gateway.set_aside(5)) == 5


def test_a_first_start_replays_nothing_but_later_agents_and_downtime_lose_nothing(gateway, telegram):
    gateway.write(ROUTE, "old")
    gateway.start(telegram=telegram.settings(chats={"1": "late", "2": "later"}))
    gateway.add_agent("late")
    gateway.write("telegram:1", "from a new agent", agent="late")
    gateway.wait_for(telegram.texts)
    assert gateway.stop() == 0
    gateway.add_agent("later")
    gateway.write("telegram:2", "made meanwhile", agent="later")
    gateway.write(ROUTE, "written meanwhile")
    gateway.start().drained()
    assert sorted(telegram.texts()) == ["from a new agent", "made meanwhile", "written meanwhile"]


def test_lines_as_agents_and_people_write_them(gateway, telegram):
    gateway.start(telegram=telegram.settings())
    gateway.append(b'\xef\xbb\xbf{"action":"send","channelId":4711,"content":"caf\xe9\t\\ud83d"}\r\n\n{broken\n42\n')
    gateway.append('{"action":"dance","channelId":"4711","content":"no"}\n{"action":"typing","channelId":"4711"}\n')
    gateway.append('{"action":"send","channelId":"4711","content":""}\n')
    gateway.append('{"action":"send","channelId":"telegram:4711","content":"no newline"}')
    gateway.wait_for(lambda: len(telegram.sent) == 2 and telegram.typing)
    gateway.append('\n{"action":"send","channelId":"4711",')
    gateway.append('"content":"two halves"}\n')
    gateway.wait_for(lambda: len(telegram.sent) == 3)
    assert telegram.texts() == ["café\t\ufffd", "no newline", "two halves"]
    assert gateway.log.count("no JSON object") == 2


def test_a_text_that_would_flood_a_chat_goes_as_a_file(gateway, telegram):
    gateway.start(telegram=telegram.settings())
    gateway.write(ROUTE, text := "é" * 300_000)
    assert [sent.file for sent in gateway.wait_for(lambda: telegram.sent)] == [("message.md", text.encode())]


def test_rotation_trimming_and_bad_agent_settings_repeat_and_lose_nothing(gateway, telegram, sandbox):
    outbox = sandbox.state("coder") / "outbox.jsonl"
    gateway.add_agent(notify="telegram:1")
    gateway.start(telegram=telegram.settings())
    gateway.write("telegram:1", "1", id="1")
    follow.rotate(outbox)
    for id in "23":
        gateway.write("telegram:1", id, id=id)
    reader = sandbox.state("coder") / "readers/gateway.json"
    gateway.wait_for(lambda: reader.exists() and json.loads(reader.read_text())["position"]["generation"] == 2)
    gateway.wait_for(lambda: len(telegram.sent) == 3)
    gateway.stop()
    outbox.write_text(outbox.read_text().split("\n", 1)[1])
    (sandbox.config / "agents/coder.toml").write_text('notify = "telegram:1"\n[claude\n')
    gateway.write("telegram:1", "4")
    gateway.start().drained()
    assert telegram.texts() == ["1", "2", "3", "4"]


def test_a_full_disk_holds_deliveries_until_there_is_room(gateway, telegram):
    gateway.start(telegram=telegram.settings())
    limits = resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (3000, limits[1]))
    gateway.write(ROUTE, "x" * 4000)
    gateway.wait_for(lambda: "the disk is failing" in gateway.log)
    assert not telegram.sent
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, limits)
    gateway.wait_for(telegram.texts)
    gateway.drained()
    assert telegram.texts() == ["x" * 4000]


def test_damaged_state_is_set_aside_and_reported_and_newer_state_is_left(gateway, telegram):
    gateway.start(telegram=telegram.settings())
    gateway.write(ROUTE, "before")
    gateway.wait_for(telegram.texts)
    gateway.stop()
    for name in ("cursors/coder.json", "chats.json", "queue/abc.json", "first-start.json"):
        (gateway.state / name).write_text('{"format":1,"cut')
    gateway.start().write(ROUTE, "after")
    gateway.wait_for(lambda: len(telegram.sent) == 2)
    assert telegram.texts() == ["before", "after"]
    assert len(os.listdir(gateway.status()["damaged"])) == 4
    gateway.stop()
    (cursor := gateway.state / "cursors/coder.json").write_text('{"format":99}')
    assert gateway.spawn().wait() == 78
    assert "a newer heartbeatd" in gateway.log and cursor.read_text() == '{"format":99}'


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("../secret", "outside the workspace"),
        ("../space2/file", "outside the workspace"),
        ("up/secret", "outside the workspace"),
        ("pipe", "not an ordinary file"),
        (".", "not an ordinary file"),
        ("big", "larger than 10B"),
        ("missing", "No such file"),
        ("nul\0", "embedded null"),
    ],
)
def test_files_that_may_not_leave(tmp_path, name, why):
    for path in ("secret", "space2/file", "space/big"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text("x" * 11)
    (tmp_path / "space/up").symlink_to("..")
    os.mkfifo(tmp_path / "space/pipe")
    assert why in Workspace(tmp_path / "space", Size(10)).objection_to(name)


@pytest.mark.variation
def test_a_bare_id_of_a_route_that_is_not_granted_is_set_aside(gateway, endpoint):
    phone = endpoint.url.replace("http", "json") + "/phone"
    settings = {"webhooks": {"ops": {"url": f"{endpoint.url}/ops"}}, "apprise": {"phone": phone}}
    gateway.start(**settings)
    for id in ("unknown", "ops", "phone"):
        gateway.append(json.dumps({"action": "send", "channelId": id, "content": "psst"}) + "\n")
    assert [each["route"] for each in gateway.set_aside(2)] == ["?:ops", "?:phone"]
    gateway.reload(**settings, routes={"coder": ["webhook:ops"]})
    gateway.ctl("retry", "--all")
    assert gateway.wait_for(lambda: endpoint.sent)[0].chat == "ops"


@pytest.mark.variation
@pytest.mark.parametrize("older", [0, 300])
def test_an_edited_outbox_sends_only_what_is_new(gateway, telegram, sandbox, older):
    def lines(texts):
        return "".join(json.dumps({"action": "send", "channelId": "4711", "content": text}) + "\n" for text in texts)

    outbox, past = sandbox.state("coder") / "outbox.jsonl", lines(map(str, range(older)))
    outbox.write_text(past + lines("abc"))
    gateway.start(telegram=telegram.settings())
    for text, last in [(past + lines("bcde"), "e"), (past + lines("bcdf"), "f"), (lines("gfh"), "h")]:
        gateway.stop()
        outbox.write_text(text)
        gateway.start().wait_for(lambda last=last: last in telegram.texts())
    assert telegram.texts() == list("defgh")

    outbox.write_text("")
    gateway.wait_for(lambda: not json.loads((gateway.state / "cursors/coder.json").read_text())["behind"])
    gateway.append(lines("hi"))
    gateway.wait_for(lambda: "i" in telegram.texts())
    assert telegram.texts() == list("defghhi")
