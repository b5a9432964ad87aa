import json
import time

import pytest

from support.gateway import HTTP
from support.steps import Steps

HOSTILE = "cat ``` <b>&</b> <!channel> @everyone *x*"


@pytest.fixture
def steps(gateway, sandbox):
    return Steps(sandbox)


def shows(gateway, chat, words, where=None):
    return gateway.wait_for(lambda: [text for text in chat.showing(where) if words in text])[0]


@pytest.mark.last_case
def test_one_message_is_edited_and_then_gives_way_to_the_answer(gateway, chat, steps):
    gateway.start(**{chat.name: chat.settings(progress="edit")})
    chat.say("go")
    gateway.inbox(1)
    steps.start(route := f"{chat.name}:{chat.chat}")
    steps.write("text", text="Let me look")
    steps.write("tool", tool="Bash", summary=HOSTILE)
    first = shows(gateway, chat, "▸ Bash cat")
    assert "Working… " in first and "Let me look" in first and "<b>&</b> <!channel> @everyone *x*" in first
    steps.write("tool_done", tool="Bash", summary=HOSTILE, failed=True)
    steps.start(route, steered=True)
    steps.write("tool", tool="Read", summary="a.py")
    steps.write("text", text="The answer")
    second = shows(gateway, chat, "▸ Read a.py")
    assert "✗ Bash" in second and "The answer" not in second
    gateway.write(route, "", kind="reply", reply_to="m1", merged_into="m2")
    gateway.write(route, "The answer", kind="reply", reply_to="m2")
    steps.finish()
    gateway.wait_for(lambda: chat.showing() == ["The answer"])
    assert len(chat.sent) == 2 and chat.changes[-1][2] > chat.sent[1].at
    gateway.wait_for(lambda: json.loads((gateway.state / "progress.json").read_text()).get("messages", []) == [])


@pytest.mark.last_case
def test_a_group_sees_only_tool_names_and_a_killed_gateway_leaves_nothing(gateway, chat, steps):
    group = {"telegram": "-5/7", "discord": "501", "slack": "C1/1700000000.000001"}[chat.name]
    gateway.start(routes={"coder": [f"{chat.name}:{group}"]}, **{chat.name: chat.settings(progress="edit")})
    steps.start(f"{chat.name}:{group}", text="secret")
    steps.write("text", text="secret")
    steps.write("tool", tool="Bash", summary="cat secret")
    assert "secret" not in shows(gateway, chat, "▸ Bash", group)
    gateway.wait_for((gateway.state / "progress.json").exists)
    gateway.kill()
    chat.change_faults["delete"].append((500, 0))
    gateway.start(**{chat.name: chat.settings()})
    gateway.wait_for(lambda: not chat.showing())


@pytest.mark.variation
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_limit_that_edits_earned_holds_the_reply_no_longer_than_the_service_does(gateway, telegram, steps, is_shared):
    telegram.limit_is_shared = is_shared
    telegram.change_faults["edit"].append((429, 2 if is_shared else 3600))
    gateway.start(telegram=telegram.settings(progress="edit"))
    steps.start("telegram:4711")
    shows(gateway, telegram, "Working")
    steps.write("tool", tool="Bash", summary="make")
    gateway.wait_for(lambda: telegram.changes)
    gateway.write("telegram:4711", "Done", kind="reply")
    steps.finish()
    gateway.wait_for(lambda: telegram.showing() == ["Done"])
    assert [kind for kind, *_ in telegram.changes] == ["edit", "delete"]
    # The progress message, and the reply: at once, or again after just the wait that the service named.
    assert len(telegram.attempts["4711"]) <= (3 if is_shared else 2) and len(telegram.sent) == 2


@pytest.mark.variation
def test_runs_that_show_nothing_and_ends_without_an_answer(gateway, telegram, slack, steps):
    gateway.start(telegram=telegram.settings(progress="edit"), slack=slack.settings())
    for route, more in [("telegram:666", {}), ("slack:U4711", {}), ("telegram:4711", {"source": "job"})]:
        steps.start(route, **more)
        pass_some_ticks(gateway, telegram)
    steps.start("telegram:4711", age=0)
    pass_some_ticks(gateway, telegram)
    steps.finish()
    assert telegram.sent == slack.sent == []

    steps.start("telegram:4711", "cancelled")
    shows(gateway, telegram, "Working")
    assert telegram.sent[0].fields["disable_notification"]
    steps.finish("cancelled")
    gateway.wait_for(lambda: not telegram.showing())

    steps.start("telegram:4711", "long")
    shows(gateway, telegram, "Working")
    assert gateway.stop() == 0 and not telegram.showing()
    gateway.start()
    shows(gateway, telegram, "Working")
    telegram.change_faults["delete"].append((400, 0))
    steps.die()
    gateway.wait_for(lambda: [text.strip() for text in telegram.showing()] == ["Ended"])


def pass_some_ticks(gateway, telegram):
    polls = telegram.polls
    gateway.wait_for(lambda: telegram.polls >= polls + 3)


def test_progress_waits_behind_a_delivery_and_an_unchanged_edit_is_no_failure(gateway, telegram, steps):
    gateway.start(telegram=telegram.settings(progress="edit"))
    telegram.faults["4711"].append((429, 1))
    gateway.write("telegram:4711", "May I?")
    gateway.wait_for(lambda: telegram.attempts["4711"])
    steps.start("telegram:4711")
    shows(gateway, telegram, "Working")
    assert telegram.texts()[0] == "May I?"
    unchanged = {"ok": False, "error_code": 400, "description": "Bad Request: message is not modified"}
    telegram.answers["editMessageText"] = 400, unchanged
    steps.write("tool", tool="Bash")
    gateway.wait_for(lambda: time.monotonic() > telegram.sent[1].at + 2.7)
    del telegram.answers["editMessageText"]
    steps.write("tool", tool="Read")
    shows(gateway, telegram, "Read")


def test_a_merged_message_posts_nothing_and_is_not_counted(gateway, endpoint):
    gateway.start(http=HTTP, webhooks={"ops": {"url": f"{endpoint.url}/ops"}}, routes={"coder": ["webhook:ops"]})
    gateway.write("webhook:ops", "", kind="reply", reply_to="m1", merged_into="m2")
    gateway.write("webhook:ops", "Both", kind="reply", reply_to="m2")
    gateway.wait_for(lambda: "Both" in "".join(endpoint.texts()))
    gateway.drained()
    assert len(endpoint.sent) == 1
    assert 'delivered_total{channel="webhook"} 1.0' in gateway.request("/metrics").text


def test_doctor_mentions_progress_only_where_it_is_absent(gateway, sandbox, telegram, discord):
    gateway.configure(telegram=telegram.settings(), discord=discord.settings(progress="off"))
    [line] = [line for line in sandbox.ctl("doctor", check=False).stdout.splitlines() if "live progress" in line]
    assert line.split()[0] == "ok" and 'progress = "edit" in [telegram]' in line
