"""Beats, jobs, tasks and pings, with the real Claude Code."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from heartbeatd.testing import Call, Fail, Say, steps

pytestmark = pytest.mark.light

OFTEN = {"every": "300ms", "active_hours": "always"}


@pytest.fixture
def pings():
    """A server that notes each path. One that starts with /slow never gets its answer."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            if self.path.startswith("/slow"):
                over.wait()
            self.send_response_only(200)
            self.end_headers()

    over, server = threading.Event(), ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield server
    over.set()
    server.shutdown()
    server.server_close()


def with_checklist(agent, text="- Check the disk", **settings):
    (agent.configure(**settings).workspace / "HEARTBEAT.md").write_text(text)
    return agent.start()


def beat(agent):
    return json.loads(agent.ctl("beat", "--wait", "--json", check=False).stdout)["outcome"]


@pytest.mark.last_case
def test_a_silent_beat_an_alert_and_a_suppressed_repeat(either, model):
    with_checklist(either, notify="discord:7", heartbeat={"model": "haiku", "active_hours": "03:00-03:01"})
    (either.workspace / "SOUL.md").write_text("You are terse.")
    model.script = steps(Say("**HEARTBEAT_OK**"))
    assert (beat(either), either.lines()) == ("ok", [])
    assert all(part in model.turns[0].text for part in ("Check the disk", "You are terse.", "The local time is"))
    assert "haiku" in model.turns[0].body["model"]

    model.script = steps(Say("The disk is 97% full."))
    (either.workspace / "HEARTBEAT.md").write_text("- Check it again")
    assert [beat(either), beat(either)] == ["alert", "suppressed"]
    assert "Check it again" in model.turns[2].text and "97% full" in model.turns[2].text
    (alert,) = either.lines()
    assert [alert[key] for key in ("kind", "channel", "channelId")] == ["alert", "discord", "7"]
    assert [record["outcome"] for record in either.json("history")] == ["ok", "alert", "suppressed"]
    assert "beats: 1 suppressed, 1 alert, 1 ok" in either.ctl("report").stdout


def test_a_check_whose_tool_was_denied_is_not_ok(agent, model, pings):
    model.script = steps(Call("Bash", {"command": "python3 -c 1"}), Say("HEARTBEAT_OK"))
    with_checklist(agent, heartbeat={"ping_url": f"{pings.url}/api/push/T?status=up&msg=OK"})
    assert beat(agent) == "could_not_check"
    assert "python3 -c 1" in agent.texts("notice")[0]
    assert agent.wait_for(lambda: pings.paths) == ["/api/push/T?status=down&msg=could+not+check"]


@pytest.mark.variation
def test_an_empty_checklist_costs_no_request_and_pings_go_on_at_night(agent, model, pings):
    agent.start(heartbeat={"every": "20ms", "active_hours": "always", "ping_url": f"{pings.url}/day"})
    agent.wait_for(lambda: len(pings.paths) > 2)
    status = agent.status()
    assert "nothing to check" in status["beat_result"] and status["next_beat"] > status["last_beat"] - 1
    (agent.workspace / "HEARTBEAT.md").unlink()
    agent.wait_for((agent.workspace / "HEARTBEAT.md").exists)
    hour = (time.gmtime().tm_hour + 12) % 24
    night = {"every": "20ms", "active_hours": f"{hour}:00-{hour}:30", "ping_url": f"{pings.url}/night"}
    agent.reload(heartbeat=night, timezone="UTC")
    agent.wait_for(lambda: "/night" in pings.paths)
    (agent.workspace / "HEARTBEAT.md").write_text("- Check the disk")
    agent.ctl("task add", "Not now")
    seen = len(pings.paths)
    agent.wait_for(lambda: len(pings.paths) > seen + 2)
    assert (model.requests, agent.lines(), set(pings.paths)) == ([], [], {"/day", "/night"})


def test_a_folder_of_the_users_choosing_gets_no_checklist(agent):
    agent.start(workspace="~/mine")
    assert beat(agent) == "skipped"
    assert list((agent.sandbox.home / "mine").iterdir()) == []


@pytest.mark.variation
def test_pings_fail_while_the_login_is_broken_and_recover(agent, model, pings):
    model.script = steps(Say("HEARTBEAT_OK"))
    settings = {"heartbeat": OFTEN | {"ping_url": f"{pings.url}/id"}}
    with_checklist(agent, claude={"env": {"CLAUDE_CODE_MAX_RETRIES": "0"}}, **settings)
    assert agent.wait_for(lambda: pings.paths)[0] == "/id"
    model.script = lambda request: Fail(401, "authentication_error")
    first = agent.wait_for(lambda: "/id/fail" in pings.paths and pings.paths.index("/id/fail"))
    agent.wait_for(lambda: len(pings.paths) > first + 3)
    assert set(pings.paths[first:]) == {"/id/fail"}
    assert "blocked" in agent.ctl("beat", "--wait", check=False).stderr
    assert "login failed" in agent.ctl("report").stdout
    model.script = steps(Say("HEARTBEAT_OK"))
    agent.wait_for(lambda: pings.paths[-1] == "/id")
    assert len(agent.lines()) == 1 and pings.url not in agent.log


@pytest.mark.variation
def test_neither_a_slow_ping_nor_a_failed_phase_holds_up_the_cycle(agent, model, pings):
    model.script = steps(Say("HEARTBEAT_OK"))
    with_checklist(agent, heartbeat={"ping_url": f"{pings.url}/slow"})
    (agent.state / "report.md").mkdir()
    assert [beat(agent), beat(agent)] == ["ok", "ok"]
    assert "Cannot ping" not in agent.log and agent.wait_for(lambda: pings.paths) == ["/slow"]
    assert "report phase failed" in agent.ctl("report").stdout


@pytest.mark.parametrize(
    ("gate", "outcome"),
    [
        ("echo 3 new mails", "alert"),
        ("exit 1", "skipped"),
        ("nonesuch", "could_not_check"),
        ("sleep 60", "could_not_check"),
    ],
)
@pytest.mark.sampled
def test_a_gate_decides_for_the_checklist_and_for_a_job(agent, model, gate, outcome):
    model.script = steps(Say("Something is up"))
    job = {"name": "mail", "every": "1d", "prompt": "Read it", "gate": gate}
    with_checklist(agent, heartbeat={"gate": gate}, jobs=[job], limits={"gate": "1s"})
    assert beat(agent) == outcome
    assert agent.ctl("job run", "mail", "--wait", check=False).stdout.startswith(outcome)
    assert ["3 new mails" in request.text for request in model.requests] == [True] * 2 * (outcome == "alert")
    assert len(agent.lines()) == 2 * (outcome != "skipped")


@pytest.mark.variation
def test_a_gates_stderr_is_kept_and_a_typo_in_its_pipeline_is_reported(agent, model):
    model.script = steps(Say("HEARTBEAT_OK"))
    gates = {"shut": "echo old cache >&2; exit 1", "open": "echo slow mirror >&2"}
    jobs = [{"name": name, "every": "1d", "prompt": "Go", "gate": gate} for name, gate in gates.items()]
    with_checklist(agent, heartbeat={"gate": "systemctll --failed | grep ."}, jobs=jobs)
    assert beat(agent) == "could_not_check" and "systemctll" in agent.texts("notice")[0]
    for name in gates:
        agent.ctl("job run", name, "--wait")
    records, listing = agent.json("history", "--source", "job"), agent.ctl("job list").stdout
    assert [record["outcome"] for record in records] == ["skipped", "ok"]
    for record, warning in zip(records, ("old cache", "slow mirror"), strict=True):
        assert all(warning in text for text in (agent.ctl("show", record["id"]).stdout, listing, agent.log))


@pytest.mark.variation
def test_a_job_has_its_own_route_and_model_and_is_silent_on_the_token(agent, model):
    model.script = lambda request: Say("Drink water" if "Remind me" in request.text else "NO_REPLY")
    remind = {"name": "water", "every": "500ms", "prompt": "Remind me", "notify": "slack:C1", "model": "haiku"}
    quiet = {"name": "quiet", "cron": "30 8 * * mon-fri", "prompt": "Look"}
    agent.start(jobs=[remind, quiet], notify="discord:7", timezone="Asia/Tokyo")
    assert agent.ctl("job run", "quiet", "--wait").stdout.startswith("ok")
    agent.wait_for(lambda: len(agent.lines()) > 1)
    assert {(line["kind"], line["channelId"], line["content"]) for line in agent.lines()} == {
        ("alert", "C1", "Drink water")
    }
    assert all(("haiku" in each.body["model"]) == ("Remind me" in each.text) for each in model.turns)
    assert agent.json("job list")[1]["next"].endswith("T08:30:00+09:00")
    assert "Did you mean quiet" in agent.ctl("job run", "quite", check=False).stderr


@pytest.mark.last_case
def test_a_task_is_dispatched_asks_its_question_and_is_done_after_the_answer(either, model):
    def script(request):
        return Say("TASK_DONE: painted" if "I answered: Blue" in request.text else "TASK_BLOCKED: Which colour?")

    model.script = script
    either.configure().ctl("task add", "Sweep up")
    id = either.ctl("task add", "Paint the shed", "--priority", "high").stdout.strip()
    beat(either.start())
    assert [task["status"] for task in either.json("task list")] == ["blocked", "pending"]
    assert "Which colour?" in either.texts("alert")[0] and id in either.texts("alert")[0]
    assert f"Which colour?\n  heartbeatctl task answer coder {id} TEXT" in either.ctl("status").stdout
    either.ctl("task answer", id[:4], "Blue")
    beat(either)
    assert [(task["status"], task["result"]) for task in either.json("task list")] == [
        ("pending", ""),
        ("done", "painted"),
    ]
    assert ["Paint the shed" in request.text for request in model.turns] == [True, True]


def test_an_agent_may_add_and_list_only_its_own_tasks(sandbox, agent, model):
    commands = ['task add coder "Follow up"', "task list coder", "task add coder-2 Intrude", "pause coder"]
    model.script = steps(*(Call("Bash", {"command": f"heartbeatctl {each}"}) for each in commands), Say("done"))
    agent.start().ask("go")
    assert [task["title"] for task in agent.json("task list")] == ["Follow up"]
    assert agent.record("go")["runs"][0]["denied"] == [f"Bash: heartbeatctl {each}" for each in commands[2:]]


def test_a_damaged_task_list_is_set_aside_and_reported(agent):
    agent.configure().ctl("task add", "Precious")
    (agent.state / "tasks.json").write_bytes((agent.state / "tasks.json").read_bytes()[:-9])
    assert "damaged" in agent.ctl("task list", check=False).stderr
    agent.send("waiting")
    assert (status := agent.status())["queued"] == 1 and "tasks.json" in status["reason"]
    assert "tasks.json" in agent.start().wait_for(lambda: agent.texts("notice"))[0]
    assert "Precious" in next((agent.state / "damaged").iterdir()).read_text()
