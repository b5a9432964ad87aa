"""What an agent costs while it has nothing to do."""

import subprocess
import time
import tomllib
from contextlib import suppress
from pathlib import Path

import psutil
from aiohttp import web

from benchmarks import MIB, Figure, from_proc, sandbox, wait_until_quiet
from heartbeatd.base.paths import shipped
from support.agent import Agent
from support.double import Double
from support.embedding import model_folder

WATCHED = 20
AGENTS = 20
AS_INIT_WRITES = tomllib.loads(shipped("etc/agent.toml").read_text())


class Pinged(Double):
    def routes(self):
        return [web.get("/ping", self._answer)]

    async def _answer(self, request):
        return web.Response(text="OK")


def measure():
    with sandbox() as box:
        daemon = _after_a_message(agent := Agent(box).init().start())
        yield Figure("Idle daemon, resident", daemon.memory_info().rss / MIB, "MiB", 32)
        yield Figure("  its parked Claude Code, resident", agent.parked()[0].memory_info().rss / MIB, "MiB")

    with sandbox() as box, Pinged() as pinged:
        daemon = _after_a_message(_with_everything_on(box, f"{pinged.url}/ping"))
        yield Figure("Idle daemon with everything on, resident", daemon.memory_info().rss / MIB, "MiB", 32)
        time.sleep(5)  # The parked session's start-up is over.
        before = from_proc(daemon, "voluntary_ctxt_switches")
        time.sleep(WATCHED)
        yield Figure(f"  wake-ups in {WATCHED} s", from_proc(daemon, "voluntary_ctxt_switches") - before, "", 0)

    with sandbox() as box:
        # With the unit's watchdog, though nobody listens.
        unit = {"WATCHDOG_USEC": "30000000", "NOTIFY_SOCKET": str(box.root / "notify")}
        agents = [
            Agent(box, f"agent{number}", warm=False).start(env=unit, **AS_INIT_WRITES) for number in range(AGENTS)
        ]
        for agent in agents:
            agent.ask("hello")
        wait_until_quiet(*(daemons := [psutil.Process(agent.process.pid) for agent in agents]))
        before = _seconds_run(daemons)
        time.sleep(WATCHED)
        share = 100 * (_seconds_run(daemons) - before) / WATCHED
        together = sum(daemon.memory_full_info().pss for daemon in daemons) / MIB
        yield Figure(f"{AGENTS} idle agents with warm = false, PSS", together, "MiB", 500)
        yield Figure("  of one core", share, "%", 1)


def _with_everything_on(box, ping_url):
    (hooks := box.config / "hooks").mkdir()
    (hooks / "note.py").write_text("def register(hooks): hooks.register('message', print)")
    heartbeat = {"active_hours": "always", "ping_url": ping_url, "gate": "true"}
    jobs = [{"name": "standup", "cron": "30 8 1 1 *", "prompt": "Go"}]
    claude = {"approvals": "10m", "auto_memory": False}
    more = {"heartbeat": heartbeat, "jobs": jobs, "timezone": "Europe/Berlin", "claude": claude}
    more["tools"] = {"enabled": True, "delegate": ["helper"]}
    Agent(box, "helper").configure()
    agent = Agent(box).configure(**AS_INIT_WRITES | more)
    agent.ctl("init", "--persona")
    agent.ctl("memory add", "The greeting is hello")
    (agent.workspace / "HEARTBEAT.md").write_text("- Check the disk")
    git = ["git", "-C", agent.workspace, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Begin"]):
        subprocess.run([*git, *command], env=box.env, capture_output=True, check=True)
    more["persona"] = {"extract": True, "extract_after": "1s", "embedding": model_folder()}
    agent.start(**AS_INIT_WRITES | more, worktree={"enabled": True}, sandbox={"enabled": True})
    agent.ctl("task add", "A task")
    agent.ctl("beat", "--wait")
    assert agent.ask("What is the greeting?", thread="talk")["kind"] == "reply"
    agent.wait_for(lambda: "Closed extraction" in agent.log, timeout=90)
    return agent


def _after_a_message(agent):
    agent.ask("hello")
    daemon = psutil.Process(agent.process.pid)

    def has_settled():
        with suppress(psutil.NoSuchProcess):  # The parked session is replaced once a spare worktree is ready.
            wait_until_quiet(daemon, agent.parked()[0])
            return True

    agent.wait_for(has_settled)
    return daemon


def _seconds_run(processes):
    """From the scheduler, which counts nanoseconds rather than ticks."""
    return sum(int(Path(f"/proc/{each.pid}/schedstat").read_text().split()[0]) for each in processes) / 1e9
