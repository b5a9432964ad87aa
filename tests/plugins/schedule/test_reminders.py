"""The tools `schedule`, `jobs` and `unschedule`, and `job add`."""

import json
import re
from datetime import datetime

import pytest

from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.client.agent import Client
from heartbeatd.client.conversation import Conversation
from heartbeatd.gateway.agents import AgentHandle
from heartbeatd.plugins.schedule.scheduler import Scheduler
from heartbeatd.plugins.schedule.state import load_added
from support.fake_agent import DAY, HOUR
from support.fake_session import always, asks_to_touch, but_for_probes, reply

ON = {"tools": {"enabled": True}, "heartbeat": {"every": "off"}}
CHAT = {"channel": "telegram", "channelId": "1", "thread": "telegram:1"}
OTHER = {"channel": "telegram", "channelId": "2", "thread": "telegram:2"}
TEA = {"text": "Take the tea out", "in": "20m"}


def use(fake, tool, arguments=None, sender=CHAT):
    async def script(session):
        return reply(await session.use(tool, **(arguments or {})))

    fake.script = script
    return fake.ask(f"message {len(fake.lines())}", **sender)["content"]


def jobs(fake):
    return load_added(fake.paths).jobs


def start_in_berlin(fake, now):
    fake.now = datetime.fromisoformat(now).timestamp()
    fake.start(timezone="Europe/Berlin", **ON)


def next_alert(fake):
    before = len(fake.lines("alert"))
    fake.wait_for(lambda: fake.lines("alert")[before:], 3 * DAY)
    return fake.services.settings.local(fake.now).strftime("%d %H:%M%z")


def test_a_reminder_goes_once_to_its_chat_with_no_model_even_while_the_agent_is_blocked(fake):
    fake.start(notify="slack:C9", **ON)
    assert re.search(r"once, on \w+day .* at 12:20:01 UTC, in 20m", use(fake, "schedule", TEA))
    assert fake.status().jobs == 1 and fake.status().next_job_name == jobs(fake)[0].name
    fake.script = always(Cause.OUTAGE)
    fake.send("more")
    fake.until("blocked")
    fake.wait(HOUR)
    [alert] = fake.lines("alert")
    assert alert.items() >= (CHAT | {"content": TEA["text"]}).items()
    assert all(session.message for session in fake.turns)
    assert not jobs(fake) and fake.status().jobs == 0


@pytest.mark.parametrize("what", ["text", "prompt"])
def test_after_days_of_downtime_it_says_that_it_is_late_and_a_crash_does_not_repeat_it(fake, monkeypatch, what):
    use(fake.start(**ON), "schedule", {what: "Tea", "in": "20m"})
    fake.kill()
    fake.now += 3 * DAY
    fake.script = lambda session: reply("Tea")
    with monkeypatch.context() as patch:
        patch.setattr(Scheduler, "_serve", lambda self, occasion: self._perform(occasion))  # It never notes the end.
        fake.start().wait(60)
        fake.kill()
    assert jobs(fake)
    fake.now += 10 * DAY
    fake.start().wait(60)
    [alert] = fake.lines("alert")
    assert re.fullmatch(r"Tea\n\n\(This is late: it was due on .* 12:20:01 UTC\.\)", alert["content"])
    assert alert.items() >= CHAT.items() and not jobs(fake)


@pytest.mark.parametrize(
    ("now", "given", "said", "fired"),
    [
        ("2027-03-27T12:00+01:00", {"at": "2027-03-28T09:00"}, "Sunday 2027-03-28 at 09:00 CEST", ["28 09:00+0200"]),
        ("2027-03-27T12:00+01:00", {"at": "9am"}, "in 20h", ["28 09:00+0200"]),
        ("2027-03-27T12:00+01:00", {"at": "2027-03-28T09:00Z"}, "at 11:00 CEST (Europe/Berlin)", ["28 11:00+0200"]),
        ("2027-03-27T12:00+01:00", {"at": "02:30"}, "skip 02:30", ["28 03:30+0200"]),
        ("2027-10-30T12:00+02:00", {"at": "2027-10-31 02:30"}, "the first", ["31 02:30+0200"]),
        ("2027-10-31T02:45+02:00", {"at": "02:30"}, "the second", ["31 02:30+0100"]),
        ("2027-03-27T08:00+01:00", {"cron": "0 9 * * *"}, "09:00 CET", ["27 09:00+0100", "28 09:00+0200"]),
        ("2027-10-30T12:00+02:00", {"cron": "30 2 * * *"}, "02:30 CEST", ["31 02:30+0200", "01 02:30+0100"]),
    ],
)
def test_times_are_local_across_a_change_of_the_clocks(fake, now, given, said, fired):
    start_in_berlin(fake, now)
    assert said in use(fake, "schedule", {"text": "Now", **given}).replace("19h59m", "20h")
    assert [next_alert(fake) for _ in fired] == fired


def test_a_bad_call_says_what_to_mend(fake):
    fake.start(tools={"enabled": True, "max_jobs": 1})
    for given, why in [
        ({}, "exactly one of in, at"),
        ({"in": "5m", "every": "1h"}, "exactly one of in, at"),
        ({"in": "5m", "prompt": "too"}, "exactly one of prompt and text"),
        ({"in": "soon"}, "not a duration"),
        ({"at": "2020-01-01T09:00"}, "in the past. It is now"),
        ({"at": "2099-01-01"}, "no time of day"),
        ({"at": "25:00"}, "like 17:30"),
        ({"every": "1m"}, "min_every is 5m"),
        ({"cron": "0,1 9 * * mon"}, "1m apart"),
        ({"cron": "0 0 31 2 *"}, "not a cron schedule"),
        ({"in": "5m", "name": "a\nb"}, "one line"),
    ]:
        answer = use(fake, "schedule", {"text": "Tea", **given})
        assert answer.startswith("error: ") and why in answer
    assert use(fake, "schedule", {"text": "Tea", "cron": "*/5 * * * *"}).startswith("Scheduled")
    assert "max_jobs" in use(fake, "schedule", TEA, OTHER) and len(jobs(fake)) == 1


def test_a_chat_has_only_its_own(fake):
    use(fake.start(**ON), "schedule", TEA | {"name": "tea"})
    for stranger in (OTHER, {}, CHAT | {"id": "http:1"}):
        assert use(fake, "jobs", sender=stranger) == "Nothing is scheduled for this chat."
    assert "It has: none" in use(fake, "unschedule", {"name": "tea"}, OTHER)
    assert use(fake, "schedule", {"text": "Coffee", "in": "1h", "name": "tea"}, OTHER).startswith("Scheduled")
    assert "there is one named tea" in use(fake, "schedule", {"text": "More", "in": "2h", "name": "tea"})
    assert "Coffee" not in (listed := use(fake, "jobs")) and TEA["text"] in listed
    assert use(fake, "unschedule", {"name": "tea"}) == "Removed tea."
    fake.wait(2 * HOUR)
    assert [(line["channelId"], line["content"]) for line in fake.lines("alert")] == [("2", "Coffee")]


def test_only_a_persons_message_is_offered_them(fake):
    use(fake.start(**ON), "schedule", {"prompt": "Look", "in": "1m"})
    fake.script = lambda session: reply("Seen")
    fake.wait_for(lambda: fake.lines("alert"))
    fake.ask("hook", author="hook:github")
    fake.ask("agent", hops=1)
    ours = {"schedule", "jobs", "unschedule", "report"}
    offered = [{tool.name for tool in session.launch.own_tools} & ours for session in fake.turns]
    assert offered == [ours - {"report"}, {"report"}, set(), set()]


@pytest.mark.parametrize(
    ("again", "reminders"),
    [
        ([TEA], 1),
        ([{"text": "Reminder: your tea!", "in": "20 minutes", "name": "tea"}], 1),
        ([{"text": "Take out the tea", "at": "12:19"}], 1),
        ([TEA, TEA | {"in": "40m"}], 2),
        ([{"text": "Call the bank", "in": "20m"}, TEA], 2),
        ([{"text": "Take your pills", "in": "20m"}], 2),
    ],
)
@pytest.mark.parametrize("pause", ["1s", "30m"])
@pytest.mark.sampled
def test_a_retried_run_does_not_make_it_twice(fake, again, reminders, pause):
    async def script(session):
        is_first = len(fake.turns) == 1
        for call in [TEA] if is_first else again:
            assert (await session.use("schedule", **call)).startswith("Scheduled")
        return Ending(Cause.CRASH, "it died") if is_first else reply("Done")

    fake.script = but_for_probes(script)
    fake.start(limits={"retry_delay": pause}, **ON).ask("remind me", **CHAT)
    fake.wait(2 * DAY)
    assert len(fake.lines("alert")) == reminders and TEA["text"] in fake.turns[1].brief


@pytest.mark.parametrize("other", ["Take the cake out", "Take the tea towels out", "Tea"])
def test_a_steered_run_does_not_make_it_twice_but_can_make_another(fake, other):
    async def script(session):
        if len(fake.turns) == 1:
            await session.use("schedule", **TEA)
            fake.send("and the cake", **CHAT)
            assert not await session.call_a_tool(100)
            return Ending(Cause.STEERED)
        for call in ({"text": other, "in": "20m"}, TEA | {"text": "Take out your tea"}):
            await session.use("schedule", **call)
        return reply("Done")

    fake.script = script
    fake.start(threads={"busy": "steer"}, **ON).ask("remind me", **CHAT)
    assert [job.text for job in jobs(fake)] == [TEA["text"], other]


@pytest.mark.parametrize(
    ("sender", "asked"), [(CHAT, ["1"]), ({"channel": "relay", "channelId": "7"}, ["7", "C9"]), ({}, ["C9"])]
)
def test_a_job_asks_permission_of_those_whom_its_message_would_have_asked(fake, sender, asked):
    fake.start(notify="slack:C9", claude={"approvals": "10m"}, **ON)
    use(fake, "schedule", {"prompt": "Touch it", "in": "1m"}, sender)
    fake.script = asks_to_touch
    assert [line["channelId"] for line in fake.wait_for(lambda: fake.lines("notice"), HOUR)] == asked


def test_a_tool_that_is_denied_is_neither_offered_nor_recommended(fake):
    fake.start(tools={"enabled": True}, claude={"deny": ["mcp__heartbeat__schedule"]}).ask("hello")
    [session] = fake.turns
    assert {tool.name for tool in session.launch.own_tools} == {"jobs", "unschedule", "send"}
    assert "task add" in session.brief and "`schedule`" not in session.brief


@pytest.mark.parametrize("notify", [{}, {"notify": "slack:C9"}])
def test_a_terminals_reminder_shows_in_its_own_thread_and_goes_to_notify(fake, notify):
    use(fake.start(**ON, **notify), "schedule", TEA, {"thread": "a"})
    own, other = (Conversation(Client("coder"), thread) for thread in "ab")
    [alert] = fake.wait_for(lambda: fake.lines("alert"))
    assert alert["channelId"] == ("C9" if notify else "inbox")
    assert [each.content for each in own.read() if hasattr(each, "content")] == [TEA["text"]] and not other.read()
    own.close(), other.close()
    for thread in "ab":
        use(fake, "jobs", sender={"thread": thread})
    assert [TEA["text"] in session.brief for session in fake.turns[1:]] == [True, False]


def test_job_add_and_remove_need_no_daemon(agent):
    agent.configure(jobs=[{"name": "fixed", "every": "1h", "prompt": "Look"}])
    assert "in 20m" in agent.ctl("job add", "tea", "--text", "Tea", "--in", "20m", "--notify", "slack:C1").stdout
    for name in ("tea", "fixed"):
        assert "one named" in agent.ctl("job add", name, "--prompt", "P", "--every", "1h", check=False).stderr
    assert [(job["name"], job["route"]) for job in agent.json("job list")] == [("fixed", None), ("tea", "slack:C1")]
    assert agent.status()["next_job_name"] == "tea"
    assert "in the settings" in agent.ctl("job remove", "fixed", check=False).stderr
    agent.ctl("job remove", "tea")
    assert json.loads((agent.state / "jobs.json").read_text())["jobs"] == []


def test_the_operators_job_runs_on_request_and_opens_its_route(fake):
    fake.start(**ON)
    handle = AgentHandle("coder")
    when = {"asked": "in 1h", "at": fake.now + HOUR}
    job = {"id": "1", "name": "tea", "when": when, "created": fake.now, "text": "Tea", "route": "slack:C1"}
    for _ in range(2):
        fake.command("add a job", job=json.dumps(job))
    fake.command("run a job", job="tea")
    assert fake.texts("alert") == ["Tea"]
    fake.wait(2 * HOUR)
    assert fake.texts("alert") == ["Tea", "Tea"] and not jobs(fake) and handle.routes == {"slack:C1"}
    fake.wait(8 * DAY)
    assert not handle.routes


def test_reminders_that_differ_only_at_their_ends_are_two(fake):
    texts = ["Bring these. " * 50 + end for end in ("Keys", "Passport")]

    async def script(session):
        for text in texts * 2:
            await session.use("schedule", text=text, **{"in": "20m"})
        return reply("Done")

    fake.script = script
    fake.start(**ON).ask("remind me", **CHAT)
    assert [job.text for job in jobs(fake)] == texts


@pytest.mark.parametrize("sender", [CHAT, {"thread": "a"}])
def test_what_a_job_sends_reaches_the_conversation_that_scheduled_it(fake, sender):
    async def sends(session):
        await session.use("send", text="Halfway there")
        return reply("HEARTBEAT_OK")

    use(fake.start(threads={"context": "resume"}, **ON), "schedule", {"prompt": "Look", "in": "1m"}, sender)
    fake.script = sends
    fake.wait(HOUR)
    assert [line["thread"] for line in fake.lines("notice")] == [sender["thread"]]
    use(fake, "jobs", sender=sender), use(fake, "jobs", sender=OTHER)
    assert [session.brief.count("Halfway there") for session in fake.turns[-2:]] == [1, 0]


def test_a_chats_task_asks_that_chat_and_its_end_reaches_the_conversation(fake):
    async def sweeps(session):
        await session.ask("touch made")
        return reply("TASK_DONE: swept the yard")

    fake.start(notify="slack:C9", claude={"approvals": "10m"}, threads={"context": "resume"}, **ON).ask("hi", **CHAT)
    fake.script = sweeps
    fake.command("add a task", id="t1", title="Sweep", route="telegram:1"), fake.command("beat")
    fake.wait(HOUR)
    assert [line["channelId"] for line in fake.lines("notice") if "approval" in line] == ["1"]
    use(fake, "jobs")
    assert "swept the yard" in fake.turns[-1].brief
