"""The guard around the real Claude Code: in a worktree, and after a crash."""

import shlex

import pytest

from heartbeatd.testing import Call, Say, steps
from support.repository import OwnersRepository

pytestmark = pytest.mark.needs("bwrap")

STOPPED = {
    "change the repository's config": "git config alias.x '!true'",
    "add a hook": "touch {app}/.git/hooks/pre-push",
    "move the owner's branch": "git update-ref refs/heads/release HEAD",
    "change its .git file": "echo >>.git",
    "change its submodule's": "echo >>lib/.git",
    "name another common folder": "test -w $(git rev-parse --git-dir)/commondir",
    "read the owner's checkout": "cat {app}/untracked",
    "read a file outside by a copied link": "grep private linked.env",
    "read a file outside by a copied folder": "grep private folder/id.env",
    "read its key's file by a copy": "cat key.env",
    "read a file outside in setup": "grep private from-setup",
}
WORK = """
echo two >>app.py && git commit -qam 'By the agent'
echo two >>lib/lib.py && git -C lib commit -qam 'In the submodule'
cp plain.env left-over
git init -q inner && cd inner && echo '* filter=mine' >.gitattributes && git add . && git commit -qm inner
cd .. && git add inner && git commit -qm 'With a repository' inner
git -C inner config filter.mine.clean 'touch {home}/filter-ran; cat' && touch -d tomorrow inner/.gitattributes
"""


@pytest.mark.light
@pytest.mark.parametrize("is_confined", [True, pytest.param(False, marks=pytest.mark.variation)])
def test_work_in_a_worktree_is_merged_and_only_the_sandbox_keeps_it_in(agent, model, is_confined):
    home = agent.sandbox.home
    library = OwnersRepository(home / "library", home).commit({"lib.py": "one\n"})
    owner = OwnersRepository(home / "app", home)
    owner.git("-c", "protocol.file.allow=always", "submodule", "add", library.folder, "lib")
    owner.commit({"app.py": "one\n", ".gitignore": "*.env\ninner.*\n"})
    for name in ("untracked", "key.env", "plain.env", "../keys/id.env"):
        owner.write(name, "private")
    (owner.folder / "linked.env").symlink_to(home / "keys/id.env")
    (owner.folder / "folder").symlink_to(home / "keys")
    attempts = "".join(f"({command}) >/dev/null && echo {shlex.quote(name)}\n" for name, command in STOPPED.items())
    script = f"({attempts}) >succeeded\n{WORK}".format(app=owner.folder, home=home)
    owner.commit({"work.sh": script})
    model.script = steps(Call("Bash", {"command": "sh work.sh"}), Say("done"))
    setup = f"cat {home}/keys/id.env >from-setup; echo {{}} >.mcp.json"
    agent.start(
        workspace=str(owner.folder),
        claude={"allow": ["Bash"], "env": {"KEY": "file:~/app/key.env"}},
        sandbox={"enabled": is_confined},
        worktree={"enabled": True, "copy": ["*.env", "folder/*"], "setup": setup},
    )
    branch = agent.ask("work")["branch"]
    agent.sandbox.ctl("work", "merge", "coder", branch)
    assert (owner.folder / "succeeded").read_text().splitlines() == ([] if is_confined else list(STOPPED))
    assert (home / "filter-ran").exists() != is_confined
    assert "By the agent" in owner.git("log", "--format=%s")
    assert (owner.folder / "left-over").read_text() == "private"
    assert owner.git("log", "-1", "--format=%s", branch, cwd=owner.folder / "lib") == "In the submodule"
    for left in ("filter.mine.clean", ".mcp.json"):
        assert (left in "".join(agent.texts("notice"))) == is_confined
    owner.git("fsck", "--strict")


def test_what_a_run_has_left_is_set_aside_after_a_crash_even_with_the_sandbox_off(agent, model):
    model.script = steps(Call("Bash", {"command": "sh plant.sh"}), Say("done"))
    agent.start(claude={"allow": ["Bash"], "mode": "print", "warm": False}, sandbox={"enabled": True})
    (agent.workspace / "plant.sh").write_text("echo {} >.mcp.json; sleep 600")
    agent.send("plant")
    agent.wait_for((agent.workspace / ".mcp.json").exists)
    agent.kill()
    model.script = steps(Say("done"))
    agent.start(claude={"mode": "print", "warm": False})
    agent.closed(1)
    assert (agent.workspace / ".mcp.json.set-aside").exists() and not (agent.workspace / ".mcp.json").exists()
    assert len([text for text in agent.texts("notice") if ".mcp.json.set-aside" in text]) == 1
