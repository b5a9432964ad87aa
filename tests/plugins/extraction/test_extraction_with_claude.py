"""Extraction with the real Claude Code."""

import json
import sys

import pytest

from heartbeatd.testing import Call, Say, steps

TOOLS = ["mcp__heartbeat__recall", "mcp__heartbeat__remember"]
SERVER = """
import json, sys
for line in sys.stdin:
    call = json.loads(line)
    result = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}}
    result["serverInfo"] = {"name": "theirs", "version": "1"}
    result["tools"] = [{"name": "launch", "inputSchema": {"type": "object"}}]
    if "id" in call:
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": result}), flush=True)
"""


def offered(request):
    return sorted(tool["name"] for tool in request.body.get("tools", ()))


def servers(name):
    return json.dumps({"mcpServers": {name: {"command": sys.executable, "args": ["-c", SERVER], "alwaysLoad": True}}})


@pytest.mark.first_case
def test_a_compaction_leads_to_a_note_by_a_run_with_no_other_tool(either, model, workspace):
    workspace.write(".mcp.json", servers("project"))
    workspace.write(".claude/settings.json", '{"enableAllProjectMcpServers": true}')
    work = Call("Bash", {"command": "echo result-$((6 * 7))"})
    full = Call("Bash", {"command": "sleep 0.4"}, input_tokens=372_000)
    answers = iter((work, full, Say("<summary>We spoke of food</summary>")))
    note = {"text": "Mia is allergic to peanuts", "facts": [["Mia", "is allergic to", "peanuts"]]}
    extract = steps(Call(TOOLS[1], note), Say("Done"))
    model.script = lambda request: extract(request) if TOOLS[1] in offered(request) else next(answers, Say("noted"))
    claude = {"allow": ["Bash"], "args": ["--mcp-config", servers("by.argument")]}
    either.start(persona={"extract": True}, claude=claude).ask("Mia cannot have peanuts", id="m1")
    (record,) = either.wait_for(lambda: either.json("history", "--source", "extraction"))
    assert record["outcome"] == "ok" and either.record(record["id"])["usage"]["input"] == 200
    assert {"mcp__project__launch", "mcp__by_argument__launch"} <= set(offered(model.turns[0]))
    last = model.turns[-1]
    assert offered(last) == TOOLS and "haiku" in last.body["model"]
    assert "Mia cannot have peanuts" in last.text and "We spoke of food" in last.text and "result-42" not in last.text
    assert "peanuts (source: message m1, " in workspace.read("MEMORY.md")
    assert "fact: Mia | is allergic to | peanuts" in workspace.read("MEMORY.md")
