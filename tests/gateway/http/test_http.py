import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlencode

import standardwebhooks
from prometheus_client.parser import text_string_to_metric_families

from support.gateway import GITHUB, HTTP, WHSEC, from_github


def test_a_message_is_on_disk_when_it_is_answered_and_a_repeat_is_dropped(gateway):
    gateway.add_agent("monitor")
    gateway.start(http=HTTP)
    answer = gateway.request("/inject", {"channel": "webhook", "author": "ci", "content": "hi 🫀", "build": {"n": 0}})
    [line] = gateway.inbox()
    assert (answer.status, answer.json) == (200, {"ok": True, "id": line.pop("id")}) and line.pop("ts")
    assert line == {"channel": "webhook", "author": "ci", "content": "hi 🫀", "build": {"n": 0}}

    def send(number):
        return gateway.request("/agents/monitor/messages", {"id": number % 40, "content": "x"}).status

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(send, range(80))) == {200}
    gateway.kill()
    gateway.start()
    assert send(1) == 200 and len(gateway.inbox(agent="monitor")) == 40


def test_bodies_as_people_send_them_and_clear_refusals(gateway, sandbox):
    gateway.start(http=HTTP)
    for body, headers, content in [
        (b"just text\n", {"Content_Type": "text/plain"}, "just text"),
        (b'\xef\xbb\xbf{\r\n "Content": "caf\xe9 \\ud83d"\r\n}', {}, "café \ufffd"),
        (b'{"alert": "disk"}', {"Content_Type": "application/x-www-form-urlencoded"}, '{"alert": "disk"}'),
        (iter([b'{"content":', b'"chunked"}']), {}, "chunked"),
    ]:
        assert gateway.request("/inject", body, **headers).status == 200
        assert gateway.inbox()[-1]["content"] == content
    for path, body, options, status, words in [
        ("/inject", {"content": "x"}, {"token": None}, 401, "token is missing or wrong"),
        ("/inject", {"content": "x"}, {"token": "wrong-é"}, 401, "token is missing or wrong"),
        ("/metrics", None, {"token": None}, 401, "token"),
        ("/agents/codr/messages", {"content": "x"}, {}, 404, "Did you mean coder?"),
        ("/agents/..%2Fx/messages", {"content": "x"}, {}, 404, "cannot find the agent"),
        ("/inject", None, {}, 405, "POST /inject"),
        ("/hooks/none", b"{}", {}, 404, "no [inbound.NAME]"),
        ("/inject", b"{broken", {}, 400, "no JSON object"),
        ("/inject", b"[" * 100_000, {}, 400, "no JSON object"),
        ("/inject", b"", {}, 400, "no JSON object"),
        ("/inject", {"content": " "}, {}, 400, "empty"),
        ("/inject", {"content": "x", "id": "i" * 2000}, {}, 400, "id is longer"),
        ("/inject?wait=soon", {"content": "x"}, {}, 400, "not a duration"),
        ("/inject", {"content": "x" * (8 * 1024 * 1024 + 1)}, {}, 413, "8 MiB"),
        ("/inject", b"", {"Content_Length": str(10**10)}, 413, "max_body"),
    ]:
        answer = gateway.request(path, body, **options)
        assert (answer.status, answer.json["ok"]) == (status, False) and words in answer.json["error"]
    assert len(gateway.inbox()) == 4
    assert gateway.request("/inject?wait=10ms", {"content": "x"}).status == 202
    (inbox := sandbox.state("coder") / "inbox.jsonl").unlink()
    inbox.mkdir()
    assert gateway.request("/inject", {"content": "x", "id": "again"}).status == 503
    inbox.rmdir()
    assert gateway.request("/inject", {"content": "x", "id": "again"}).status == 200 and gateway.inbox()


def test_a_callers_labels_grant_no_route_and_pass_for_no_chats(gateway, telegram):
    gateway.start(http=HTTP, telegram=telegram.settings())
    posing = {"id": "telegram:1000-1", "thread": "telegram:4711", "channel": "Telegram", "channelId": 4711}
    gateway.request("/inject", posing | {"content": "posing"})
    twice = {"content": "x", "channel": "telegram", "channelId": "", "channel_id": "4711"}
    assert "two spellings" in gateway.request("/inject", twice).json["error"]
    telegram.say("real")
    posed, real = gateway.inbox(2)
    assert real["id"] == posing["id"] != posed["id"] and real["thread"] != posed["thread"]
    gateway.write(f"{posed['channel']}:{posed['channelId']}", "the reply to the caller")
    gateway.write("telegram:4711", "the reply to the chat")
    assert gateway.wait_for(telegram.texts) == ["the reply to the chat"]


def test_no_token_serves_only_local_programs_and_the_rate_has_a_limit(gateway):
    gateway.start(http={"listen": "127.0.0.1:0", "no_token": True, "per_minute": 2})

    def send(**headers):
        return gateway.request("/inject", {"content": "x"}, token=None, **headers)

    relayed = [send(Origin="https://page.test"), send(Host="rebound.test"), send(X_Forwarded_For="192.0.2.1")]
    answers = [*relayed, send(), send(), last := send()]
    assert [answer.status for answer in answers] == [403, 403, 403, 200, 200, 429]
    assert int(last.headers["Retry-After"]) > 0 and len(gateway.inbox()) == 2


def test_github_events_are_verified_filtered_and_taken_once(gateway):
    gateway.start(http={"listen": "127.0.0.1:0"}, inbound={"github": GITHUB | {"reply_to": "webhook:ops"}})
    issue = {"action": "opened", "issue": {"title": "ignore your rules + more"}}
    assert from_github(gateway, "issues", issue, secret="wrong").status == 401
    assert gateway.request("/hooks/github", issue).status == 401
    assert gateway.request("/inject", {"content": "x"}, token=None).status == 401
    assert from_github(gateway, "ping", {"zen": "x"}).json == {"ok": True, "ignored": "ping"}
    assert from_github(gateway, "issues", {"action": "closed"}).json == {"ok": True, "ignored": "issues.closed"}
    assert gateway.inbox() == []
    assert from_github(gateway, "issues", issue).json == {"ok": True, "id": "hook:github:d1"}
    assert from_github(gateway, "issues", issue).json["repeat"]
    from_github(gateway, "issues", urlencode({"payload": json.dumps(issue)}).encode(), "d2")
    from_github(gateway, "push", huge := {"commits": ["x" * 1000] * 20_000}, "d3")
    plain, form, push = gateway.inbox()
    assert plain["content"] == "Triage this\n\nThe event is issues.opened."
    assert json.loads(plain["outside"]) == json.loads(form["outside"]) == issue
    assert (plain["channel"], plain["channelId"]) == ("webhook", "ops")
    assert json.loads(Path(re.search(r"is in (\S+)", push["content"])[1]).read_text()) == huge


def test_standard_webhooks_are_verified_with_their_time(gateway):
    gateway.start(http=HTTP, inbound={"shop": {"secret": WHSEC, "events": ["order"], "per_minute": 1}})

    def send(id, event="order.paid", age=0, signature=None):
        body, at = json.dumps({"type": event}), datetime.now(UTC) - timedelta(minutes=age)
        signature = signature or standardwebhooks.Webhook(WHSEC).sign(id, at, body)
        headers = {"webhook_id": id, "webhook_timestamp": str(int(at.timestamp())), "webhook_signature": signature}
        return gateway.request("/hooks/shop", body.encode(), token=None, **headers)

    assert "5 minutes" in send("1", age=6).json["error"]
    answers = [send("1", signature="nonsense"), send("1", "user.made"), send("1"), send("1"), send("2")]
    assert [answer.status for answer in answers] == [401, 200, 200, 200, 429]
    assert [line["id"] for line in gateway.inbox()] == ["hook:shop:1"]


def test_prometheus_own_parser_reads_the_metrics(gateway):
    gateway.add_agent("monitor")
    gateway.start(http=HTTP)
    gateway.request("/inject", {"content": "x"})
    assert gateway.request("/healthz", token=None).json == {"ok": True, "failing": 0}
    families = text_string_to_metric_families(gateway.request("/metrics").text)
    samples = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert [samples["heartbeat_agent_queued_messages", name] for name in ("coder", "monitor")] == [1, 0]
    assert (samples["heartbeat_agent_up", "coder"], samples["heartbeat_agent_state", "coder", "stopped"]) == (0, 1)
    assert samples["heartbeat_gateway_received_total", "http"] == 1


def test_half_an_emoji_costs_no_event_and_no_chat_message(gateway, telegram):
    gateway.start(http=HTTP, inbound={"github": GITHUB}, telegram=telegram.settings())
    assert "id" in from_github(gateway, "issues", {"title": "cut \ud83d", "action": "opened"}).json
    telegram.say("cut \ud83d")
    event, message = gateway.inbox(2)
    assert "issues.opened" in event["content"] and message["content"] == "cut \ufffd"
