"""All that a person can send in Slack arrives, and what is peculiar to sending there."""

import re
from pathlib import Path

import pytest

from heartbeatd.config.files import load_layers
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.gateway.services.slack import service as slack_service
from heartbeatd.gateway.services.transport import new_session


def files_of(message):
    return [Path(path).read_bytes() for path in re.findall(r"\[Attached file: (.*)\]", message["content"])]


def rich(*elements):
    return {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": list(elements)}]}


def words(text):
    return {"type": "text", "text": text}


def stop_for_long(gateway, slack):
    gateway.wait_for(lambda: not slack.unacknowledged)
    gateway.stop()
    gateway.wait_for(lambda: slack.socket is None)


def test_tables_rich_text_forwards_and_new_kinds_arrive(gateway, slack):
    gateway.start(slack=slack.settings())
    rows = [[rich(words("Item")), {"type": "raw_text", "text": "a<b"}], [None, {"type": "raw_number", "value": 0}]]
    table = {"fallback": "[no preview available]", "blocks": [{"type": "table", "rows": rows}]}
    slack.say("has joined", subtype="channel_join")
    slack.say("add up", blocks=[rich(words("add up"))], attachments=[table])
    slack.say("", blocks=[rich(words("see"), words(" "), {"type": "link", "url": "https://h.test/?a&b"})])
    slack.say("of a new kind", subtype="hologram", attachments=None, files=[7], user_profile=None)
    slack.say("", blocks=[{"type": "hologram"}])
    original = {"message": {"blocks": [rich(words("the minutes"))]}}
    shared = {"is_share": True, "files": [slack.attachment("a.pdf", b"pdf")], "message_blocks": [original]}
    slack.say("", attachments=[shared])
    pasted, linked, new, unknown, forward = gateway.inbox(5)
    assert pasted["content"] == "add up\nItem | a<b\n | 0"
    assert (linked["content"], new["content"]) == ("see https://h.test/?a&b", "of a new kind")
    assert "cannot be shown" in unknown["content"]
    assert files_of(forward) == [b"pdf"] and forward["outside"] == "A forwarded message:\nthe minutes"


def test_the_first_reply_in_a_thread_brings_what_it_replies_to(gateway, slack):
    gateway.start(slack=slack.settings())
    top = slack.say("the report", chat="C1", user="U666", file=("a.pdf", b"pdf"))["ts"]
    slack.say("summarise this", chat="C1", thread_ts=top, mention=True)
    slack.say("shorter", chat="C1", thread_ts=top)
    first, second = gateway.inbox(2)
    assert files_of(first) == [b"pdf"] and "the report" in first["outside"]
    assert second["content"] == "shorter"

    slack.scopes.remove("channels:history")
    slack.say("and this", chat="C1", thread_ts="1.0", mention=True)
    assert "needs the scope channels:history" in gateway.inbox(3)[2]["outside"]


def test_what_came_during_a_long_stop_arrives_once_and_in_order(gateway, slack):
    gateway.start(slack=slack.settings())
    slack.say("direct")
    top = slack.say("start", chat="C1", mention=True)["ts"]
    stop_for_long(gateway, slack)
    for number in range(20):
        slack.say(f"direct {number}")
    slack.say("in the thread", chat="C1", thread_ts=top)
    talk = slack.say("small talk", chat="C1")["ts"]
    slack.say("in a new thread", chat="C1", thread_ts=talk, mention=True)
    slack.say("in the channel", chat="C1", mention=True)
    slack.give_up()
    slack.say("still repeated")
    gateway.start().inbox(26)
    stop_for_long(gateway, slack)
    gateway.start()
    slack.say("after")
    slack.say("after", chat="C1", thread_ts=top)
    threads = {}
    for message in gateway.inbox(28):
        threads.setdefault(message["channelId"], []).append(message["content"])
    assert threads.pop(slack.chat) == ["direct", *(f"direct {n}" for n in range(20)), "still repeated", "after"]
    assert threads.pop(f"C1/{top}") == ["start", "in the thread", "after"]
    assert sorted(threads.values()) == [["in a new thread"], ["in the channel"]]


@pytest.mark.variation
def test_history_that_must_wait_holds_up_nothing_and_is_not_skipped(gateway, slack):
    gateway.start(slack=slack.settings())
    slack.say("before")
    stop_for_long(gateway, slack)
    slack.say("missed")
    slack.give_up()
    slack.history_faults = ["600"]
    gateway.start()
    slack.say("new")
    stop_for_long(gateway, slack)
    assert [each["content"] for each in gateway.start().inbox(3)] == ["before", "new", "missed"]


def test_a_missing_scope_is_told(gateway, slack):
    gateway.start(slack=slack.settings())
    slack.say("before")
    stop_for_long(gateway, slack)
    slack.scopes.remove("im:history")
    gateway.start().wait_for(lambda: re.search("what was missed .* needs the scope im:history", gateway.log))
    assert "lacks the scope im:history" in gateway.sandbox.ctl("doctor", check=False).stdout


@pytest.mark.variation
def test_a_file_reaches_a_member_id(gateway, slack, sandbox):
    gateway.start(slack=slack.settings(allow=["U1", "U2"]))
    (sandbox.workspace("coder") / "a.csv").write_bytes(b"a")
    gateway.write("slack:U1", "", files=["a.csv"])
    gateway.wait_for(lambda: slack.sent)
    slack.scopes.remove("im:write")  # The answer to a text names the chat too.
    gateway.write("slack:U2", "here", files=["a.csv"])
    gateway.wait_for(lambda: len(slack.sent) == 3)
    assert [each.chat for each in slack.sent if each.file] == ["D1", "D2"]


def test_the_status_is_renewed_before_it_lapses_and_after_a_message(gateway, slack, sandbox, monkeypatch, recwarn):
    gateway.configure(slack=slack.settings())
    settings, shown = load_layers(GatewaySettings, [sandbox.config / "gateway.toml"]), []

    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(slack_service, "time", clock := Clock(), raising=False)

    async def work():
        async with new_session() as session:
            service = slack_service.Slack(settings, session)
            for clock.now in (0, 4, 100, 104):
                await service.typing("C1/1.0", "slack:C1:1.0")
                shown.append(len(slack.typing))
            await service.send_text("C1/1.0", "halfway", "")
            await service.typing("C1/1.0", "slack:C1:1.0")

    slack.call(work())
    assert shown == [1, 1, 2, 2] and len(slack.typing) == 3
    assert not [each for each in recwarn if "setStatus" in str(each.message)]
