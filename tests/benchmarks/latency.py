"""The daemon beside `claude -p` and a bare parked session. The three take turns, so that they share any noise."""

import os
import subprocess
import time
from contextlib import suppress
from statistics import median

import psutil

from benchmarks import Figure, sandbox, wait_until_quiet
from heartbeatd.claude.hooks import NOBODY_IS_TYPING
from heartbeatd.testing import Call, Say, steps
from support.agent import Agent
from support.bare import Bare

ROUNDS = 15
TOOL_CALLS = 40


def measure():
    with sandbox() as box:
        race = Race(box)
        rounds = [[race.to_first_request(way) for way in race.ways] for _ in range(ROUNDS)]
        printed, floor, hooked, ours = (1000 * median(times) for times in zip(*rounds, strict=True))
        yield Figure("To the first request: claude -p", printed, "ms")
        yield Figure("To the first request: a bare parked session (the floor)", floor, "ms")
        yield Figure("To the first request: the same with hooks that do nothing", hooked, "ms")
        yield Figure("To the first request: heartbeatd, from the append", ours, "ms")
        yield Figure("  against claude -p", ours / printed, "x", at_most=0.35)
        yield Figure("  against the floor", ours / floor, "x", at_most=1.15)

        rounds = [[race.per_tool_call(way) for way in race.ways[1:]] for _ in range(5)]
        floor, hooked, ours = (1000 * median(times) for times in zip(*rounds, strict=True))
        yield Figure("A tool call: a bare session", floor, "ms")
        yield Figure("  added by hooks that do nothing", hooked - floor, "ms")
        yield Figure("  added by heartbeatd", ours - floor, "ms", at_most=10)


class Race:
    """Each way runs one message to its end, and returns the moment at which it was handed over."""

    def __init__(self, box, *options):
        self.model, self.bare, self.agent = box.model, Bare(box), Agent(box).init(*options).start()
        self.ways = self.printed, self.parked, self.hooked, self.heartbeatd
        self.bare.env["CLAUDE_CODE_DISABLE_ALTERNATE_SCREEN"] = "1"  # As the daemon sets it.
        os.mkfifo(self.bare.work / "release")

    def to_first_request(self, way):
        self.model.requests.clear()
        began = way()
        return self.model.turns[0].received - began

    def per_tool_call(self, way):
        def script(request):
            return Say("done") if request.step == TOOL_CALLS else Call("Bash", {"command": "true"})

        self.model.requests.clear()
        self.model.script = script
        way()
        self.model.script = steps(Say("done"))
        return (self.model.turns[-1].received - self.model.turns[1].received) / (TOOL_CALLS - 1)

    def printed(self):
        self.wait_for_parked()
        began = time.monotonic()
        self.print_once()
        return began

    def hooked(self):
        """What Claude Code itself spends on the hooks that the daemon needs."""
        return self.parked(UserPromptSubmit=":", PreToolUse=":", PostToolUse=":")

    def parked(self, **more_hooks):
        work = self.bare.work
        hooks = {"SessionStart": "touch parked; read _ <release", "Stop": "touch stopped", **more_hooks}
        self.bare.launch('Do what @"brief.md" says', hooks, **NOBODY_IS_TYPING)
        self.bare.wait_for((work / "parked").exists)
        wait_until_quiet(psutil.Process(self.bare.process.pid))
        began = time.monotonic()
        (work / "brief.md").write_text("hello")
        (work / "release").write_text("\n")
        self.bare.wait_for((work / "stopped").exists)
        self.bare.end()
        for name in ("parked", "stopped", "brief.md"):
            (work / name).unlink()
        return began

    def heartbeatd(self, messages=1):
        self.wait_for_parked()
        goal, began = self._replies() + messages, time.monotonic()
        self.agent.append("hello\n" * messages)
        self.bare.wait_for(lambda: self._replies() >= goal)
        return began

    def _replies(self):
        """Counted cheaply, since this competes with what is measured."""
        outbox = self.agent.state / "outbox.jsonl"
        return outbox.read_bytes().count(b'"kind":"reply"') if outbox.exists() else 0

    def wait_for_parked(self):
        session = self.agent.parked()[0]
        wait_until_quiet(session, *filter(_is_claude, session.children(recursive=True)))

    def print_once(self):
        argv, quiet = [*self.bare.argv, "-p", "hello"], subprocess.DEVNULL
        subprocess.run(argv, env=self.bare.env, cwd=self.bare.work, stdin=quiet, stdout=quiet, check=True)


def _is_claude(process):
    with suppress(psutil.NoSuchProcess):  # A hook's commands come and go.
        return process.name() == "claude"
