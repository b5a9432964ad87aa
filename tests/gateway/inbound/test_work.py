"""`/diff` and `/merge`, on what a real run has left."""

import json

import pytest

from heartbeatd.testing import Call, Say, steps
from support.repository import OwnersRepository


@pytest.mark.light
def test_a_chat_sees_and_merges_its_own_work(sandbox, agent, bare_gateway, telegram):
    def answer_to(text, **options):
        before = len(telegram.texts())
        telegram.say(text, **options)
        return agent.wait_for(lambda: telegram.texts()[before:])[0]

    owner = OwnersRepository(sandbox.home / "app", sandbox.home).commit({"a": "a\n"})
    agent.model.script = steps(Call("Bash", {"command": "echo '<b>*two*</b>' >> a"}), Say("done"))
    agent.start(workspace=str(owner.folder), worktree={"enabled": True}, claude={"allow": ["Bash"]})
    bare_gateway.start(telegram=telegram.settings())
    telegram.say("Add a line")
    agent.wait_for(lambda: any("Branch heartbeat/" in text for text in telegram.texts()))
    assert "no work" in answer_to("/merge", chat=-5)
    assert "+<b>*two*</b>" in answer_to("/diff")
    assert "into main" in answer_to("/merge")
    assert (owner.folder / "a").read_text() == "a\n<b>*two*</b>\n" and not owner.branches()

    branch = agent.ask("again")["branch"]
    assert json.loads(sandbox.ctl("work", "discard", "coder", "again", "--json").stdout)["state"] == "discarded"
    assert branch in agent.ctl("show", "again").stdout
    agent.ctl("remove", "--purge")
    assert len(owner.git("worktree", "list").splitlines()) == 1
