"""Homes whose names mean something in an @-mention, a permission rule or a shell, with no XDG_RUNTIME_DIR."""

import json
import shlex

import pytest

from heartbeatd.testing import Call, Sandbox, Say, steps
from support.agent import Agent


@pytest.fixture
def sandbox(name, tmp_path, model):
    with Sandbox(tmp_path / name, model) as made:
        del made.env["XDG_RUNTIME_DIR"]
        yield made


def attach(agent):
    (path := agent.state / "attachments/1/note.txt").parent.mkdir(parents=True)
    path.write_text("in the attachment")
    return str(path)


@pytest.mark.first_case
@pytest.mark.parametrize("name", ["a#b", 'a"b', "a\\b o'x) (", "cafe\u0301"])
def test_a_long_message_and_its_attachment_are_read_and_the_agent_answers_for_itself(sandbox, model):
    agent = Agent(sandbox).start(reply="agent")
    attached = attach(agent)
    line = json.dumps({"action": "send", "channelId": "1", "content": "my own"})
    append = f"echo '{line}' >> {shlex.quote(str(agent.state / 'outbox.jsonl'))}"

    def script(request):
        whole = request.text.partition("It is whole in this file: ")[2].partition("\n")[0]
        reads = (Call("Read", {"file_path": path}) for path in (whole, attached))
        return steps(*reads, Call("Bash", {"command": append}), Say("sent"))(request)

    model.script = script
    filler = "Some words to fill a line.\n" * 660
    agent.send(f"{filler * 2}in the middle\n{filler[:5400]}", id="long", channelId="1")
    agent.wait_for(lambda: agent.lines("reply", "failure", "notice"))
    seen = model.turns[-1].text
    assert "in the middle" in seen and "in the attachment" in seen
    assert agent.texts() == ["my own", ""]


@pytest.mark.variation
@pytest.mark.parametrize("name", ["[a] *?! $x"])
def test_an_attachment_is_read_from_a_path_that_looks_like_a_pattern(agent, model):
    model.script = steps(Call("Read", {"file_path": attach(agent.start())}), Say("done"))
    assert agent.ask("hello")["content"] == "done"
    assert "in the attachment" in model.turns[-1].text
