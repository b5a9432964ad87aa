"""Trouble in the environment: one notice, no attempt spent, probes that back off, and resumption by itself."""

import errno
from itertools import pairwise

import pytest

from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.plugins.threads.plugin import ThreadsPlugin
from support.fake_agent import DAY, HOUR
from support.fake_session import always, but_for_probes, echo, reply

ONE_ATTEMPT = {"attempts": 1}


@pytest.mark.parametrize("cause", ["login", "billing", "usage_limit", "outage", "model", "account", "cloud_login"])
def test_api_trouble_blocks_tells_once_and_ends_by_itself(fake, cause):
    fake.script = always(Cause(cause))
    fake.start(limits=ONE_ATTEMPT, notify="discord:1")
    fake.send("one"), fake.send("two")
    status = fake.until("blocked")
    assert (status.cause, status.queued) == (cause, 2) and status.remedy
    fake.wait_for(lambda: len(fake.probes) > 2)
    assert not any("<message" in probe.brief for probe in fake.probes) and len(fake.turns) == 1
    fake.script = echo
    assert [line["content"] for line in fake.closed(2)] == ["echo: one", "echo: two"]
    assert [line["channelId"] for line in fake.lines("notice")] == ["1"]


@pytest.mark.parametrize(("cause", "remedy"), [("account", "Sign in to the account"), ("cloud_login", "AWS")])
def test_trouble_with_the_account_is_not_blamed_on_the_network(fake, cause, remedy):
    fake.script = always(Cause(cause))
    fake.start().send("hi")
    status = fake.until("blocked")
    assert remedy in status.remedy and "network" not in status.remedy


def test_a_hung_api_is_an_outage_not_the_messages_fault(fake):
    fake.script = always(Cause.STALL)
    fake.start(limits=ONE_ATTEMPT).send("hi")
    assert fake.until("blocked").cause == "outage"
    fake.script = echo
    assert fake.closing("hi")["content"] == "echo: hi"


def test_probes_grow_rarer_up_to_a_limit(fake):
    fake.script = always(Cause.LOGIN)
    fake.start(limits={"retry_delay": "10s"}).send("hi")
    fake.wait_for(lambda: len(fake.probes) == 9)
    gaps = [later.launched - earlier.launched for earlier, later in pairwise(fake.probes)]
    assert gaps[0] < gaps[1] < gaps[2] < gaps[3] and gaps[-2:] == pytest.approx([300, 300], abs=2)


def test_a_limit_with_a_reset_time_is_probed_only_then(fake):
    resets_at = fake.now + 600
    fake.script = lambda session: echo(session) if fake.now > resets_at else Ending(Cause.USAGE_LIMIT, "", resets_at)
    assert fake.start(limits=ONE_ATTEMPT | {"retry_delay": "10s"}).ask("hi")["content"] == "echo: hi"
    assert (len(fake.turns), len(fake.probes)) == (2, 1) and fake.now - resets_at < 10


@pytest.mark.parametrize("cause", [Cause.USAGE_LIMIT, Cause.OUTAGE])
def test_trouble_with_one_model_holds_up_only_the_message_that_wants_it(fake, cause):
    fake.script = lambda session: Ending(cause) if session.launch.model == "opus" else echo(session)
    fake.start(claude={"models": ["opus"]}, limits=ONE_ATTEMPT).send("dear", model="opus")
    assert fake.ask("usual")["content"] == "echo: usual"
    fake.wait_for(lambda: [turn.message for turn in fake.turns].count("dear") > 2)
    fake.script = echo
    assert fake.closing("dear")["content"] == "echo: dear"
    assert [line["reply_to"] for line in fake.lines("notice")] == ["dear"]


def test_a_message_for_a_model_that_does_not_exist_is_refused(fake):
    fake.script = lambda session: Ending(Cause.MODEL) if session.launch.model == "opus" else echo(session)
    assert fake.start(claude={"models": ["opus"]}).ask("dear", model="opus")["reason"] == "refused"
    assert fake.status().state == "idle"


def test_a_block_that_returns_before_any_reply_is_told_once(fake, caplog):
    fake.script = but_for_probes(always(Cause.LOGIN))
    fake.start(limits=ONE_ATTEMPT).send("one"), fake.send("two")
    fake.closed(2)
    assert caplog.text.count("No longer blocked") == 2 and len(fake.lines("notice")) == 1


def test_a_restart_probes_at_once_and_tells_no_second_time(fake):
    fake.script = always(Cause.LOGIN)
    fake.start(limits={"retry_delay": "10m"}).send("hi")
    fake.until("blocked")
    fake.stop()
    fake.script = echo
    assert fake.start().closing("hi", within=10)["content"] == "echo: hi"
    assert len(fake.lines("notice")) == 1


def test_a_probes_tokens_are_counted(fake):
    def script(session):
        if not session.launch.is_probe:
            return Ending(Cause.OUTAGE)
        session.spend(input=7000)
        return reply("OK")

    fake.script = script
    fake.start(limits=ONE_ATTEMPT).ask("hi")
    assert fake.status().today.input == 7000


@pytest.mark.parametrize("limit", [{"runs_per_day": 2}, {"tokens_per_day": 200}])
@pytest.mark.parametrize("day_ends_by", ["midnight", "zone"])
def test_a_budget_blocks_with_one_notice_until_the_next_day(fake, limit, day_ends_by):
    fake.start(limits=limit)
    for text in "abcd":
        fake.send(text)
    assert fake.until("blocked").cause == "budget"
    fake.stop()
    assert fake.start().until("blocked").queued == 2
    if day_ends_by == "zone":
        fake.reload(limits=limit, timezone="Etc/GMT-14")
    else:
        fake.wait(11 * HOUR)
        assert len(fake.turns) == 2
    assert len(fake.closed(4, within=DAY / 12)) == len(fake.turns) == 4
    assert len(fake.lines("notice")) == 1 and fake.probes == []


def test_a_file_that_fails_as_a_probe_is_planned_blocks_and_costs_no_attempt(fake, monkeypatch):
    def cannot_plan(plugin, entry, plan):
        raise OSError(errno.ENOSPC, "No space left on device")

    def outage(session):
        broken.setattr(ThreadsPlugin, "prepare", cannot_plan)
        return Ending(Cause.OUTAGE, "overloaded")

    with monkeypatch.context() as broken:
        fake.script = outage
        fake.start(limits=ONE_ATTEMPT).send("one")
        assert fake.until("blocked").cause == "disk"
    fake.script = echo
    assert fake.closing("one")["content"] == "echo: one" and fake.results("one") == ["outage", "replied"]
