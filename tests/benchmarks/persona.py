"""What three years of daily logs cost a message, a search and the idle daemon."""

import asyncio
import json
import random
import subprocess
import sys
import time
from datetime import date, timedelta
from itertools import accumulate
from statistics import median, quantiles

import psutil

from benchmarks import MIB, Figure, sandbox, seconds_of
from support.agent import Agent

DAYS = 3 * 365
ENTRIES_A_DAY = 20
MESSAGES = 200


class Prose:
    """Made-up words, as unevenly used as real ones."""

    def __init__(self, seed):
        words = random.Random(0)
        self._words = ["".join(words.choices("abcdefghiklmnoprstuw", k=words.randint(4, 9))) for _ in range(20_000)]
        self._weights = list(accumulate(1 / rank for rank in range(1, len(self._words) + 1)))
        self._random = random.Random(seed)

    def __call__(self, length):
        return " ".join(self._random.choices(self._words, cum_weights=self._weights, k=length))


def fill(workspace):
    """All the logs stay in memory/, which is the slower case: each name is read for its date."""
    prose, today = Prose(1), date.today()
    for back in range(DAYS):
        done = "".join(f"- {prose(14)}\n" for _ in range(ENTRIES_A_DAY - 2))
        text = f"# {today - timedelta(back)}\n\n## Done\n\n{done}\n## Next steps\n\n- {prose(6)}\n- [ ] {prose(6)}\n"
        (workspace / f"memory/{today - timedelta(back)}.md").write_text(text)
    with (workspace / "MEMORY.md").open("a") as memory:
        memory.writelines(f"- {today - timedelta(back // 2)}: {prose(12)}\n" for back in range(55, 0, -1))


async def time_briefs(name):
    """Runs in a process of its own, with the sandbox's environment. The calls are those that a run makes."""
    from heartbeatd.base.paths import AgentPaths
    from heartbeatd.config.agent import load_settings
    from heartbeatd.mail.ledger import Entry
    from heartbeatd.mail.message import Message
    from heartbeatd.plugins.handover.plugin import HandoverPlugin
    from heartbeatd.plugins.persona.plugin import PersonaPlugin
    from heartbeatd.supervisor.services import Services

    paths, prose = AgentPaths(name), Prose(2)
    settings = load_settings(paths)
    services = Services.open(paths, lambda: settings, None)
    persona, times, recalled = PersonaPlugin(services, HandoverPlugin(services)), [], 0
    for number in range(MESSAGES + 1):
        with (services.workspace / f"memory/{date.today()}.md").open("a") as log:  # As the run before it would have.
            log.write(f"- {prose(14)}\n" * (number % 5 == 0))
        message = Message(str(number), prose((4, 12, 60)[number % 3]))
        began = time.perf_counter()
        briefing = await persona.brief(Entry(message), message)
        recalled += len(briefing.recalled)
        times.append(1000 * (time.perf_counter() - began))
    assert recalled, "nothing was recalled, so the figure would mean nothing"
    return times[1:]


def timed(action):
    return 1000 * seconds_of(action)


def measure():
    with sandbox() as made:
        agent = Agent(made).configure(persona={"keep_logs": "2000d"})
        agent.ctl("init", "--persona")
        fill(agent.workspace)
        prose = Prose(3)

        def search():
            agent.ctl("memory search", prose(3))

        yield Figure(f"index {DAYS:,} logs, {DAYS * ENTRIES_A_DAY:,} entries, from nothing", timed(search), "ms")
        yield Figure("heartbeatctl memory search, median", median(timed(search) for _ in range(9)), "ms")
        yield Figure("heartbeatctl health, median", median(timed(lambda: agent.ctl("health")) for _ in range(9)), "ms")

        # So that the daemon's memory includes building it.
        (made.home / ".cache/heartbeat" / agent.name / "recall.sqlite").unlink()
        agent.start()
        for _ in range(12):
            agent.ask(prose(12))
        agent.until("idle")
        agent.parked()
        resident = psutil.Process(agent.process.pid).memory_info().rss / MIB
        yield Figure("idle daemon after indexing and 12 messages, resident", resident, "MiB", at_most=32)
        agent.stop()

        command = [sys.executable, "-m", __name__, agent.name]
        times = json.loads(subprocess.check_output(command, env=made.env | {"PYTHONPATH": ":".join(sys.path)}))
        yield Figure("persona's part of the brief, median", median(times), "ms", at_most=10)
        yield Figure("persona's part of the brief, 95th percentile", quantiles(times, n=20)[-1], "ms", at_most=20)


if __name__ == "__main__":
    print(json.dumps(asyncio.run(time_briefs(sys.argv[1]))))
