"""Random SIGKILLs of the daemon and of Claude Code. `make chaos` runs it at full length."""

import os
import random
import re
import time
from contextlib import suppress

import psutil
import pytest

from heartbeatd.testing import Call, Say
from support.agent import processes_in
from support.repository import OwnersRepository


def script(request):
    leaves_a_process = Call("Bash", {"command": "setsid nohup sleep 600 >/dev/null 2>&1 &"}, delay=0.1)
    return Say(f"echo: {request.message}") if request.step else leaves_a_process


def how_many(quick):
    return int(os.environ.get("CHAOS_MESSAGES", "4" if quick else "8"))


def send_through_kills(agent, model, sent, **settings):
    chance, kills = random.Random(1), {"daemon": 0, "session": 0}
    agent.start(claude={"allow": ["Bash"]}, limits={"attempts": 1000, "retry_delay": "10ms"}, **settings)
    unsent, messages = list(sent), len(sent)
    while len(agent.lines("reply", "failure")) < messages:
        for _ in range(min(len(unsent), chance.randint(1, 4))):
            agent.send(**unsent.pop(0))
        # Counted from a request, so that kills land in and around runs however fast the machine is.
        goal = len(model.requests) + chance.randint(0, 6)
        agent.wait_for(
            lambda goal=goal: len(model.requests) >= goal or len(agent.lines("reply")) + len(unsent) == messages
        )
        time.sleep(chance.uniform(0, 0.4))
        victim = chance.choice(list(kills))
        kills[victim] += 1
        if victim == "daemon":
            agent.kill()
            agent.start()
        else:
            with suppress(psutil.Error, IndexError):
                chance.choice(agent.sessions()).kill()
    agent.until("idle")
    assert agent.stop() == 0
    print(f"\n{messages} messages, {len(model.requests)} requests, kills: {kills}")
    assert processes_in(agent.sandbox.home) == []


@pytest.mark.variation
def test_nothing_is_lost_answered_twice_or_left_running(agent, model, quick):
    model.script = script
    ids = [f"m{number}" for number in range(how_many(quick))]
    send_through_kills(agent, model, [{"content": id} for id in ids])
    assert sorted(agent.texts("reply", "failure")) == sorted(f"echo: {id}" for id in ids)


def test_with_steering_each_message_closes_once_and_no_thread_loses_a_turn(agent, model, quick):
    def tell_what_it_knows(request):
        known = re.findall(r"(?m)^ *\d+\t([ab]-\d+)$", request.text)
        return Say(" ".join(known)) if request.step else Call("Bash", {"command": "sleep 0.2"})

    model.script = tell_what_it_knows
    chance = random.Random(2)
    threads = [chance.choice("aab") for _ in range(how_many(quick))]
    sent = [{"content": f"{thread}-{number}", "thread": thread} for number, thread in enumerate(threads)]
    send_through_kills(agent, model, sent, threads={"context": "resume", "busy": "steer"})
    lines = agent.lines()
    assert sorted(line["reply_to"] for line in lines) == sorted(each["content"] for each in sent)
    for line in lines:
        in_thread = [each["content"] for each in sent if each["thread"] == line["reply_to"][0]]
        place = in_thread.index(line["reply_to"])
        if "merged_into" in line:
            assert line["merged_into"] in in_thread[place + 1 :]
        else:  # The conversation holds all of its thread so far, once each, and nothing of the other.
            assert line["content"].split() == in_thread[: place + 1]
    print(sum("merged_into" in line for line in lines), "were answered together with a later one")


@pytest.mark.variation
def test_with_worktrees_no_work_is_lost_and_the_repository_stays_sound(agent, model, quick):
    def leave_a_mark(request):
        if request.step:
            return Say("done")
        mark = f"{request.message}.{len(model.requests)}"
        return Call("Bash", {"command": f"touch {mark} && echo {mark} >> {marks}; sleep 0.2"})

    model.script, marks = leave_a_mark, agent.sandbox.root / "marks"
    repository = OwnersRepository(agent.sandbox.home / "app", agent.sandbox.home).commit({"app.py": "one"})
    before, sent = repository.checkout(), [{"content": f"m{number}"} for number in range(how_many(quick))]
    send_through_kills(agent, model, sent, workspace=str(repository.folder), worktree={"enabled": True})
    branches = {line["reply_to"]: line["branch"] for line in agent.lines()}
    assert len(agent.lines()) == len(sent) and sorted(branches.values()) == repository.branches()
    saved = {id: repository.changed_on(branch) for id, branch in branches.items()}
    assert all(mark in saved[mark.partition(".")[0]] for mark in marks.read_text().split())
    assert all(mark.startswith(f"{id}.") for id, found in saved.items() for mark in found)
    listed = repository.git("worktree", "list", "--porcelain")
    assert "prunable" not in listed and "locked" not in listed and listed.count("detached") <= 2
    assert repository.git("fsck", "--no-dangling", "--strict") == "" and repository.checkout() == before
