"""The tool `report`."""

import pytest

from heartbeatd.plugins.schedule.check_result import judge_report
from heartbeatd.plugins.schedule.state import load_tasks
from support.fake_session import reply

JOBS = [{"name": "disk", "every": "9d", "prompt": "Look"}]


def reporting(words, **arguments):
    async def script(session):
        await session.use("report", **arguments)
        return reply(words)

    return script


@pytest.mark.parametrize("command", [{"verb": "beat"}, {"verb": "run a job", "job": "disk"}])
@pytest.mark.parametrize(
    ("script", "sent"),
    [
        (reporting("All is fine, I checked", outcome="ok"), []),
        (reporting("HEARTBEAT_OK", outcome="alert", text="Disk full"), [("alert", "Disk full")]),
        (reporting("Disk full", outcome="alert"), [("alert", "Disk full")]),
        (reporting("HEARTBEAT_OK", outcome="could_not_check", text="no df"), [("could_not_check", "no df.")]),
        (reporting("Disk full", outcome="fine"), [("alert", "Disk full")]),
        (lambda session: reply("HEARTBEAT_OK"), []),
    ],
)
@pytest.mark.sampled
def test_it_outranks_the_reply_of_a_beat_or_job(fake, command, script, sent):
    fake.script = script
    fake.start(tools={"enabled": True}, jobs=JOBS)
    (fake.workspace / "HEARTBEAT.md").write_text("- Check the disk")
    fake.command(**command)
    fake.wait(60)
    assert [(line["state"], line["content"].rpartition(": ")[2]) for line in fake.lines()] == sent
    assert "`report`" in fake.turns[0].brief


@pytest.mark.parametrize(("outcome", "status"), [("ok", "done"), ("alert", "blocked"), ("could_not_check", "pending")])
def test_it_outranks_the_reply_of_a_task(fake, outcome, status):
    fake.script = reporting("TASK_DONE: a\nTASK_FAILED: b", outcome=outcome, text="My words")
    fake.start(tools={"enabled": True}).command("add a task", id="t", title="Sweep")
    fake.command("beat")
    fake.wait(60)
    [task] = load_tasks(fake.paths).tasks
    assert (task.status, task.result) == (status, "My words")


def test_a_run_without_it_is_not_told_of_it(fake):
    fake.start(jobs=JOBS).command("add a task", id="t", title="Sweep")
    (fake.workspace / "HEARTBEAT.md").write_text("- Check the disk")
    fake.command("run a job", job="disk")
    fake.command("beat")
    fake.wait(60)
    assert ["`report`" in session.brief for session in fake.turns] == [False] * 3


def test_it_does_not_hide_a_denied_tool():
    assert judge_report("ok", "", "", ["Bash(df)"]).outcome == "could_not_check"


@pytest.mark.parametrize("deny", [[], ["mcp__heartbeat__report"]])
def test_it_is_recommended_unless_it_is_denied(fake, deny):
    fake.start(tools={"enabled": True}, claude={"deny": deny}, jobs=JOBS).command("run a job", job="disk")
    fake.command("add a task", id="t1", title="Sweep"), fake.command("beat")
    fake.wait(60)
    assert len(fake.turns) >= 2 and all(("`report`" in session.brief) == (not deny) for session in fake.turns)
