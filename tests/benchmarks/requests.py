"""The size of a run's first request, beside that of `claude -p`. Every later request of the run repeats it."""

import subprocess

from benchmarks import Figure, sandbox
from support.agent import Agent
from support.bare import Bare

CHECKLIST = "- Check that no disk is over 90% full\n- Check that no unit has failed\n"


def measure():
    with sandbox() as box:
        bare, quiet = Bare(box), subprocess.DEVNULL
        subprocess.run([*bare.argv, "-p", "hello"], env=bare.env, cwd=bare.work, stdin=quiet, stdout=quiet, check=True)
        printed = _first_request(box.model)
        yield Figure("A first request: claude -p", printed, "bytes")

        agent = Agent(box, "plain").init().start()
        agent.ask("hello")
        agent.stop()
        yield Figure("A first request: a message to a new agent", ours := _first_request(box.model), "bytes")
        yield Figure("  against claude -p", ours / printed, "x", at_most=0.8)

        agent = Agent(box, "monitor").init("--preset", "monitor")
        (agent.workspace / "HEARTBEAT.md").write_text(CHECKLIST)
        agent.start().ctl("beat", "--wait")
        yield Figure("A first request: a beat of the monitor preset", ours := _first_request(box.model), "bytes")
        yield Figure("  against claude -p", ours / printed, "x", at_most=0.45)


def _first_request(model):
    size = int(model.turns[0].headers["content-length"])
    model.requests.clear()
    return size
