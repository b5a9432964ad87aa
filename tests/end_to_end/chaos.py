"""`make chaos-all`: random SIGKILLs of a pool with every feature on, of its gateway, and of all that they start."""

import os
import random
import time
import tomllib
from collections import Counter
from contextlib import suppress

import psutil

from heartbeatd.testing import Call, Say, steps
from heartbeatd.testing.sandbox import write_toml
from support.agent import Agent, processes_in
from support.embedding import model_folder
from support.gateway import HTTP, Gateway
from support.repository import OwnersRepository
from support.telegram import Telegram

KILLS = int(os.environ.get("CHAOS_KILLS", "1000"))
CHAT = {"channel": "telegram", "channelId": "4711"}
MOST_OPEN = 6


def script(request):
    if not (id := request.message).startswith("m"):
        return Say("HEARTBEAT_OK")
    return steps(
        Call("Bash", {"command": f"touch {id}; setsid nohup sleep 600 >/dev/null 2>&1 &"}),
        Call("mcp__heartbeat__remember", {"text": f"<{id}>", "facts": [[id, "is", "done"]]}),
        *[Call("mcp__heartbeat__schedule", {"text": f"reminder {id}", "in": "1s"})] * id.endswith("0"),
        Say(f"reply {id}"),
    )(request)


def member(sandbox, name, mode):
    repository = OwnersRepository(sandbox.home / name, sandbox.home).commit({"app.py": "one"})
    options = ["--preset", "coder", "--persona", "--worktree", "--sandbox", "--workspace"]
    agent = Agent(sandbox, name).init(*options, str(repository.folder))
    settings = tomllib.loads((path := sandbox.config / f"agents/{name}.toml").read_text())
    settings["claude"] |= {"mode": mode}
    settings["persona"] |= {"embedding": model_folder(), "extract_after": "5s"}
    settings["limits"] = {"attempts": 1000, "retry_delay": "10ms"}
    settings["heartbeat"] = {"every": "1m", "active_hours": "always", "gate": "true"}
    settings["jobs"] = [{"name": "minutely", "cron": "* * * * *", "prompt": "Look around"}]
    write_toml(path, settings)
    (repository.folder / "HEARTBEAT.md").write_text("- Check the disk")
    return agent.start(), repository


def kill_one(chance, agents, gateway):
    """Says what kind of process it was, or nothing if the one that was chosen had gone."""
    agent, kind = chance.choice(agents), chance.choice(["daemon", "gateway", "session", "any descendant"])
    if kind == "daemon":
        agent.kill()
        agent.start()
    elif kind == "gateway":
        gateway.kill()
        gateway.start()
    else:
        daemon = psutil.Process(agent.process.pid)
        with suppress(psutil.Error, IndexError):
            chance.choice(agent.sessions() if kind == "session" else daemon.children(recursive=True)).kill()
            return [kind]
        return []
    return [kind]


def test_nothing_is_lost_doubled_or_left_running(sandbox, model):
    model.script, chance, kills, sent = script, random.Random(1), Counter(), []
    (hook := sandbox.config / "hooks/message/completed/note").parent.mkdir(parents=True)
    hook.write_text("#!/bin/sh\ncat >/dev/null\n")
    hook.chmod(0o755)
    agents, repositories = zip(member(sandbox, "a", "interactive"), member(sandbox, "b", "print"), strict=True)
    pool = Agent(sandbox, "team")
    with Telegram() as telegram:
        gateway = Gateway(sandbox).start(
            pools={"team": {"agents": ["a", "b"]}},
            telegram=telegram.settings(agent="team", progress="edit"),
            http=HTTP | {"agent": "team"},
            web={"enabled": True},
        )
        while kills.total() < KILLS:
            while len(sent) - len(pool.lines("reply", "failure")) < MOST_OPEN:
                sent.append(pool.send(f"m{len(sent)}", thread=chance.choice(["", "", f"t{len(sent) // 10}"]), **CHAT))
            # Counted from a request, so that kills land in and around runs however fast the machine is.
            model.requests.clear()
            goal = chance.randint(0, 3)
            sandbox.wait_for(lambda goal=goal: len(model.requests) >= goal, 180)
            time.sleep(chance.uniform(0, 0.2))
            kills.update(kill_one(chance, agents, gateway))
            if not kills.total() % 50:
                print(f"{len(sent)} messages, kills: {dict(kills)}", flush=True)
        closing = pool.closed(len(sent), 300)
        replies = {line["content"].split("\n")[0] for line in closing if line["content"]}
        sandbox.wait_for(lambda: replies <= {text.split("\n")[0] for text in telegram.texts()})
        for agent in agents:
            agent.ctl("pause")
            agent.until("paused")
        assert [each.stop() for each in (*agents, gateway)] == [0, 0, 0]

    print(f"{len(sent)} messages, kills: {dict(kills)}")
    assert sorted((line["reply_to"], line["kind"]) for line in pool.lines("reply", "failure")) == [
        (id, "reply") for id in sorted(sent)
    ]
    reminders = Counter(text.split("reminder ")[1].split()[0] for text in pool.texts("alert") if "reminder " in text)
    assert set(reminders.values()) == {1}
    assert not [each for home in (sandbox.home, *(a.state / "home" for a in agents)) for each in processes_in(home)]
    for agent, repository in zip(agents, repositories, strict=True):
        assert "Traceback" not in agent.log + gateway.log
        assert repository.git("fsck", "--no-dangling", "--strict") == ""
        notes = Counter(word for word in (repository.folder / "MEMORY.md").read_text().split() if word[:2] == "<m")
        assert set(notes.values()) == {1}
