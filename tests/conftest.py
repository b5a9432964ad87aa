import gc
import os
import shutil
import tomllib

import pytest
from hypothesis import HealthCheck, settings

from heartbeatd.testing import Sandbox, ScriptedModel
from heartbeatd.testing.sandbox import write_toml
from support import rig as rigs
from support.agent import FEWER_COLLECTIONS, Agent, QuickAgent
from support.fake_agent import FakeAgent

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# For each marker, the cases of a test that --quick leaves out.
LEFT_OUT = {
    "sampled": slice(1, -1),
    "first_case": slice(1, None),
    "last_case": slice(None, -1),
    "variation": slice(None),
}


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="fewer cases, and the shorter form of long tests",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "installed" in item.fixturenames:  # One worker gets them all, so that the wheel is built once.
            item.add_marker(pytest.mark.xdist_group("installed"))
        if {"world", "browser"} & set(item.fixturenames):  # Likewise, for one browser and one gateway.
            item.add_marker(pytest.mark.xdist_group("web"))
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.needs("chromium"))
    if config.getoption("quick"):
        left_out = []
        for marker, cut in LEFT_OUT.items():
            tables = {}
            for item in (item for item in items if item.get_closest_marker(marker)):
                tables.setdefault(item.function, []).append(item)
            left_out += [item for cases in tables.values() for item in cases[cut]]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    gc.freeze()  # Or each collection that a `fake` agent asks for would walk every test's module.


def pytest_runtest_setup(item):
    needed = [program for marker in item.iter_markers("needs") for program in marker.args]
    if missing := [program for program in needed if not shutil.which(program, path=rigs.SYSTEM_PATH)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"needs {', '.join(missing)}: run `sudo tests/install-tools`"
        )


@pytest.fixture
def quick(request):
    """Whether a long test should take its shorter form."""
    return request.config.getoption("quick")


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def sandbox(tmp_path, model, quick):
    with Sandbox(tmp_path, model) as made:
        made.env["HF_HUB_OFFLINE"] = "1"  # `init --persona` names a model.
        if quick:
            defaults = tomllib.loads((path := made.config / "defaults.toml").read_text())
            defaults["claude"]["env"] |= FEWER_COLLECTIONS
            write_toml(path, defaults)
        yield made


@pytest.fixture
def agent(request, sandbox, quick):
    """Not started yet."""
    if not quick:
        return Agent(sandbox)
    if request.node.get_closest_marker("light"):
        return QuickAgent(sandbox, mode="print", warm=False)
    return QuickAgent(sandbox)


@pytest.fixture(params=["interactive", "print"])
def either(request, sandbox, quick):
    """An agent in each mode, for the behaviour that both must have."""
    if not quick:
        return Agent(sandbox, mode=request.param)
    if request.node.get_closest_marker("light"):
        return QuickAgent(sandbox, mode=request.param, warm=False)
    return QuickAgent(sandbox, mode=request.param)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """For tests that call the package in this process: its environment is a throwaway one."""
    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in {"HOME": tmp_path / "home", "XDG_CONFIG_DIRS": tmp_path / "site", "PATH": os.defpath}.items():
        monkeypatch.setenv(name, str(value))
    (tmp_path / "home").mkdir(exist_ok=True)
    return tmp_path / "home"


@pytest.fixture
def fake(home, monkeypatch):
    """An agent in this process, with fake sessions. Not started yet."""
    agent = FakeAgent(monkeypatch)
    yield agent
    agent.kill()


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
