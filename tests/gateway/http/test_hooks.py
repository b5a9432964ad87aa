"""What hooks take once, and what the gateway saves."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest
import standardwebhooks

from heartbeatd.mail.history import History, Record
from heartbeatd.mail.message import Message
from support.gateway import GITHUB, HTTP, WHSEC, from_github


def restart_with_an_empty_inbox(gateway):
    gateway.kill()
    (gateway.sandbox.state("coder") / "inbox.jsonl").unlink()
    gateway.start()


def saved_with(line):
    return Path(re.search(r"(?:is in|Attached file:) ([^\s\]]+)", line["content"])[1])


def test_a_signed_body_runs_once_whatever_its_delivery_id(gateway):
    gateway.start(http=HTTP, inbound={"github": GITHUB})
    push = {"commits": ["x" * 1000] * 300}
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda number: from_github(gateway, "push", push, f"d{number}").json, range(8)))
    [line] = gateway.inbox()
    assert {each["id"] for each in answers} == {line["id"]} and sum("repeat" in each for each in answers) == 7
    restart_with_an_empty_inbox(gateway)
    for delivery in (line["id"].rpartition(":")[2], "new", ""):
        assert from_github(gateway, "push", push, delivery).json == {"ok": True, "id": line["id"], "repeat": True}
    assert gateway.inbox() == []
    assert from_github(gateway, "push", {"ref": "other"}, "new").json == {"ok": True, "id": "hook:github:new"}


@pytest.mark.variation
def test_an_event_that_could_not_be_written_is_taken_when_it_comes_again(gateway, sandbox):
    gateway.start(http=HTTP, inbound={"github": GITHUB})
    (inbox := sandbox.state("coder") / "inbox.jsonl").mkdir()
    assert from_github(gateway, "push", {"ref": "main"}).status == 503
    inbox.rmdir()
    gateway.kill()
    gateway.start()
    assert from_github(gateway, "push", {"ref": "main"}).json == {"ok": True, "id": "hook:github:d1"}
    assert len(gateway.inbox()) == 1


@pytest.mark.variation
def test_standard_webhooks_go_by_their_signed_id_and_need_no_padding(gateway):
    gateway.start(http=HTTP, inbound={"shop": {"secret": WHSEC.rstrip("=")}})

    def send(id, signed_id):
        body, at = '{"type": "tick"}', datetime.now(UTC)
        signature = standardwebhooks.Webhook(WHSEC).sign(signed_id, at, body)
        headers = {"webhook_id": id, "webhook_timestamp": str(int(at.timestamp())), "webhook_signature": signature}
        return gateway.request("/hooks/shop", body.encode(), token=None, **headers)

    assert [send(*ids).status for ids in ("11", "21", "22")] == [200, 401, 200] and len(gateway.inbox()) == 2
    restart_with_an_empty_inbox(gateway)
    assert send("1", "1").json["repeat"] and gateway.inbox() == []


def test_a_payload_is_saved_in_lines_at_about_its_own_size(gateway):
    gateway.start(http=HTTP, inbound={"github": GITHUB})
    nested = b"[" * 500 + b"0," * 140_000 + b"0" + b"]" * 500
    tricky = json.dumps([{"a": "ends in,", "b": ',"c', "d": [", ", "e\\", "f"]}] * 6000).encode()
    for number, body in enumerate((nested, tricky), 1):
        from_github(gateway, "push", body, f"d{number}")
        path = saved_with(gateway.inbox(number)[-1])
        assert path.stat().st_size < 1.25 * len(body)
        assert json.loads(path.read_bytes()) == json.loads(body)
    assert max(map(len, path.read_bytes().splitlines())) < 100


def test_the_oldest_files_make_room_but_not_those_of_a_message_that_waits(gateway, telegram, sandbox):
    gateway.start(http=HTTP, inbound={"github": GITHUB}, telegram=telegram.settings(), delivery={"max_saved": "1MB"})

    def push(letter, size=300_000):
        assert from_github(gateway, "push", {"text": letter * size}, letter).status == 200
        return gateway.inbox()[-1]

    telegram.say("a file", file=("a.txt", b"a" * 300_000))
    paths = [saved_with(line) for line in (gateway.inbox(1)[0], push("b"), push("c"))]
    assert "not saved: the files of messages that still wait" in push("d")["content"]
    assert "not saved: it is larger than the 1MB" in push("e", 2_000_000)["content"]
    telegram.say("another", file=("f.txt", b"f" * 300_000))
    assert "f.txt was not saved: the files of messages that still wait" in gateway.inbox(6)[-1]["content"]
    assert "f.txt was not saved: the files of messages that still wait" in gateway.wait_for(telegram.texts)[0]
    assert all(path.exists() for path in paths)

    # Only the first still waits, after its second retry.
    retry = Message("retry", "a file", retry_of=gateway.inbox()[0]["id"])
    History(sandbox.state("coder") / "history").append([Record(retry.id, time.time(), "message", "gave_up", retry)])
    (sandbox.state("coder") / "inbox.jsonl").write_text('{"content": "a file", "retry_of": "retry"}\n')
    paths.append(saved_with(push("g")))
    assert [path.parent.exists() for path in paths] == [True, False, True, True]
    assert "Removed the oldest saved files of coder, 1 in all" in gateway.log


def test_metrics_come_in_the_format_that_is_asked_for(gateway):
    gateway.start(http=HTTP)
    assert gateway.request("/metrics").headers["Content-Type"].startswith("text/plain; version=0.0.4")
    answer = gateway.request("/metrics", Accept="application/openmetrics-text;version=1.0.0")
    assert answer.headers["Content-Type"].startswith("application/openmetrics-text") and answer.text.endswith("# EOF\n")
