"""A follow-up in a resumed thread beside `claude -p --resume`, early and late in a conversation; and `watch`."""

import json
import subprocess
import time
import uuid
from statistics import median

from benchmarks import Figure, sandbox, wait_until_quiet
from heartbeatd.base.paths import program
from heartbeatd.testing import Call, Say, steps
from support.agent import Agent
from support.bare import Bare

ROUNDS = 9
TURNS = 100
TOOL_CALLS = 30


def measure():
    with sandbox() as box:
        box.model.script = steps(Say("A reply of some length. " * 20))
        agent, bare = Agent(box).start(threads={"context": "resume", "busy": "steer"}), Bare(box)
        rounds = []
        for _ in range(ROUNDS):
            talk = Talk(agent, bare)
            talk.ours(), talk.theirs()
            rounds.append(talk.timed())
        yield from _figures("turn 2", rounds)

        before = set(box.home.glob(".claude/projects/*/*.jsonl"))
        talk, most = Talk(agent, bare), 0
        for _ in range(TURNS - 1):
            talk.ours(), talk.theirs()
            most = max(most, len(set(box.home.glob(".claude/projects/*/*.jsonl")) - before))
        yield from _figures(f"turn {TURNS}", [talk.timed() for _ in range(ROUNDS)])
        yield Figure(f"Transcripts of a thread of {TURNS} turns, at most", most, "", at_most=3)

    with sandbox() as box:
        delays = sorted(_delays_in_watch(box))
        yield Figure("From the model's tool call to its line in watch, median", median(delays), "ms", at_most=100)
        yield Figure("  at worst", delays[-1], "ms")


def _figures(when, rounds):
    ours, theirs = (1000 * median(times) for times in zip(*rounds, strict=True))
    yield Figure(f"A follow-up to the model, {when}: claude -p --resume", theirs, "ms")
    yield Figure(f"A follow-up to the model, {when}: heartbeatd", ours, "ms")
    yield Figure("  against claude -p --resume", ours / theirs, "x", at_most=0.5)


class Talk:
    """One conversation, held both ways."""

    def __init__(self, agent, bare):
        self.agent, self.bare, self.id = agent, bare, str(uuid.uuid4())
        self.how = "--session-id"

    def timed(self):
        return self._to_first_request(self.ours), self._to_first_request(self.theirs)

    def ours(self):
        self.agent.ask("and then?", id=uuid.uuid4().hex, thread=self.id)

    def theirs(self):
        argv, quiet = [*self.bare.argv, "-p", self.how, self.id, "and then?"], subprocess.DEVNULL
        subprocess.run(argv, env=self.bare.env, cwd=self.bare.work, stdin=quiet, stdout=quiet, check=True)
        self.how = "--resume"

    def _to_first_request(self, way):
        wait_until_quiet(self.agent.parked()[0])
        self.agent.model.requests.clear()
        began = time.monotonic()
        way()
        return self.agent.model.turns[0].received - began


def _delays_in_watch(box):
    """The scripted model answers a request at once, so the request's time is that of the call."""
    calls = (Call("Bash", {"command": f"sleep 0.1 # {number}"}) for number in range(TOOL_CALLS))
    box.model.script = steps(*calls, Say("done"))
    agent = Agent(box).start(claude={"allow": ["Bash"]})
    argv = [program("heartbeatctl"), "watch", agent.name, "--json"]
    with subprocess.Popen(argv, env=box.env, stdout=subprocess.PIPE) as watch:
        wait_until_quiet(agent.parked()[0])
        agent.send("work")
        while (step := json.loads(watch.stdout.readline()))["event"] != "finished":
            if step["event"] == "tool":
                number = int(step["summary"].rpartition(" ")[2])
                yield 1000 * (time.monotonic() - box.model.turns[number].received)
        watch.terminate()
