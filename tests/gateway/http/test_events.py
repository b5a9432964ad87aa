import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from heartbeatd.testing import Say
from support.gateway import HTTP, TOKEN
from support.steps import Steps


@pytest.fixture
def open_stream(bare_gateway):
    with ExitStack() as stack:

        def open_one():
            connection = http.client.HTTPConnection("127.0.0.1", bare_gateway.port, timeout=30)
            connection.request("GET", "/agents/coder/events", headers={"Authorization": f"Bearer {TOKEN}"})
            return stack.enter_context(closing(connection.getresponse()))

        yield open_one


def next_event(stream):
    return json.loads(next(line for line in stream if line.startswith(b"data: "))[6:])


def test_a_stream_starts_with_the_run_so_far_and_ends_with_the_gateway(gateway, sandbox, open_stream):
    gateway.start(http=HTTP, descriptors=128)
    assert gateway.request("/agents/coder/events", token="wrong").status == 401
    assert gateway.request("/agents/codr/events").status == 404
    steps = Steps(sandbox)
    steps.start("http:x")
    stream = open_stream()
    assert stream.headers["Content-Type"] == "text/event-stream"
    assert next_event(stream)["event"] == "started"
    assert [stream.readline(), stream.readline()] == [b"\n", b": keep-alive\n"]
    steps.write("text", text="two\n\nlines 🫀")
    assert next_event(stream) | {"ts": ""} == {"event": "text", "id": "m1", "ts": "", "text": "two\n\nlines 🫀"}
    others = [open_stream() for _ in range(4)]
    assert [each.status for each in others] == [200, 200, 200, 429]
    others[0].close()
    gateway.wait_for(lambda: open_stream().status == 200)
    assert gateway.stop() == 0
    assert stream.read() == b"\n"  # It raises if the stream was cut, and not ended.


def test_a_client_that_does_not_read_is_dropped(gateway, sandbox, open_stream):
    gateway.start(http=HTTP)
    steps = Steps(sandbox)
    steps.start("http:x")
    stalled = open_stream()
    for _ in range(3000):
        steps.write("text", text="x" * 4000)
    assert gateway.request("/healthz").status == 200
    gateway.wait_for(lambda: "left its events unread" in gateway.log)
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        stalled.read()


@pytest.mark.variation
def test_messages_that_share_a_run_all_get_its_answer(agent, bare_gateway, model, open_stream):
    model.script = lambda request: Say("Both done")
    agent.configure(threads={"busy": "steer"})
    bare_gateway.start(http=HTTP)
    stream = open_stream()
    with ThreadPoolExecutor() as pool:
        waits = []
        for number, more in enumerate([{"new": True}, {}], 1):
            message = {"id": number, "content": "go", "thread": "t", **more}
            waits.append(pool.submit(bare_gateway.request, "/agents/coder/messages?wait=60s", message))
            bare_gateway.inbox(number)
        assert bare_gateway.inbox()[0]["new"] is True
        agent.start(threads={"busy": "steer"})
        answers = [each.result().json for each in waits]
    assert [(each["content"], each.get("merged_into")) for each in answers] == [
        ("Both done", "http:2"),
        ("Both done", None),
    ]
    assert next_event(stream)["messages"] == ["http:1", "http:2"]
