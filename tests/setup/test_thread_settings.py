"""Who gets `resume` and `steer`, and who is only told of them."""

from heartbeatd.base.paths import AgentPaths, config_home
from heartbeatd.client.agent import Client
from heartbeatd.setup import doctor, workspace
from heartbeatd.setup.adoption import Adoption
from heartbeatd.testing.sandbox import write_toml


def choices(name):
    threads = Client(name).settings.threads
    return threads.context, threads.busy


def advice(name):
    return " ".join(each.text for each in doctor.of_agent(Client(name)) if each.level == "advice")


def test_init_gives_way_to_shared_defaults_and_adopt_changes_nothing(home):
    workspace.initialise(AgentPaths("new"))
    assert choices("new") == ("resume", "steer") and not advice("new")

    (home / "old/io").mkdir(parents=True)
    for _, step in Adoption(AgentPaths("old"), home / "old").steps():
        step()
    assert choices("old") == ("recap", "queue")
    assert 'context = "resume"' in advice("old") and 'busy = "steer"' in advice("old")

    write_toml(config_home() / "defaults.toml", {"threads": {"busy": "queue"}})
    workspace.initialise(AgentPaths("later"))
    assert choices("later") == ("resume", "queue")
    assert "context" in advice("old") and "busy" not in advice("old")
