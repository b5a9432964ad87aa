"""A pool as its users meet it: from a terminal, a chat and another agent, with real daemons."""

import json
import re
import signal
import sys
import threading

import pytest

from heartbeatd.base.paths import program
from heartbeatd.testing import Call, Say, echo, steps
from support.agent import Agent
from support.gateway import GITHUB, HTTP, from_github
from support.repository import OwnersRepository

POOLS = {"team": {"agents": ["one", "two"]}}


def start_members(sandbox, **settings):
    return [Agent(sandbox, name, mode="print", warm=False).start(**settings) for name in POOLS["team"]["agents"]]


@pytest.mark.variation
def test_two_chats_share_a_pool_and_each_reaches_only_its_own(sandbox, bare_gateway, model, telegram):
    def answer_to(text, chat):
        before = len(telegram.texts(str(chat)))
        telegram.say(text, chat=chat)
        return sandbox.wait_for(lambda: telegram.texts(str(chat))[before:])[0]

    remind = Call("mcp__heartbeat__schedule", {"text": "Tea", "in": "1h", "name": "tea"})
    write = Call("Bash", {"command": 'python3 -c \'open("new", "w").write("fresh")\''})
    model.script = steps(remind, write, Call("mcp__heartbeat__send", {"files": ["new"]}), Say("done"))
    owner = OwnersRepository(sandbox.home / "app", sandbox.home).commit({"a": "a\n"})
    shared = {"workspace": str(owner.folder), "worktree": {"enabled": True}, "tools": {"enabled": True}}
    start_members(sandbox, claude={"approvals": "5m"}, **shared)
    bare_gateway.start(pools=POOLS, telegram=telegram.settings(agent="team", chats={"-5": "team"}))

    telegram.say("first errand")
    [(asked, buttons)] = sandbox.wait_for(lambda: list(telegram.buttons.items()))
    telegram.say("second errand", chat=-5)
    sandbox.wait_for(lambda: len(telegram.buttons) == 2)
    status = answer_to("/status", -5)
    assert "second errand" in status and "first errand" not in status and status.count("is working") == 2
    assert sandbox.ctl("status").stdout.count("asks to use") == 2
    telegram.say("/cancel", chat=-5)
    assert Agent(sandbox, "team").closed(1)[0]["reason"] == "cancelled"

    telegram.press(asked, buttons["Approve"])
    sandbox.wait_for(lambda: any("Branch heartbeat/" in text for text in telegram.texts("4711")))
    sandbox.wait_for(lambda: "Approved by user4711" in telegram.visible[asked].text)
    assert [(each.chat, each.file) for each in telegram.sent if each.file] == [("4711", ("new", b"fresh"))]
    assert answer_to("/jobs", 4711).count("tea: once") == 1
    [work] = json.loads(sandbox.ctl("work", "list", "team", "--json").stdout)
    assert work["agent"] in sandbox.ctl("show", "team", work["ids"][0]).stdout
    assert "+fresh" in sandbox.ctl("work", "diff", "team", work["ids"][0]).stdout
    assert "+fresh" in answer_to("/diff", 4711)
    assert "no work" in answer_to("/merge", -5)
    assert "into main" in answer_to("/merge", 4711) and (owner.folder / "new").exists()


@pytest.mark.variation
def test_a_lone_member_delegates_to_its_own_pool_which_needs_no_extra(sandbox, bare_gateway, model):
    def script(request):
        if request.message == "begin":
            return steps(Call("mcp__heartbeat__delegate", {"agent": "team", "text": "the part"}), Say("asked"))(request)
        return Say("all done" if "part done" in request.text else "part done")

    model.script = script
    Agent(sandbox, "one", mode="print", warm=False).start(tools={"enabled": True, "delegate": ["team"]})
    bare_gateway.configure(pools={"team": {"agents": ["one"]}})
    hidden = "import sys; sys.modules.update(dict.fromkeys(sys.argv[1:])); del sys.argv[1:]"
    extra = ("aiohttp", "apprise", "discord", "nats", "prometheus_client", "slack_sdk", "standardwebhooks")
    sandbox.spawn(
        "gateway", [sys.executable, "-c", f"{hidden}; import heartbeatd.gateway.__main__ as m; m.main()", *extra]
    )
    assert sandbox.ctl("send", "team", "--wait", "begin").stdout == "asked\n"
    sandbox.wait_for(lambda: "all done" in Agent(sandbox, "team").texts())


@pytest.mark.variation
def test_the_terminal_and_http_take_a_pools_name(sandbox, bare_gateway, model):
    together = threading.Barrier(2, timeout=60)

    def script(request):
        if request.message.startswith("at once"):
            together.wait()
        return echo(request)

    model.script = script
    start_members(sandbox)
    gateway, team = bare_gateway.start(pools=POOLS, http=HTTP | {"agent": "team"}), Agent(sandbox, "team")
    watch = sandbox.spawn("watch", [program("heartbeatctl"), "watch", "team"])
    sandbox.wait_for(lambda: "Watching" in sandbox.log("watch"))
    for name in "ab":
        team.send(f"at once {name}")
    assert {line["agent"] for line in team.closed(2)} == {"one", "two"}
    sandbox.wait_for(lambda: len(set(re.findall(r"(\w+) \| at once \w ended", sandbox.log("watch")))) == 2)
    watch.send_signal(signal.SIGINT)

    team.ctl("send", "--wait", "the word is plum")
    team.ctl("send", "--wait", "--continue", "which word?")
    assert "plum" in model.turns[-1].text
    assert team.ctl("chat", input="hello\n").stdout == "echo: hello\n"
    assert gateway.request("/inject?wait", {"content": "hi"}).json["content"] == "echo: hi"
    assert sum(row["runs"] for row in json.loads(sandbox.ctl("usage", "--json").stdout)) == 6
    assert team.json("usage") == json.loads(sandbox.ctl("usage", "--json").stdout)


@pytest.mark.variation
def test_tasks_files_and_hooks_arrive_and_a_running_pool_shrinks(sandbox, bare_gateway, model, telegram):
    def told(text, chat="4711"):
        return sandbox.wait_for(lambda: [each for each in telegram.texts(chat) if text in each])[0]

    def script(request):
        if found := re.search(r"Attached file: (.*)\]", request.message):
            said = re.findall(r"content-\d+", request.text)
            return Say(f"It says {said}") if request.step else Call("Read", {"file_path": found[1]})
        return echo(request) if request.message else Say("TASK_BLOCKED: Which colour?")

    model.script = script
    one, _ = start_members(sandbox)
    hooks = {"github": GITHUB | {"agent": "team", "reply_to": "telegram:-9"}}
    http, chat = HTTP | {"agent": "team"}, telegram.settings(agent="team")
    gateway, team = bare_gateway.start(pools=POOLS, http=http, inbound=hooks, telegram=chat), Agent(sandbox, "team")
    telegram.say("what does it say?", file=("note.txt", b"content-42"))
    told("content-42")
    telegram.say("/new afresh")
    told("echo: afresh")
    assert "what does it say" not in model.turns[-1].text
    from_github(gateway, "issues", {"action": "opened"})
    told("echo: Triage", "-9")
    telegram.say("/task Paint the shed")
    told("Added task")
    one.ctl("beat", "--wait")
    telegram.say(re.search(r"/answer \w+", told("Which colour?"))[0] + " red")
    told("has your answer")

    team.ctl("pause")
    team.ctl("send", "--id", "held", "hello")
    team.ctl("cancel", "held")
    one.ctl("remove")
    team.ctl("resume")
    assert team.closing(team.ctl("retry", "held").stdout.strip())["agent"] == "two"
    assert "names it in http.agent" in team.ctl("remove", check=False).stderr
    gateway.reload(pools={"team": {"agents": ["two"]}})
    team.ctl("remove", "--purge")
    sandbox.wait_for(lambda: "serves nothing yet" in gateway.log)
    assert not team.state.exists()


@pytest.mark.variation
@pytest.mark.needs("bwrap")
def test_a_sandboxed_member_reads_an_attachment(sandbox, bare_gateway, model, telegram):
    def script(request):
        if request.step:
            return Say(" ".join(re.findall(r"content-\d+", request.text)) or "unread")
        return Call("Read", {"file_path": re.search(r"Attached file: (.*)\]", request.message)[1]})

    model.script = script
    Agent(sandbox, "one", mode="print", warm=False).start(sandbox={"enabled": True})
    bare_gateway.start(pools={"team": {"agents": ["one"]}}, telegram=telegram.settings(agent="team"))
    telegram.say("what does it say?", file=("note.txt", b"content-42"))
    assert "content-42" in sandbox.wait_for(telegram.texts)[0]
