"""`make soak`: three agents under systemd, with beats, jobs, hooks and the gateway on. Nothing may keep growing."""

import json
import os
import subprocess
import urllib.request
from statistics import median

from heartbeatd.testing import Call, Say
from support.agent import Agent
from support.gateway import HTTP, TOKEN, Gateway
from support.telegram import Telegram

MESSAGES = int(os.environ.get("SOAK_MESSAGES", "2000"))
ROUNDS = 20
NAMES = "coder", "monitor", "researcher"
UNITS = *(f"heartbeat@{name}.service" for name in NAMES), "heartbeat-gateway.service"
# Small, so that every limit is reached early. History is the exception: its last 7 days always stay.
RETENTION = {"inbox": "20KB", "outbox": "20KB", "rotated_files": 1, "transcripts_size": "2MB"}
ALLOWED_GROWTH = {"memory, KiB": 1024, "descriptors": 2, "processes": 0, "other files, KiB": 640}
# Pruning follows every tenth entry, so transcripts swing between their limit and ten more, of under 200 KiB each.
TRANSCRIPTS_KIB = 2048 + 10 * 200


def script(request):
    if not request.message:
        return Say("HEARTBEAT_OK")
    uses_a_tool = request.message.startswith("tool") and not request.step
    return Call("Bash", {"command": "setsid sleep 600 >/dev/null 2>&1 &"}) if uses_a_tool else Say(request.message)


def set_up(rig, telegram):
    chats = {str(-number): name for number, name in enumerate(NAMES, 1)}
    Gateway(rig).configure(http=HTTP, telegram=telegram.settings(chats=chats))
    (hook := rig.config / "hooks/message/completed/note").parent.mkdir(parents=True)
    hook.write_text("#!/bin/sh\ncat >/dev/null\n")
    hook.chmod(0o755)
    for name in NAMES:
        agent = Agent(rig, name).configure(
            claude={"allow": ["Bash"]},
            retention=RETENTION,
            heartbeat={"every": "30s", "active_hours": "always"},
            jobs=[{"name": "minutely", "cron": "* * * * *", "prompt": "Look around"}],
        )
        (agent.workspace / "HEARTBEAT.md").write_text("- Check the disk")
        agent.ctl("init", "--start", *["--persona"] * (name == "researcher"))
    rig.systemctl("start", "heartbeat-gateway")
    listening = rig.wait_for(lambda: [each for each in rig.journal(UNITS[-1]) if "Listening" in each["MESSAGE"]])
    return f"http://127.0.0.1:{listening[0]['MESSAGE'].split()[-1]}"


def send(rig, telegram, url, number):
    """Through each of the three ways in, in turn."""
    name, text = NAMES[number % 3], f"{'tool' if number % 5 == 0 else 'plain'} {number} {'filler ' * 20}".strip()
    if number // 3 % 3 == 0:
        telegram.say(text, chat=-1 - number % 3)
    elif number // 3 % 3 == 1:
        body, headers = json.dumps({"content": text}).encode(), {"Authorization": f"Bearer {TOKEN}"}
        urllib.request.urlopen(urllib.request.Request(f"{url}/agents/{name}/messages", body, headers)).close()
    else:
        rig.append(name, f"{text}\n")


def history(rig):
    return b"".join(path.read_bytes() for name in NAMES for path in rig.state(name).glob("history/*.jsonl"))


def closed(rig):
    return history(rig).count(b'"source":"message"')


def disk_use(folder, *without):
    du = ["du", "-sk", *(f"--exclude={name}" for name in without), folder]
    return int(subprocess.run(du, capture_output=True, text=True).stdout.split()[0])


def measure(rig):
    """With the agents paused, so that no beat is caught in mid-run."""
    for name in NAMES:
        rig.ctl("pause", name)
    rig.wait_for(lambda: sum(len(rig.processes(unit)) for unit in UNITS) == len(UNITS))
    daemons = [rig.processes(unit)[0] for unit in UNITS]
    found = {
        "memory, KiB": [daemon.memory_info().rss // 1024 for daemon in daemons],
        "descriptors": [daemon.num_fds() for daemon in daemons],
        "processes": [len(rig.processes(unit)) for unit in UNITS],
        "transcripts, KiB": [disk_use(folder) for folder in sorted(rig.home.glob(".claude/projects/*"))],
        "other files, KiB": [disk_use(rig.home, "history", ".claude/history.jsonl", ".claude/projects")],
    }
    for name in NAMES:
        rig.ctl("resume", name)
    return found


def test_everything_is_level_at_the_end(rig, model):
    model.script, samples = script, []
    with Telegram() as telegram:
        url = set_up(rig, telegram)
        for goal in range(MESSAGES // ROUNDS, MESSAGES + 1, MESSAGES // ROUNDS):
            for number in range(goal - MESSAGES // ROUNDS, goal):
                send(rig, telegram, url, number)
            rig.wait_for(lambda goal=goal: closed(rig) >= goal, 900)
            model.requests.clear()
            samples.append(measure(rig))
            print(goal, samples[-1], flush=True)
        in_chat = sum(number // 3 % 3 == 0 for number in range(MESSAGES))
        rig.wait_for(lambda: len([text for text in telegram.texts() if "filler" in text]) == in_chat)

    records = [json.loads(line) for line in history(rig).split(b"\n")[:-1]]
    numbers = [int(each["reply"].split()[1]) for each in records if each["source"] == "message"]
    assert sorted(numbers) == list(range(MESSAGES))
    assert {each["source"] for each in records if each["outcome"] == "ok"} == {"beat", "job"}
    assert [rig.property(unit, "NRestarts") for unit in UNITS] == ["0"] * len(UNITS)
    assert max(size for sample in samples for size in sample["transcripts, KiB"]) <= TRANSCRIPTS_KIB
    for what, allowed in ALLOWED_GROWTH.items():
        for series in zip(*(sample[what] for sample in samples), strict=True):
            assert median(series[-5:]) - median(series[5:10]) <= allowed, (what, series)
