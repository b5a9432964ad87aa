"""From the inbox, through the real Claude Code, to the outbox."""

import json
import os
import stat
import subprocess

import pytest

from heartbeatd.base.paths import program
from heartbeatd.testing import Call, Say, steps
from support.agent import processes_in


@pytest.mark.first_case
@pytest.mark.light
def test_messages_sent_at_once_get_fresh_contexts_in_order(either, model, quick):
    words = [f"word{number}x" for number in range(3 if quick else 10)]
    either.start().append("".join(f"{word}\n" for word in words))
    assert [line["content"] for line in either.closed(len(words))] == [f"echo: {word}" for word in words]
    assert [[word for word in words if word in json.dumps(each.body)] for each in model.requests] == [
        [word] for word in words
    ]


@pytest.mark.light
def test_a_reply_has_the_documented_fields(agent, model):
    agent.start()
    line = agent.ask("hello", id="m1", channel="discord", channelId=123, author="user-7", mood="calm")
    assert line.pop("id") and line.pop("ts")
    expected = {"action": "send", "kind": "reply", "reply_to": "m1", "channel": "discord", "channelId": "123"}
    assert line == expected | {"content": "echo: hello"}
    assert "user-7" in model.turns[0].text and "calm" in model.turns[0].text
    assert agent.ask("two", channel="cron")["channelId"] == "cron"
    model.script = steps(Say(""))
    empty = agent.ask("three")
    assert (empty["kind"], empty["channelId"], empty["content"]) == ("reply", "inbox", "")


def test_a_new_name_sets_itself_up_with_private_files(sandbox, agent):
    del sandbox.env["XDG_RUNTIME_DIR"]
    agent.process = sandbox.start("coder")
    assert str(agent.state / "inbox.jsonl") in agent.log
    assert agent.ctl("send", "--wait", "hi").stdout == "echo: hi\n"
    agent.record(agent.lines()[0]["reply_to"])
    agent.stop()
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in (agent.state, *agent.state.rglob("*"))}
    assert modes == {(True, 0o700), (False, 0o600)}


@pytest.mark.first_case
def test_an_idle_agent_makes_no_request_even_when_its_parked_hook_is_killed(either, model):
    first, hook = either.start().parked()
    hook.kill()
    either.wait_for(lambda: not first.is_running())
    second, _ = either.parked()
    second.kill()
    either.wait_for(lambda: not second.is_running())
    either.parked()
    assert model.requests == []
    assert either.ask("now")["content"] == "echo: now"
    assert len(model.requests) == 1


@pytest.mark.first_case
@pytest.mark.light
@pytest.mark.variation
def test_a_tool_call_changes_the_workspace(either, model):
    note = either.workspace / "note.txt"
    model.script = steps(Call("Write", {"file_path": str(note), "content": "written"}), Say("done"))
    assert either.start().ask("write")["content"] == "done"
    assert note.read_text() == "written"
    assert either.record("write")["runs"][0]["tools"] == {"Write": 1}


@pytest.mark.light
@pytest.mark.first_case
def test_what_would_act_if_typed_reaches_the_model_as_text(either, model, tmp_path):
    (secret := tmp_path / "secret.txt").write_text("do-not-attach-me")
    texts = ["!touch x", "/help", f"@{secret}", "--help", "\x1b[201~\x1b]0;title\x07 end\\", "$(touch x) `touch x`"]
    either.start(claude={"allow": ["Bash"]}).append("".join(f"{text}\n" for text in texts))
    assert [line["content"] for line in either.closed(len(texts))] == [f"echo: {text}" for text in texts]
    assert len(model.requests) == len(texts)
    assert not any("do-not-attach-me" in json.dumps(request.body) for request in model.requests)
    assert not any(text in json.dumps(each.body["system"]) for each in model.requests for text in texts[::2])
    assert not (either.workspace / "x").exists()
    assert "\x1b" not in either.ctl("history").stdout + either.log


@pytest.mark.light
@pytest.mark.variation
def test_a_long_message_is_available_whole(agent, model):
    def script(request):
        if not request.step:
            path = request.text.partition("It is whole in this file: ")[2].split("\n")[0]
            return Call("Read", {"file_path": path, "offset": 4000, "limit": 3})
        return Say("found" if "line 03999" in request.text else "lost")

    model.script = script
    text = "".join(f"line {number:05} {'filler ' * 6}\n" for number in range(6000)) + "the question"
    assert agent.start().ask(text, id="long")["content"] == "found"
    assert "the question" in model.turns[0].text and "line 03999" not in model.turns[0].text


@pytest.mark.first_case
@pytest.mark.variation
def test_a_cold_agent_has_no_process_while_idle(either):
    either.start(claude={"warm": False})
    assert either.sessions() == []
    assert either.ask("hi")["content"] == "echo: hi"
    assert [process.pid for process in processes_in(either.sandbox.home)] == [either.process.pid]


@pytest.mark.variation
def test_a_denial_tells_the_sender_a_rule_that_works(either, model):
    model.script = steps(Call("Bash", {"command": 'python3 -c \'open("made", "w")\''}), Say("finished"))
    done = either.start().ctl("send", "--wait", "make it")
    assert done.stdout == "finished\n" and "python3 -c" in done.stderr
    assert not (either.workspace / "made").exists()
    assert "(tool denied) make it" in either.ctl("history").stdout and "was denied Bash" in either.ctl("report").stdout
    (notice,) = either.lines("notice")
    assert notice["reply_to"] == either.lines("reply")[0]["reply_to"]
    either.reload(claude={"allow": json.loads(notice["content"].partition("allow = ")[2])})
    either.ask("again")
    assert (either.workspace / "made").exists()


@pytest.mark.light
@pytest.mark.variation
def test_the_rules_for_a_command_that_writes_outside_the_workspace_work(agent, model):
    model.script = steps(Call("Bash", {"command": "python3 --version > ../out.txt"}), Say("finished"))
    agent.start(claude={"warm": False}).ask("write")
    assert not (agent.workspace.parent / "out.txt").exists()
    agent.reload(claude={"allow": json.loads(agent.texts("notice")[0].partition("allow = ")[2]), "warm": False})
    agent.ask("again")
    assert (agent.workspace.parent / "out.txt").exists()


def test_the_session_gets_only_the_allowed_environment(agent, model):
    model.script = steps(Call("Bash", {"command": "env > env.txt"}), Say("done"))
    ours = {"ANTHROPIC_API_KEY": "made-up", "DISCORD_TOKEN": "made-up", "NOTIFY_SOCKET": "/nowhere", "MY_TOOL": "1"}
    agent.start(env=ours, claude={"allow": ["Bash"], "pass_env": ["MY_*"]}).ask("env")
    names = {line.partition("=")[0] for line in (agent.workspace / "env.txt").read_text().split("\n")}
    assert names & ours.keys() == {"MY_TOOL"}


@pytest.mark.light
def test_one_of_two_simultaneous_starts_wins(sandbox, agent):
    agent.configure()
    both = [sandbox.spawn("coder", [program("heartbeatd"), "coder"]) for _ in range(2)]
    agent.wait_for(lambda: any(process.poll() is not None for process in both))
    assert sorted(str(process.poll()) for process in both) == ["1", "None"]
    assert "already running" in agent.log
    assert agent.ask("hi")["content"] == "echo: hi"


@pytest.mark.light
def test_a_bad_reload_keeps_the_last_good_settings(agent, model):
    assert "systemctl" not in agent.start(claude={"prompt": "Be brief."}).ctl("status").stdout
    assert "systemctl --user reload heartbeat@coder" in agent.configure(claude={"prompt": "Be"}).ctl("status").stdout
    agent.reload(claude={"promt": "Be long."})
    assert "claude.promt" in agent.sandbox.wait_for(lambda: agent.status()["settings_error"])
    assert agent.ctl("send", "--wait", "hi").stdout == "echo: hi\n"
    assert "Be brief." in model.turns[0].text
    agent.stop()
    assert agent.status()["today"]["runs"] == 1


@pytest.mark.variation
def test_a_parked_session_is_used_unless_git_has_moved(agent, model):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *identity, *arguments], cwd=agent.workspace, env=agent.sandbox.env, check=True)

    def session_of(process):
        return process.cmdline()[process.cmdline().index("--session-id") + 1]

    agent.configure()
    git("init", "-q")
    (agent.workspace / "file").touch()
    git("add", "file")
    git("commit", "-qm", "first commit")
    parked = session_of(agent.start().parked()[0])
    agent.ask("one")
    assert agent.record("one")["runs"][0]["id"] == parked
    agent.parked()
    git("commit", "-qm", "a later commit", "--allow-empty")
    agent.ask("two")
    assert "a later commit" in json.dumps(model.turns[-1].body)


@pytest.mark.parametrize("folder", ["quo'te $x", 'ünï#1 "a" (b) [c]'])
@pytest.mark.first_case
@pytest.mark.variation
def test_awkward_folder_names_work(sandbox, agent, folder):
    os.mkdir(run := sandbox.root / "it's $x (1)")
    sandbox.env["XDG_RUNTIME_DIR"] = str(run)
    agent.start(workspace=str(sandbox.home / folder))
    assert agent.ask("hi")["content"] == "echo: hi"


def test_the_demo_runs_and_says_that_the_model_is_scripted(sandbox):
    output = sandbox.ctl("demo").stdout
    assert "The model is scripted" in output and '"content":"4"' in output and "I wrote note.txt." in output
