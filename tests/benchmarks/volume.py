"""A long backlog and a long history."""

import itertools
import json
import socket
import subprocess
import sys
import threading
import time
from statistics import median

from benchmarks import Figure, from_proc, sandbox, seconds_of
from benchmarks.stalls import note_watchdog
from heartbeatd.mail.history import History, Record, RunRecord, Usage
from heartbeatd.mail.message import Message
from heartbeatd.mail.status import live_status
from support.agent import Agent

ROUNDS = 41
TEXT = "Please look at the failing build and tell me what broke"


def measure():
    with sandbox() as box:
        agent = Agent(box).start(claude={"warm": False})
        yield Figure("status, over a bare Python start", _over_python(agent, "status"), "ms", 100)
        yield Figure("send, over a bare Python start", _over_python(_paused(agent), "send", "hi"), "ms", 100)

    with sandbox() as box:
        _add_history(agent := Agent(box).configure(claude={"warm": False}), 100_000)
        _paused(agent.start())
        yield Figure("status with 100,000 past runs, likewise", _over_python(agent, "status"), "ms", 100)
        yield Figure("send with 100,000 past runs, likewise", _over_python(agent, "send", "hi"), "ms", 100)

    with sandbox() as box:
        small = _queue(_paused(Agent(box).start()), 10_000)
        yield Figure("Queueing 10,000 lines", small, "s", 3)

    with sandbox() as box, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(box.root / "notify"))
        threading.Thread(target=note_watchdog, args=(manager, fed := []), daemon=True).start()
        agent = _paused(Agent(box).start(env={"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "30000"}))
        yield Figure("Queueing 100,000, against that", _queue(agent, 100_000) / small, "x", 12)
        gap = max(later - earlier for earlier, later in itertools.pairwise([*fed, time.monotonic()]))
        yield Figure("  longest gap in feeding the watchdog", 1000 * gap, "ms", 10_000)
        empty = _paused(Agent(box, "empty").start())
        ratios = (seconds_of(agent.status) / seconds_of(empty.status) for _ in range(ROUNDS))
        yield Figure("  status, against an empty queue", median(ratios), "x", 1.2)
        agent.ctl("resume")
        agent.closed(3)
        yield Figure("  the daemon at its peak, resident", from_proc(agent.process, "VmHWM") / 1024, "MiB", 64)


def _paused(agent):
    agent.ctl("pause")
    return agent


def _queue(agent, lines):
    def is_queued():
        return live_status(agent.state / "status.json").queued == lines

    data = "".join(json.dumps({"id": f"message-{number}", "content": TEXT}) + "\n" for number in range(lines))
    return seconds_of(lambda: (agent.append(data), agent.wait_for(is_queued)))


def _over_python(agent, *command):
    def python():
        subprocess.run([sys.executable, "-c", "pass"], env=agent.sandbox.env, check=True)

    return 1000 * median(seconds_of(lambda: agent.ctl(*command)) - seconds_of(python) for _ in range(ROUNDS))


def _add_history(agent, runs):
    now, run = time.time(), RunRecord("0" * 36, 0, "sonnet", 1, "replied", usage=Usage(input=100, output=10))
    moments = (now - 30 * 86400 * (1 - number / runs) for number in range(runs))
    records = [Record(f"{at}", at, "message", "reply", Message(f"{at}", TEXT), TEXT, (run,)) for at in moments]
    History(agent.state / "history").append(records)
