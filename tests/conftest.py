import os

import pytest
from hypothesis import HealthCheck, settings

from heartbeatd.testing import Sandbox, ScriptedModel
from support import rig as rigs
from support.agent import Agent

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker gets all that need the installed wheel, so that it is built once."""
    for item in items:
        if "installed" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("installed"))


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def sandbox(tmp_path, model):
    with Sandbox(tmp_path, model) as made:
        yield made


@pytest.fixture
def warmth(request):
    return {"warm": False} if request.node.get_closest_marker("cold") else {}


@pytest.fixture
def agent(sandbox, warmth):
    """Not started yet."""
    return Agent(sandbox, **warmth)


@pytest.fixture(params=["interactive", "print"])
def either(request, sandbox, warmth):
    """An agent in each mode, for the behaviour that both must have."""
    return Agent(sandbox, mode=request.param, **warmth)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """For tests that call the package in this process: its environment is a throwaway one."""
    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in {"HOME": tmp_path / "home", "XDG_CONFIG_DIRS": tmp_path / "site", "PATH": os.defpath}.items():
        monkeypatch.setenv(name, str(value))
    (tmp_path / "home").mkdir(exist_ok=True)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def installed():
    if why := rigs.why_unavailable():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"cannot run a real user manager: {why}")
    with rigs.open_folder() as folder:
        yield rigs.install_wheel(folder)


@pytest.fixture
def rig(installed, model):
    with rigs.open_folder() as root, rigs.Rig(root, model, installed) as made:
        yield made
