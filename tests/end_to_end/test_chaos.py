"""Random SIGKILLs of the daemon and of Claude Code. `make chaos` runs it at full length."""

import os
import random
import time
from contextlib import suppress

import psutil

from heartbeatd.testing import Call, Say
from support.agent import processes_in


def script(request):
    leaves_a_process = Call("Bash", {"command": "setsid nohup sleep 600 >/dev/null 2>&1 &"}, delay=0.1)
    return Say(f"echo: {request.message}") if request.step else leaves_a_process


def test_nothing_is_lost_answered_twice_or_left_running(agent, model, quick):
    messages = int(os.environ.get("CHAOS_MESSAGES", "4" if quick else "8"))
    model.script = script
    chance, kills = random.Random(1), {"daemon": 0, "session": 0}
    agent.start(claude={"allow": ["Bash"]}, limits={"attempts": 1000, "retry_delay": "10ms"})
    ids = [f"m{number}" for number in range(messages)]
    unsent = list(ids)
    while len(agent.lines("reply", "failure")) < messages:
        for _ in range(min(len(unsent), chance.randint(1, 4))):
            agent.send(unsent.pop(0))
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
    assert sorted(agent.texts("reply", "failure")) == sorted(f"echo: {id}" for id in ids)
    assert processes_in(agent.sandbox.home) == []
