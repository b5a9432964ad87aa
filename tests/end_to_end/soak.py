"""`make soak`: three agents and a pool under systemd, then the gateway alone. Nothing may keep growing."""

import json
import os
import re
import subprocess
import time
import tomllib
import urllib.request
from collections import Counter
from contextlib import suppress
from statistics import median

import psutil

from heartbeatd.testing import Call, Say, steps
from heartbeatd.testing.sandbox import write_toml
from support.gateway import HTTP, TOKEN, Gateway
from support.telegram import Telegram
from support.web import free_port

MESSAGES = int(os.environ.get("SOAK_MESSAGES", "5000"))
ROUNDS = 20
NAMES = "coder", "monitor", "researcher"
UNITS = *(f"heartbeat@{name}.service" for name in NAMES), "heartbeat-gateway.service"
OPTIONS = {"coder": ["--worktree", "--sandbox"], "monitor": [], "researcher": ["--persona"]}
# Small, so that every limit is reached early. History is the exception: its last 7 days always stay.
RETENTION = {"inbox": "20KB", "outbox": "20KB", "rotated_files": 1, "transcripts_size": "2MB"}
# Ids are remembered to drop repeats: by a queue for 7 days, and by the gateway up to a number. Each takes 0.13 KiB.
IDS_KIB = MESSAGES // 2 * 0.13
ALLOWED_GROWTH = {"memory, KiB": 1024 + IDS_KIB, "descriptors": 2, "processes": 0, "other files, KiB": 640}
# Pruning follows every tenth entry, and spares each thread's last transcript. One has under 400 KiB.
TRANSCRIPTS_KIB = 2048 + 12 * 400
# What is kept on purpose: the record, the merged commits, and Claude Code's list of prompts.
KEPT = "history", ".git/objects", ".git/logs", ".claude/history.jsonl"


def call_for(number):
    """Most messages need no tool. Each of these remainders belongs to one agent."""
    match number % 75:
        case 0:
            return Call("Bash", {"command": f"touch file-{number}"})
        case 1:
            return Call("mcp__heartbeat__schedule", {"text": f"reminder {number}", "in": "1s"})
        case 2:
            return Call("mcp__heartbeat__remember", {"text": f"Message {number} came"})
        case 3:
            return Call("mcp__heartbeat__delegate", {"agent": "monitor", "text": "Have a look"})
    return None if number % 7 else Call("Bash", {"command": "setsid sleep 600 >/dev/null 2>&1 &"})


def number_in(text):
    found = re.match(r"number (\d+)", text)
    return found and int(found[1])


def script(request):
    if (number := number_in(request.message)) is None:
        return Say("Noted" if request.message else "HEARTBEAT_OK")
    return steps(*filter(None, [call_for(number)]), Say(request.message))(request)


def add_agent(rig, name):
    if name == "coder":
        git = "git -c user.name=Owner -c user.email=owner@example.org"
        rig.run("sh", "-c", f"git init -q -b main app && cd app && {git} commit -q --allow-empty -m Begin")
    rig.ctl("init", name, *OPTIONS[name], *["--workspace", "app"] * (name == "coder"))
    settings = tomllib.loads((path := rig.config / f"agents/{name}.toml").read_text())
    settings["claude"] |= {"allow": ["Bash"], "mode": "interactive" if name == "coder" else "print"}
    settings["threads"]["busy"] = "steer" if name == "monitor" else "queue"
    settings["tools"]["delegate"] = ["monitor"] * (name == "coder")
    settings["retention"] = RETENTION
    settings["heartbeat"] = {"every": "30s", "active_hours": "always"}
    settings["jobs"] = [{"name": "minutely", "cron": "* * * * *", "prompt": "Look around"}]
    if name == "researcher":
        settings["persona"] = {"extract": True, "extract_after": "5s"}
    write_toml(path, settings)
    (rig.home / "app" if name == "coder" else rig.workspace(name)).joinpath("HEARTBEAT.md").write_text("- Check it")
    rig.ctl("init", name, "--start")


class Host:
    """The agents, their gateway, and a browser that is signed in."""

    def __init__(self, rig, telegram):
        self.rig, self.telegram = rig, telegram
        self.url = f"http://127.0.0.1:{free_port()}"
        (hook := rig.config / "hooks/message/completed/note").parent.mkdir(parents=True)
        hook.write_text("#!/bin/sh\ncat >/dev/null\n")
        hook.chmod(0o755)
        Gateway(rig).configure(
            http={"listen": self.url.removeprefix("http://"), "token": TOKEN},
            telegram=telegram.settings(chats={str(-number): name for number, name in enumerate(NAMES, 1)}),
            pools={"team": {"agents": ["monitor", "researcher"]}},
            web={"enabled": True},
        )
        for name in NAMES:
            add_agent(rig, name)
        rig.systemctl("start", "heartbeat-gateway")
        self.browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor)
        self.browser.open(rig.ctl("web", "--print").stdout.splitlines()[-1]).close()

    def send(self, number):
        """Through each of the four ways in, in turn. A chat is one thread, and so is all that comes by HTTP."""
        name, text = NAMES[number % 3], f"number {number} {'filler ' * 20}".strip()
        match number // 3 % 4:
            case 0:
                self.telegram.say(text, chat=-1 - number % 3)
            case 1:
                self._post(name, content=text, thread="http", new=number % 120 < 12)
            case 2 if name != "coder":
                self._post("team", content=text)
            case _:  # As the user: in mid-rotation, root would make an inbox that the gateway cannot write.
                self.rig.run("tee", "--append", self.rig.state(name) / "inbox.jsonl", input=f"{text}\n")

    def _post(self, name, **fields):
        body, headers = json.dumps(fields).encode(), {"Authorization": f"Bearer {TOKEN}"}
        try:
            urllib.request.urlopen(urllib.request.Request(f"{self.url}/agents/{name}/messages", body, headers)).close()
        except urllib.request.HTTPError as error:
            raise AssertionError(error.read()) from None

    def records(self, *names):
        files = [path for name in names or NAMES for path in self.rig.state(name).glob("history/*.jsonl")]
        return [json.loads(line) for path in files for line in path.read_bytes().split(b"\n")[:-1]]

    def wait_until_closed(self, goal):
        def is_reached():
            time.sleep(0.5)  # The history gets long, and reading it competes with the agents.
            files = (path for name in NAMES for path in self.rig.state(name).glob("history/*.jsonl"))
            return sum(path.read_bytes().count(b'"content":"number ') for path in files) >= goal

        self.rig.wait_for(is_reached, 1800)

    def review(self):
        """As an owner would: look at the pages, merge the work, and start the chats afresh."""
        for page in ("", "history", *(f"agents/{name}" for name in NAMES)):
            self.browser.open(f"{self.url}/ui/{page}").close()
        self.merge()
        for chat in range(1, len(NAMES) + 1):
            self.telegram.say("/new", chat=-chat)

    def merge(self):
        """Says whether all is merged. A thread that has a delegation's answer to read is refused for now."""
        listed = json.loads(self.rig.ctl("work", "list", "coder", "--json").stdout)
        merges = [self.rig.ctl("work", "merge", "coder", work["branch"], check=False) for work in listed]
        return not any(merge.returncode for merge in merges)

    def measure(self):
        """With the agents paused, so that no beat is caught in mid-run."""
        rig = self.rig
        rig.ctl("pause", "--all")
        rig.wait_for(lambda: not [each for unit in UNITS for each in rig.processes(unit) if _is_a_session(each)], 120)
        self.review()
        daemons = [rig.processes(unit)[0] for unit in UNITS]
        folders = [rig.state("coder") / "home/.claude/projects", *sorted(rig.home.glob(".claude/projects/*"))]
        found = {
            "memory, KiB": [daemon.memory_info().rss // 1024 for daemon in daemons],
            "descriptors": [daemon.num_fds() for daemon in daemons],
            "processes": [len(rig.processes(unit)) for unit in UNITS],
            "transcripts, KiB": [disk_use(folder) for folder in folders],
            "other files, KiB": [disk_use(rig.home, *KEPT, ".claude/projects", "spool")],
            "spools, KiB": [disk_use(rig.state(name) / "spool") for name in (*NAMES, "team")],
        }
        rig.ctl("resume", "--all")
        return found


def _is_a_session(process):
    with suppress(psutil.Error):
        return "--session-id" in process.cmdline()


def disk_use(folder, *without):
    du = ["du", "-sk", *(f"--exclude={name}" for name in without), folder]
    return int(subprocess.run(du, capture_output=True, text=True).stdout.split()[0])


def test_everything_is_level_at_the_end(rig, model):
    model.script, samples = script, []
    with Telegram() as telegram:
        host = Host(rig, telegram)
        for goal in range(MESSAGES // ROUNDS, MESSAGES + 1, MESSAGES // ROUNDS):
            for number in range(goal - MESSAGES // ROUNDS, goal):
                host.send(number)
            host.wait_until_closed(goal)
            model.requests.clear()
            samples.append(host.measure())
            print(goal, samples[-1], flush=True)
        rig.wait_for(host.merge)
        records = host.records()
        ours = [each for each in records if number_in(each["message"]["content"]) is not None]
        for_chats = [each for each in ours if each["message"].get("channel") == "telegram" and each.get("reply")]
        answers = Counter(number_in(each["reply"]) for each in for_chats)
        rig.wait_for(lambda: Counter(number_in(text) for text in telegram.texts() if "filler" in text) == answers)

    print(len(records), "entries:", dict(Counter((each["source"], each["outcome"]) for each in records)))
    print(sum(len(each.get("runs", ())) for each in records), "runs")
    assert sorted(number_in(each["message"]["content"]) for each in ours) == list(range(MESSAGES))
    for each in ours:
        assert each.get("merged_into") or each["reply"].startswith(each["message"]["content"]), each
    pooled = [number for number in range(MESSAGES) if number // 3 % 4 == 2 and number % 3]
    assert sorted(number_in(each["reply"]) for each in host.records("team")) == pooled
    assert {path.name for path in (rig.home / "app").glob("file-*")} == {f"file-{n}" for n in range(0, MESSAGES, 75)}
    assert {each["source"] for each in records} >= {"message", "beat", "job", "extraction"}
    assert [rig.property(unit, "NRestarts") for unit in UNITS] == ["0"] * len(UNITS)
    assert not [line for unit in UNITS for line in rig.journal(unit) if "Traceback" in str(line["MESSAGE"])]
    assert max(size for sample in samples for size in sample["transcripts, KiB"]) <= TRANSCRIPTS_KIB
    assert max(size for sample in samples for size in sample["spools, KiB"]) <= 2048  # Two segments.
    for what, allowed in ALLOWED_GROWTH.items():
        for series in zip(*(sample[what] for sample in samples), strict=True):
            assert median(series[-5:]) - median(series[5:10]) <= allowed, (what, series)


def test_the_gateway_is_level_once_it_remembers_all_the_ids_that_it_will(sandbox):
    gateway, samples = Gateway(sandbox), []
    gateway.add_agent()
    with Telegram() as telegram:
        gateway.start(http=HTTP | {"per_minute": 1_000_000}, telegram=telegram.settings())
        for replies in range(1000, 20_001, 1000):
            for number in range(5000):
                if number % 5:
                    assert (answer := gateway.request("/inject", {"content": "Hello"})).json["ok"], answer
                else:
                    telegram.say("Hello")
                    gateway.write(f"telegram:{telegram.chat}", "**Hello** yourself")
            sandbox.wait_for(lambda goal=replies: telegram.texts().count("Hello yourself") == goal, 120)
            samples.append(psutil.Process(gateway.process.pid).memory_info().rss // 1024)
    print("The gateway's KiB, after each 5,000 messages:", samples)
    assert median(samples[-5:]) - median(samples[5:10]) <= 4096  # It swings by 3 MiB. Keeping every id adds over 6.
