"""Making, showing and removing pools, with no process."""

import json
import tomllib

import pytest

from heartbeatd import cli
from heartbeatd.base.errors import HeartbeatError, SettingsError
from heartbeatd.base.paths import AgentPaths, agent_names, gateway_settings
from heartbeatd.client.agent import Client
from heartbeatd.config.gateway import load_gateway_settings
from heartbeatd.daemon import main
from heartbeatd.setup import pools


@pytest.fixture
def ctl(home, capsys):
    def run(command):
        cli._run(command.split())
        return "".join(capsys.readouterr())

    return run


def write(text):
    gateway_settings().parent.mkdir(parents=True, exist_ok=True)
    gateway_settings().write_text(text)


def test_a_pool_is_made_grown_and_removed_and_the_users_file_is_kept(ctl):
    write(own := '# mine\n[webhooks.ops]  # the pager\nurl = "https://example.org/hook"\n')
    gateway_settings().chmod(0o640)
    ctl("pool create coders --size 2 --preset coder --worktree --model opus")
    assert "Created coders-3" in ctl("pool create coders --size 3")
    assert "Created" not in ctl("pool create coders --size 2")
    members = [each.settings for each in Client("coders").workers()]
    assert {each.workspace for each in members} == {str(AgentPaths("coders").default_workspace)}
    assert [bool(each.heartbeat.every) for each in members] == [True, False, False]
    assert (members[2].claude, members[2].worktree) == (members[0].claude, members[0].worktree)

    assert "systemctl --user start heartbeat-gateway" in ctl("send coders --id m1 hello")
    status = json.loads(ctl("status --json"))[-1]
    assert (status["agent"], status["pool"], status["queued"], len(status["members"])) == ("coders", True, 1, 3)
    assert "heartbeat@coders\n" not in ctl("status coders") + ctl("status")
    ctl("cancel coders m1")
    assert "cancelled" in ctl("history coders")
    with pytest.raises(HeartbeatError, match="Name one of its members: coders-1, coders-2"):
        ctl("beat coders")

    ctl("remove coders-2")
    assert Client("coders").members == ("coders-1", "coders-3")
    assert "remove coders --purge" in ctl("remove coders") and AgentPaths("coders").state.exists()
    ctl("remove coders --purge")
    assert agent_names() == ["coders-1", "coders-3"] and not AgentPaths("coders").state.exists()
    assert gateway_settings().read_text().strip() == own.strip()
    assert gateway_settings().stat().st_mode & 0o777 == 0o640


def test_a_new_member_gets_a_persona_like_the_first(ctl):
    ctl("pool create helpers --size 1 --persona")
    ctl("pool create helpers --size 2")
    assert (AgentPaths("helpers-2").default_workspace / "SOUL.md").exists()


def test_a_pool_and_an_agent_never_share_a_name(ctl):
    ctl("init solo")
    with pytest.raises(HeartbeatError, match="an agent has that name"):
        ctl("pool create solo --size 1")
    ctl("pool create team --size 1")
    with pytest.raises(SettingsError, match="that is a pool"):
        ctl("init team")
    with pytest.raises(SettingsError, match="that is a pool"):
        main.run("team", {})
    assert agent_names() == ["solo", "team-1"]
    ctl("gateway init")
    assert load_gateway_settings().http and Client("team").members == ("team-1",)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('[pools."a b"]\nagents = ["x"]', "needs another name"),
        ('[pools.solo]\nagents = ["x"]', "share a state folder"),
        ('[pools.a]\nagents = ["b"]\n[pools.b]\nagents = ["x"]', "lists b, which is a pool"),
        ('[pools.a]\nagents = ["x", "x"]', "lists x twice"),
        ("[pools.a]\nagents = []", "has no members"),
    ],
)
def test_a_wrong_pool_is_named(home, text, error):
    write(text)
    (solo := AgentPaths("solo").settings).parent.mkdir()
    solo.touch()
    with pytest.raises(SettingsError, match=error):
        load_gateway_settings()


def test_a_mistake_elsewhere_in_the_file_stops_no_message(ctl):
    write('[http]\nlisten = \n[pools.team]\nagents = ["a"]\n')
    ctl("send team hello")
    assert [entry.message.content for entry in Client("team").waiting()] == ["hello"]


@pytest.mark.parametrize(
    "text",
    [
        '[pools.p]  # ours\nagents = [\n  "a",\n  "b"  # slow [really]\n]\n\n# [slack]\n[pools.q]\nagents = ["a"]\n',
        'pools = { p = { agents = ["a", "b"] }, q = { agents = ["a"] } }\n# [slack]\n',
        '[pools]\np.agents = ["a", "b"]\nq.agents = ["a"]\n# [slack]\n',
        '[pools.p]\nagents = ["a", "b"]\n# [slack]\n[delivery]\n[pools.q]\nagents = ["a"]',
    ],
)
def test_pools_are_edited_however_they_are_written(text):
    changed = pools.with_members(pools.with_members(text, "p", ["b", "c"]), "r", ["d"])
    members = {name: pool["agents"] for name, pool in tomllib.loads(changed)["pools"].items()}
    assert members == {"p": ["b", "c"], "q": ["a"], "r": ["d"]} and changed.count("#") == text.count("#")
    removed = pools.without(changed, "p")
    assert tomllib.loads(removed)["pools"].keys() == {"q", "r"} and "# [slack]" in removed
