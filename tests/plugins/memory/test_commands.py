import os
import re
import subprocess
import sys

import pytest

from heartbeatd import __version__
from heartbeatd.plugins.handover import health

pytestmark = pytest.mark.light


@pytest.fixture
def agent(agent, workspace):
    return agent.configure()


def test_init_writes_the_missing_templates_and_they_hold_no_work(agent, workspace):
    assert "Wrote USER.md, MEMORY.md" in agent.ctl("init", "--persona").stdout
    assert workspace.read("SOUL.md") == "You are Wren, and brief.\n"
    shown = agent.json("health")
    assert (shown["persona"], shown["advisor"], shown["uncompleted"]) == (True, False, 0)
    workspace.write("USER.md", workspace.read("USER.md").replace("mode: off", "mode: on"))
    assert agent.json("health")["advisor"]


def test_the_health_card_needs_no_daemon_and_writes_nothing(agent, workspace):
    workspace.write("MEMORY.md", "x" * 2867)
    workspace.write("USER.md", "Advisor mode: on")
    before = sorted(agent.state.rglob("*"))
    header, rest = agent.ctl("health").stdout.split("\n", 1)
    assert re.fullmatch(rf"🫀 {workspace.today} 1[23]:\d\d \| sonnet \| heartbeatd v{__version__}", header)
    assert rest == (
        "\n🟢 Context: 0% (healthy)\n\n🟢 Memory: 2.8KB (healthy)\n\n🟢 Advisor: Active\n\n⚪ Uncompleted: None\n"
    )
    assert sorted(agent.state.rglob("*")) == before


@pytest.mark.parametrize(
    ("context", "size", "lines"),
    [
        (69, 4000, ["🟢 Context: 69% (healthy)", "🟢 Memory: 3.9KB (healthy)"]),
        (70, 4096, ["🟡 Context: 70% (attention recommended)", "🟡 Memory: 4.0KB (attention recommended)"]),
        (84, 8100, ["🟡 Context: 84% (attention recommended)", "🟡 Memory: 7.9KB (attention recommended)"]),
        (85, 8192, ["🔴 Context: 85% (action required)", "🔴 Memory: 8.0KB (action required)"]),
    ],
)
def test_the_cards_colours(context, size, lines):
    rest = {"agent": "a", "time": "", "model": "", "persona": True, "memory_limit": 4096, "uncompleted": 3}
    card = health.card(health.Health(context=context, memory_bytes=size, **rest))
    assert card.split("\n\n")[1:] == [*lines, "⚪ Advisor: Inactive", "🟡 Uncompleted: 3"]


def test_an_unreadable_file_is_not_an_empty_one(agent, workspace):
    os.mkfifo(workspace.root / "MEMORY.md")
    workspace.log(1, "- a heron")
    assert "🔴 Memory: unreadable" in agent.ctl("health").stdout
    for verb, *arguments in (("memory add", "x"), ("memory tidy",), ("memory search", "heron")):
        done = agent.ctl(verb, *arguments, check=False)
        assert (done.returncode, "MEMORY.md: not a regular file" in done.stderr) == (1, True)
    assert "a heron" in done.stdout


def test_a_search_writes_only_a_private_cache_which_a_purge_deletes(agent, workspace, tmp_path):
    workspace.log(1, "- a heron")
    agent.sandbox.env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    cache, before = tmp_path / "cache/heartbeat/coder", sorted(agent.state.rglob("*"))
    assert agent.json("memory search", "heron")
    assert sorted(agent.state.rglob("*")) == before
    assert [path.stat().st_mode & 0o777 for path in (cache, cache / "recall.sqlite")] == [0o700, 0o600]
    agent.ctl("remove", "--purge")
    assert not cache.exists()


def test_add_search_and_correct(agent, workspace):
    wrong = agent.ctl("memory add", "the port is 5432").stdout.strip()
    right = agent.ctl("memory add", "-", "--corrects", wrong, "--pin", input="the port is 5433\n").stdout.strip()
    workspace.log(3, "- port \x1b[2J")
    assert [(hit["id"], hit["pinned"]) for hit in agent.json("memory search", "port", "-n", "1")] == [(right, True)]
    shown = agent.ctl("memory search", "the", "port").stdout
    assert shown.startswith(f"{right}  {workspace.today}  MEMORY.md:2  pinned\n  {workspace.today}: the port is 5433")
    assert "\x1b" not in shown
    assert agent.json("memory search", "heron") == []


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [(["x", "--corrects", "abc"], 1, "no entry has that id"), ([" "], 2, "the text is empty")],
)
def test_a_bad_entry_is_refused_and_nothing_is_written(agent, workspace, arguments, status, cause):
    done = agent.ctl("memory add", *arguments, check=False)
    assert (done.returncode, cause in done.stderr) == (status, True)
    assert not (workspace.root / "MEMORY.md").exists()


def test_tidy_while_the_daemon_is_down(agent, workspace):
    workspace.write("MEMORY.md", f"- {workspace.day(31)}: {'old ' * 600}\n" * 2 + "- stays\n")
    workspace.log(91, "- old")
    before = workspace.snapshot()
    planned = agent.json("memory tidy", "--dry-run")
    assert (planned["pruned"], planned["archived"], workspace.snapshot()) == (2, 1, before)
    counts = "🗂️ Housekeeping: Pruned 2 old memory entries, Archived 1 old daily logs."
    assert agent.ctl("memory tidy").stdout == f"{counts}\n"
    assert agent.ctl("memory tidy").stdout == "Nothing to tidy.\n"
    [notice] = agent.texts("notice")
    assert notice.startswith(f"{counts}\n\n🫀 ")
    assert workspace.read("MEMORY.md") == "- stays\n"


def test_the_verbs_import_nothing_slow():
    modules = ", ".join(
        f"heartbeatd.{name}" for name in ("cli.health", "cli.memory", "plugins.memory.recall", "client.tidying")
    )
    code = f"import sys, {modules}; print(*sys.modules)"
    assert not {"asyncio", "psutil", "rich"} & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )
