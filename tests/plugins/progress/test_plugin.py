import threading

import pytest

from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.mail import progress
from heartbeatd.mail.progress import ProgressFollower, ProgressWriter, Step
from heartbeatd.testing import Call, Say, steps
from support.fake_session import reply, working


def seen(follower):
    return [(step.event, step.id, step.outcome) for step in follower.read()]


@pytest.mark.light
def test_a_late_follower_gets_the_run_so_far_and_the_record_its_commands_and_files(agent, model):
    gate = threading.Event()
    write = Call("Write", {"file_path": f"{agent.workspace}/a.txt", "content": "a"}, text="Writing it.")
    work = steps(write, Call("Bash", {"command": "cat a.txt"}), Call("Bash", {"command": "curl x"}), Say("done"))
    model.script = lambda request: (request.step == 3 and gate.wait(60), work(request))[1]
    agent.start().send("work")
    agent.wait_for(lambda: len(model.turns) == 4)
    follower = ProgressFollower(agent.state / "progress.jsonl")
    gate.set()
    (run,) = agent.record("work")["runs"]
    found = []
    agent.wait_for(lambda: found.extend(follower.read()) or found[-1].event == "finished")
    assert [(step.event, step.summary, step.failed) for step in found if step.tool] == [
        (event, summary, event == "tool_done" and summary == "curl x")
        for summary in ("a.txt", "cat a.txt", "curl x")
        for event in ("tool", "tool_done")
    ]
    assert [step.text for step in found if step.event == "text"] == ["Writing it.", "done"]
    assert (found[0].event, found[-1].outcome) == ("started", "reply") and all(step.ts for step in found)
    assert (run["commands"], run["files"]) == (["cat a.txt"], ["a.txt"])
    assert ProgressFollower(agent.state / "progress.jsonl").read() == []


def test_a_retry_and_steering_show_as_such(fake):
    fake.start(threads={"busy": "steer"})
    follower = ProgressFollower(fake.paths.progress)
    endings = iter([Ending(Cause.CRASH), reply("done")])
    fake.script = lambda session: next(endings)
    fake.ask("a")
    assert seen(follower) == [
        ("started", "a", ""),
        ("finished", "a", "requeued"),
        ("started", "a", ""),
        ("finished", "a", "reply"),
    ]
    fake.script = working(2)
    fake.send("b", thread="t"), fake.wait(5), fake.send("c", thread="t"), fake.wait(10)
    assert [(step.steered, step.messages) for step in ProgressFollower(fake.paths.progress).read()] == [
        (False, ()),
        (True, ("b", "c")),
    ]
    fake.closing("c")
    assert seen(follower)[2:] == [("finished", "b", "reply"), ("finished", "c", "reply")]


def test_the_file_is_bounded_and_a_follower_misses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "_FULL", 1000)
    writer, follower, found = ProgressWriter(path := tmp_path / "progress.jsonl"), ProgressFollower(path), []
    for number in range(200):
        writer.write(Step("text", "a", text=str(number)))
        found += follower.read() if number % 5 == 4 else []
        assert path.stat().st_size < 1100
    assert [step.text for step in found] == [str(number) for number in range(200)]
