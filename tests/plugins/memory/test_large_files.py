"""However large a workspace's files are, the daemon's loop goes on. tests/benchmarks/stalls.py has the times."""

import asyncio
import threading
from unittest.mock import patch

import pytest

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import load_settings
from heartbeatd.mail.ledger import Entry
from heartbeatd.mail.message import Message
from heartbeatd.plugins.handover.plugin import HandoverPlugin
from heartbeatd.plugins.memory import files, markdown
from heartbeatd.plugins.persona.plugin import PersonaPlugin
from heartbeatd.supervisor.services import Services

pytestmark = pytest.mark.light


def filler(day):
    return "".join(f"- {day}: host {number} is backed up at night, like all the rest\n" for number in range(2000))


def test_the_loop_turns_while_a_file_is_read(home, workspace):
    is_reading, may_go_on, read_lines = threading.Event(), threading.Event(), files.read_lines

    def slowly(*arguments):
        is_reading.set()
        assert may_go_on.wait(30)
        return read_lines(*arguments)

    async def ask():
        paths, message = AgentPaths("coder"), Message("1", "hello")
        services = Services.open(paths, lambda: load_settings(paths), None)
        persona = PersonaPlugin(services, HandoverPlugin(services))
        composing = asyncio.create_task(persona.brief(Entry(message), message))
        await asyncio.to_thread(is_reading.wait, 30)
        assert "Uncompleted: still being counted" in persona.answer_at_once(Message("2", "status"))
        may_go_on.set()
        return (await composing).sections

    workspace.write("MEMORY.md", "- likes herons\n")
    workspace.log(1, "- [ ] feed them\n")
    with patch.object(files, "read_lines", slowly):
        assert any("likes herons" in body for _, body, _ in asyncio.run(ask()))


@pytest.mark.variation
def test_a_large_memory_is_briefed_and_tidied_whole(agent, workspace):
    old, new = filler(workspace.day(400)), f"- {workspace.today}: likes herons\n"
    workspace.write("MEMORY.md", old + new)
    agent.start().ask("hello")
    assert "likes herons" in agent.model.turns[-1].text
    agent.wait_for(lambda: not agent.json("memory tidy")["deferred"])
    assert workspace.read("MEMORY.md") == new
    assert old in "".join(path.read_text() for path in workspace.root.glob("memory/archive/*"))


@pytest.mark.variation
def test_the_open_items_of_large_logs_are_counted_and_listed(agent, workspace):
    workspace.log(2, "".join(f"- [ ] check host {number}, {'and more ' * 30}\n" for number in range(2000)))
    workspace.log(1, "- [ ] feed the herons\n")
    reply = agent.start().ask("hello")["content"]
    assert reply.startswith("📋 Resuming from last session:\n- feed the herons\n- check host 0")
    assert "more\n" in reply
    assert agent.json("health")["uncompleted"] == 2001


def test_what_is_never_closed_hides_nothing():
    lines = ["<!-- a", "", "````", "", "<!-- b", "", "```", "code", "```", "- last"]
    found = [(block.kind, block.start, block.end) for block in markdown.blocks(lines)]
    assert found == [("comment", 0, 1), ("fence", 2, 3), ("comment", 4, 5), ("fence", 6, 9), ("item", 9, 10)]
