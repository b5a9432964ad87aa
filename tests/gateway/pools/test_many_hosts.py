"""Pools through the real nats-server, with real gateways, and real daemons whose sessions are scripted."""

import json
import re
import signal
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path

import pytest

from heartbeatd.mail.message import MAX_CONTENT
from support.gateway import HTTP, TOKEN
from support.hosts import slow_line
from support.nats_operator import operator_and_credentials

pytestmark = pytest.mark.needs("nats-server")
GUIDE = Path(__file__).parents[3] / "docs/guides/hosts.md"


def test_work_files_and_commands_cross_hosts(hosts, servers, telegram):
    nats = servers().start()
    far = hosts("b", "m1").start(nats=nats.settings("b"))
    near = hosts("a").start(
        nats=nats.settings("a"), telegram=telegram.settings(agent="team"), http=HTTP | {"agent": "team"}
    )
    line = near.ask("x" * MAX_CONTENT, id="large")
    assert (line["kind"], line["agent"], line["host"]) == ("reply", "m1", "b")
    assert (
        len(json.loads(far.sandbox.state("m1").joinpath("spool/00000001.jsonl").read_text())["content"]) == MAX_CONTENT
    )

    telegram.say("read this", file=("note.txt", b"content-42"))
    [read] = near.wait_for(telegram.texts)
    assert read.startswith(str(far.sandbox.state("m1"))) and read.endswith("content-42")
    telegram.say("send made.txt")
    near.wait_for(lambda: ("made.txt", b"made by m1") in [each.file for each in telegram.sent])
    telegram.say("ask")
    telegram.say(f"/approve {near.wait_for(lambda: near.status().approvals)[0].id}")
    near.wait_for(lambda: "allowed" in telegram.texts())
    telegram.say("remind")
    near.wait_for(lambda: "It is time" in telegram.texts())

    near.send("hold a")
    assert near.running("hold a").host == "b"
    assert re.search(r"(?m)^b +m1 ", near.ctl("status", "--all-hosts").stdout)
    assert 'heartbeat_fleet_agent_up{agent="m1",host="b"} 1' in near.gateway.request("/metrics").text
    assert "hold a" not in (near.gateway.state / "fleet.json").read_text().replace("hold a~pool", "")
    near.ctl("cancel", "team", "hold a")
    assert near.closing("hold a")["reason"] == "cancelled" and near.record("hold a").runs
    assert far.lines("reply", "failure", "notice") == [] and set(near.closings().values()) == {1}


def test_a_host_past_its_lease_is_fenced_and_an_outage_loses_nothing(hosts, servers):
    nats = servers().start()
    far = hosts("b", "m2").start(nats=nats.settings("b"))
    near = hosts("a", "m1")
    near.gateway.start(**near.settings(nats=nats.settings("a")))
    assert near.ask("my name is Ada", thread="t")["host"] == "b"
    near.spawn("m1")
    near.wait_for(lambda: near.states() == {"m1": "idle", "m2": "idle"})
    assert {far.ask(f"from b {number}", thread="t")["agent"] for number in range(2)} == {"m2"}

    near.send("hold a", thread="t")
    near.running("hold a")
    far.gateway.process.send_signal(signal.SIGSTOP)
    near.gateway.reload(**near.settings(nats=nats.settings("a", lease="1s")))  # Short only now, when it is to run out.
    near.wait_for(lambda: near.runs("hold a") == ["m2", "m1"])
    far.gateway.process.send_signal(signal.SIGCONT)
    assert far.record("hold a", of="m2").outcome == "cancelled"
    far.ask("still there")

    far.send("hold b")
    far.running("hold b")
    nats.kill(wipe=True)
    near.wait_for(lambda: [line for line in near.lines("notice") if "NATS" in line["content"]])
    near.release("a")
    assert near.closing("hold a")["host"] == "a"
    assert near.ask("meanwhile")["host"] == "a"
    near.ctl("pause", "m1")
    near.send("afterwards")
    near.release("b")
    nats.start()
    assert near.closing("afterwards")["host"] == "b"
    assert len([line for line in near.lines("notice") if "NATS" in line["content"]]) == 1
    assert set(near.closings().values()) == set(far.closings().values()) == {1} and far.runs("hold b") == ["m2"]


@pytest.mark.needs("openssl")
def test_the_guides_server_admits_only_tls_with_credentials_and_one_host_of_a_name(hosts, servers, tmp_path):
    key, certificate = tmp_path / "server.key", tmp_path / "server.pem"
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=nats -addext"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*making.split(), "subjectAltName=IP:127.0.0.1", *files], check=True, capture_output=True)
    text = re.search(r"```conf\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    text = text.replace("/etc/nats", str(tmp_path)).replace("/var/lib/nats", str(tmp_path))
    nats = servers(re.sub(r"\$PASSWORD_(\d)", r'"made-up-password-\1"', text)).start()

    def settings(host, user):
        return nats.settings(host, ca=str(certificate), credentials=user)

    far = hosts("b", "m1").start(nats=settings("build-2", "build-2:made-up-password-2"))
    near = hosts("a").start(nats=settings("build-1", "build-1:made-up-password-1"))
    assert near.ask("x" * 700_000, id="large", thread="t")["host"] == "build-2"
    assert "Violation" not in (nats.folder / "log").read_text()

    def trouble_with(**given):
        before = len(near.gateway.log)
        near.gateway.reload(**near.settings(**given))
        return near.wait_for(lambda: re.search("NATS is failing .*", near.gateway.log[before:]))[0]

    assert "Authorization" in trouble_with(nats=settings("build-1", "build-1:a-wrong-password"))
    assert "already using" in trouble_with(nats=settings("build-2", "build-2:made-up-password-2"))
    assert "already using" in near.ctl("doctor", check=False).stdout
    assert "certificate" in trouble_with(nats=nats.settings("build-1", credentials="build-1:made-up-password-1"))
    assert "secure" in trouble_with(nats=servers().start().settings("build-1", ca=str(certificate))).lower()
    assert "-password" not in near.gateway.log + far.gateway.log


@pytest.mark.variation
@pytest.mark.parametrize("key", ["token", "credentials"])
def test_a_token_and_a_jwt_admit_a_host(hosts, servers, tmp_path, key):
    by_token = 'authorization { token: "made-up-token" }', "made-up-token"
    configuration, secret = by_token if key == "token" else operator_and_credentials()
    (file := tmp_path / "secret").touch(0o600)
    file.write_text(secret)
    nats = servers(configuration).start()
    hosts("b", "m1").start(nats=nats.settings("b", **{key: f"file:{file}"}))
    near = hosts("a").start(nats=nats.settings("a", **{key: f"file:{file}"}))
    assert near.ask("hello")["host"] == "b"
    near.gateway.reload(**near.settings(nats=nats.settings("a")))
    near.wait_for(lambda: "Authorization" in near.gateway.log)


@pytest.mark.variation
def test_a_thread_sent_from_two_hosts_stays_and_its_run_is_seen_and_decided_from_afar(hosts, servers, telegram):
    nats = servers().start()
    far = hosts("b", "m1", "m2").start(nats=nats.settings("b"))
    chat, http = telegram.settings(agent="team", progress="edit"), HTTP | {"agent": "team"}
    near = hosts("a").start(nats=nats.settings("a"), telegram=chat, http=http)
    assert len({host.ask(f"turn {n}", thread="t")["agent"] for n, host in enumerate([near, far] * 3)}) == 1

    connection = HTTPConnection("127.0.0.1", near.gateway.port, timeout=45)
    connection.request("GET", "/agents/team/events", headers={"Authorization": f"Bearer {TOKEN}"})
    with closing(connection.getresponse()) as stream:
        events = (json.loads(line[6:]) for line in stream if line.startswith(b"data: "))
        near.send("ask")
        near.ctl("deny", "team", near.wait_for(lambda: near.status().approvals)[0].id)
        seen = [(each["event"], each["id"]) for each in islice(events, 3)]
    assert seen == [("started", "ask"), ("approval", "ask"), ("finished", "ask")]
    assert near.closing("ask")["content"] == "denied"

    telegram.say("hold a")
    near.wait_for(lambda: any("Working" in text for text in telegram.showing()))
    near.release("a")
    near.wait_for(lambda: telegram.showing() == ["echo: hold a"])

    script = "from heartbeatd import Agent; print(Agent('team').send('hi').wait(45).content)"
    assert subprocess.check_output([sys.executable, "-c", script], env=near.sandbox.env, text=True) == "echo: hi\n"


@pytest.mark.variation
def test_a_large_message_crosses_a_slow_line_on_a_short_lease(hosts, servers):
    nats = servers().start()
    with slow_line(nats.port, bytes_a_second=1 << 20) as port:
        far = hosts("b", "m1").start(nats=nats.settings("b", lease="2s") | {"servers": [f"nats://127.0.0.1:{port}"]})
        near = hosts("a").start(nats=nats.settings("a", lease="2s"))
        assert near.ask("x" * MAX_CONTENT, id="large")["kind"] == "reply"
    assert len(far.runs("x" * 40)) == 1
