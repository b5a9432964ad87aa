"""A day's work, with the real Claude Code."""

import json
from pathlib import Path

import pytest

from heartbeatd.store.locks import locked
from heartbeatd.testing import Call, Say, find_claude
from support.agent import names_in
from support.repository import OwnersRepository


@pytest.fixture
def repository(sandbox):
    made = OwnersRepository(sandbox.home / "my app", sandbox.home)
    return made.commit({"app.py": "one\n", ".gitignore": ".env\n", "CLAUDE.md": "Prefer herons.\n"})


def runs_the_message(request):
    return Say("done") if request.step else Call("Bash", {"command": request.message})


def start(agent, repository, **worktree):
    agent.model.script = runs_the_message
    settings = {"threads": {"context": "resume"}, "claude": {"allow": ["Bash"]}}
    return agent.start(workspace=str(repository.folder), worktree={"enabled": True, **worktree}, **settings)


def test_three_tasks_give_three_branches_and_leave_the_owners_checkout_alone(agent, model, repository):
    repository.write("app.py", "unsaved\n"), repository.write(".env", "KEY=1\n"), repository.write("staged", "x")
    repository.git("add", "staged")
    before = repository.checkout()
    hook = {"type": "command", "command": "pwd >>~/starts"}
    (agent.sandbox.home / ".claude").mkdir()
    (agent.sandbox.home / ".claude/settings.json").write_text(
        json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}})
    )
    start(agent, repository, copy=[".env"], setup="echo made > from-setup")
    for command in ("echo two >> app.py", "cat .env from-setup > seen", "git rm -q app.py", "ls"):
        agent.send(command)
    *changing, looking = agent.closed(4)
    assert sorted(line["branch"] for line in changing) == repository.branches()
    assert "branch" not in looking
    assert [repository.changed_on(line["branch"]) for line in changing] == [["app.py"], ["seen"], ["app.py"]]
    first, second, _ = changing
    assert first["content"] == f"done\n\nBranch {first['branch']}: 1 file changed, +1 -0 (app.py)."
    assert first["branch"].startswith("heartbeat/echo-two-app-py-")
    assert repository.git("log", "-1", "--format=%s", first["branch"]) == "echo two >> app.py"
    assert repository.git("show", f"{second['branch']}:seen") == "KEY=1\nmade"
    assert repository.checkout() == before and "Prefer herons." in model.turns[0].text and not agent.lines("notice")
    starts = (agent.sandbox.home / "starts").read_text().splitlines()
    first_run, *_, last_run = (number for number, folder in enumerate(starts) if folder != str(repository.folder))
    assert str(repository.folder) not in starts[first_run:last_run]  # None was started ahead in the owner's checkout.


@pytest.mark.light
@pytest.mark.variation
def test_a_thread_keeps_its_folder_and_a_retry_goes_on_from_a_cancelled_run(agent, model, repository):
    start(agent, repository).ask("pwd", thread="t")
    repository.commit({"later": "x"})
    first, second = agent.ask("cp later a", thread="t"), agent.ask("pwd > b", thread="t")
    assert first["branch"] == second["branch"] and repository.changed_on(first["branch"]) == ["a", "b"]
    assert repository.git("show", f"{first['branch']}:b") in model.turns[1].text

    began = agent.sandbox.root / "began"
    agent.send(f"test -e half && touch whole || (touch half {began}; sleep 600)", id="long")
    agent.wait_for(began.exists)
    agent.ctl("cancel", "long")
    cancelled = agent.closing("long")
    assert repository.changed_on(cancelled["branch"]) == ["half"]
    agent.ctl("retry", "long")
    assert agent.closed(5)[-1]["branch"] == cancelled["branch"]
    assert repository.changed_on(cancelled["branch"]) == ["half", "whole"]


@pytest.mark.light
@pytest.mark.variation
def test_a_conflict_is_resolved_by_asking_as_the_refusal_says(agent, repository):
    start(agent, repository).ask("echo agent > app.py", id="one")
    repository.commit({"app.py": "owner\n", "other.py": "owner\n"})
    assert "send coder --thread after:one" in agent.ctl("work merge", "one", check=False).stderr
    merge = "git -c user.name=A -c user.email=a@example.org merge main; echo both > app.py"
    assert agent.ask(merge, thread="after:one")["content"].endswith("1 file changed, +1 -1 (app.py).")
    agent.ctl("work merge", "one")
    assert (repository.folder / "app.py").read_text() == "both\n" and repository.branches() == []


@pytest.mark.variation
def test_a_reload_ends_a_setup_that_hangs_and_a_damaged_list_is_reported_and_outlived(agent, repository):
    began = agent.sandbox.root / "began"
    start(agent, repository, setup=f"touch {began}; sleep 600").send("touch a")
    agent.wait_for(began.exists)
    agent.wait_for(lambda: "preparing a worktree for touch a" in agent.ctl("status").stdout)
    agent.reload(workspace=str(repository.folder), worktree={"enabled": True}, claude={"allow": ["Bash"]})
    first = agent.closing("touch a")["branch"]
    assert not agent.lines("notice") and "sleep" not in names_in(agent.sandbox.home)

    works = agent.state / "worktrees/works.json"
    agent.wait_for(lambda: (json.loads(works.read_text())["spare"] or {}).get("commit"))
    with locked(works.parent, 60):
        works.write_text("{")
    assert sorted([first, agent.ask("touch b")["branch"]]) == repository.branches()
    (notice,) = agent.texts("notice")
    assert "works.json was damaged" in notice


@pytest.mark.variation
def test_a_run_commits_with_no_identity_and_a_short_keep_takes_the_folder_of_a_parked_session(agent, repository):
    first = start(agent, repository, keep="3s").ask("pwd > a; git add a; git commit -m Mine", thread="t")
    assert repository.git("log", "-1", "--format=%an: %s", first["branch"]) == "coder: Mine"
    folder = Path(repository.git("show", f"{first['branch']}:a"))
    agent.wait_for(lambda: not folder.exists() or agent.lines("notice"))
    assert agent.ask("cp a b", thread="t")["branch"] == first["branch"]
    assert repository.changed_on(first["branch"]) == ["a", "b"] and not agent.lines("notice")


@pytest.mark.variation
def test_a_session_for_the_threads_next_message_does_not_hold_its_folder(agent, repository):
    wrapper, began = agent.sandbox.root / "slow-claude", agent.sandbox.root / "began"
    hold = f'test -e {began} || (touch {began}; while test -d "$PWD"; do sleep 0.1; done)'
    wrapper.write_text(f'#!/bin/sh\ncase "$*" in *--resume*) {hold};; esac\nexec {find_claude()} "$@"\n')
    wrapper.chmod(0o755)
    agent.claude["command"] = str(wrapper)
    start(agent, repository).ask("touch a", thread="t")
    agent.wait_for(began.exists)
    agent.ctl("work merge", "t")  # While it starts.
    assert repository.branches() == []
    assert repository.changed_on(agent.ask("touch b", thread="t")["branch"]) == ["b"]
    agent.parked()
    agent.ctl("work discard", "t")
    assert repository.branches() == [] and not agent.lines("notice")
