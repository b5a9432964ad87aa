"""A new task in a repository of 20,000 files: with the spare worktree ready, and while one is checked out."""

import json
import socket
import subprocess
import threading
import time
import uuid
from itertools import pairwise
from statistics import median

from benchmarks import Figure, sandbox, seconds_of, wait_until_quiet
from benchmarks.stalls import note_watchdog
from heartbeatd.testing import Call, Say, steps
from support.agent import Agent
from support.bare import Bare
from support.repository import OwnersRepository

FILES = 20_000
ROUNDS = 7


def measure():
    with sandbox() as box, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(box.root / "notify"))
        threading.Thread(target=note_watchdog, args=(manager, fed := []), daemon=True).start()
        bare = Bare(box)
        repository = OwnersRepository(bare.work, box.home)
        for number in range(FILES):
            repository.write(f"src/{number // 100}/{number}.py", f"value = {number}\n")
        repository.commit({"README": "An app"}).git("add", "src")
        repository.commit({"README": "A large app"})
        agent = Agent(box).configure(workspace=str(bare.work), worktree={"enabled": True})
        box.model.script = steps(Call("Write", {"file_path": "new.py", "content": "new"}), Say("done"))

        agent.start(env={"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "30000"})
        began, statuses = time.monotonic(), []
        agent.send("the first task")
        while not box.model.turns:
            statuses.append(seconds_of(lambda: agent.ctl("status")))
        moments = [began, *(moment for moment in fed if moment > began), time.monotonic()]
        yield Figure("With no spare ready: to the first request", box.model.turns[0].received - began, "s")
        yield Figure("  the slowest status meanwhile", 1000 * max(statuses), "ms", at_most=1000)
        yield Figure(
            "  the longest gap in feeding the watchdog", 1000 * max(b - a for a, b in pairwise(moments)), "ms", 500
        )
        agent.closing("the first task")

        def printed():
            box.model.script = steps(Say("done"))
            argv, quiet = [*bare.argv, "-p", "hello"], subprocess.DEVNULL
            subprocess.run(argv, env=bare.env, cwd=bare.work, stdin=quiet, stdout=quiet, check=True)

        def ours():
            box.model.script = steps(Call("Write", {"file_path": "new.py", "content": "new"}), Say("done"))
            assert agent.ask("a task", id=uuid.uuid4().hex)["branch"]

        rounds = [[_to_first_request(agent, way) for way in (printed, ours)] for _ in range(ROUNDS)]
        theirs, own = (1000 * median(times) for times in zip(*rounds, strict=True))
        yield Figure("A new task to the first request: claude -p", theirs, "ms")
        yield Figure("A new task to the first request: in the spare worktree", own, "ms")
        yield Figure("  against claude -p", own / theirs, "x", at_most=0.6)


def _to_first_request(agent, way):
    def is_parked_in_the_spare():
        spare = json.loads((agent.state / "worktrees/works.json").read_text())["spare"]
        return spare and spare["commit"] and [session.cwd() for session in agent.sessions()] == [spare["folder"]]

    agent.wait_for(is_parked_in_the_spare, 120)
    wait_until_quiet(agent.parked()[0])
    agent.model.requests.clear()
    began = time.monotonic()
    way()
    return agent.model.turns[0].received - began
