"""One client, however many connections it opens, does not starve the rest."""

from http.client import HTTPResponse

import pytest

from support.crowd import HALF_A_REQUEST, USUAL_LIMIT, answered, crowd, start_of
from support.gateway import GITHUB, HTTP, TOKEN, from_github

BEARER = f"Bearer {TOKEN}"
BODY = b'{"content": "x"}'
BADLY_SIGNED = start_of("/hooks/github", 20_000_000, X_Hub_Signature_256="sha256=00")
STALLS = {
    "in the headers": HALF_A_REQUEST,
    "before a byte": b"",
    "after a refusal": start_of("/inject", 1000) + b"{",
    "after an answer": b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "in a hook's body": BADLY_SIGNED + b"{",
}


@pytest.mark.sampled
@pytest.mark.parametrize("stall", STALLS)
def test_stalled_clients_stop_no_chat_and_no_honest_client(gateway, telegram, stall):
    gateway.start(descriptors=USUAL_LIMIT, http=HTTP, inbound={"github": GITHUB}, telegram=telegram.settings())
    with crowd(gateway, 1, start_of("/inject?wait=5m", len(BODY), Authorization=BEARER) + BODY) as waiting:
        gateway.inbox(1)
        with crowd(gateway, 1100, STALLS[stall]) as stalled:
            gateway.wait_for(lambda: "idlest" in gateway.log or "Traceback" in gateway.log)
            assert "Traceback" not in gateway.log[:100_000]
            assert gateway.request("/inject", {"content": "honest"}).status == 200
            assert from_github(gateway, "push", {"ref": "main"}).status == 200
            telegram.say("hello")
            gateway.write(gateway.inbox(4)[-1]["thread"], "hello yourself")
            assert gateway.wait_for(telegram.texts) == ["hello yourself"]
            assert answered(stalled[:1]) and not answered(waiting)
    assert gateway.log.count("Closed an HTTP connection") == 1 and len(gateway.log) < 5000


def test_headers_have_a_deadline_also_on_a_connection_that_was_used(gateway):
    gateway.start(http=HTTP)
    with crowd(gateway, 2, STALLS["after an answer"]) as (used, idle), crowd(gateway, 1, HALF_A_REQUEST) as [new]:
        for client in (used, idle):
            (answer := HTTPResponse(client)).begin()
            assert answer.status == 200 and answer.read()
        used.sendall(HALF_A_REQUEST)
        assert new.recv(1) == used.recv(1) == b""
        assert not answered([idle])


def test_stalled_uploads_keep_out_no_signed_event(gateway):
    gateway.start(http=HTTP, inbound={"github": GITHUB})
    with crowd(gateway, 40, BADLY_SIGNED + b"x" * 300_000) as stalled:
        gateway.wait_for(lambda: len(answered(stalled)) == 8)
        assert from_github(gateway, "push", {"commits": ["x" * 1000] * 2000}).status == 200
        assert len(answered(stalled)) == 9 and len(gateway.inbox()) == 1


@pytest.mark.parametrize("agents, waiting", [(["coder"], 256), (["coder", "second", "third"], 616)])
@pytest.mark.last_case
def test_the_cap_on_waiting_holds_when_all_come_at_once(gateway, agents, waiting):
    for name in agents:
        gateway.add_agent(name)
    gateway.start(descriptors=USUAL_LIMIT, http=HTTP)
    number = 600 if len(agents) == 1 else 690
    with crowd(gateway, number, b"") as clients:
        for at, client in enumerate(clients):
            client.sendall(
                start_of(f"/agents/{agents[at % len(agents)]}/messages?wait", len(BODY), Authorization=BEARER)
            )
        gateway.request("/healthz")  # By now it has read all the headers.
        for client in clients:
            client.sendall(BODY)

        def taken():
            return sum(len(gateway.inbox(agent=name)) for name in agents)

        gateway.wait_for(lambda: taken() + len(answered(clients)) == number)
        assert taken() == waiting
        assert {client.recv(12) for client in answered(clients)} == {b"HTTP/1.1 429"}
        assert gateway.request("/inject", {"content": "no wait"}).status == 200
    gateway.wait_for(lambda: gateway.request("/inject?wait=10ms", {"content": "x"}).status == 202)


def test_a_body_may_be_exactly_as_large_as_its_limit(gateway):
    gateway.start(http=HTTP | {"max_body": "1KB"}, inbound={"github": GITHUB | {"max_body": "1KB"}})
    for size, status in [(1024, 200), (1025, 413), (5000, 413)]:
        for body in (b"x" * size, iter([b"x" * size])):
            assert gateway.request("/inject", body, Content_Type="text/plain").status == status
        assert from_github(gateway, "push", b"x" * size).status == status
    assert gateway.request("/hooks/github", iter([b"x" * 1025]), X_Hub_Signature_256="sha256=00").status == 413
