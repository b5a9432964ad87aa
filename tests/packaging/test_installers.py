"""pipx and uv, run by an unprivileged user with the commands of the install guide."""

import pytest

from support import rig as rigs
from support.agent import Agent

pytestmark = pytest.mark.packages
UNIT = "heartbeat@coder.service"
INSTALL = {"pipx": "pipx install", "uv": "uv tool install --compile-bytecode"}
UPGRADE = {
    ("pipx", "folder"): "pipx reinstall heartbeatd",
    ("pipx", "git"): "pipx reinstall heartbeatd",
    ("pipx", "wheel"): "pipx install --force 'WHEEL[gateway]'",
    ("uv", "folder"): "uv tool upgrade --reinstall heartbeatd",
    ("uv", "git"): "uv tool upgrade --reinstall heartbeatd",
    ("uv", "wheel"): "uv tool install --reinstall --compile-bytecode 'WHEEL[gateway]'",
}
UNINSTALL = {"pipx": "pipx uninstall heartbeatd", "uv": "uv tool uninstall heartbeatd"}


@pytest.mark.parametrize(("installer", "origin"), UPGRADE)
def test_install_run_upgrade_and_remove(user, install, installer, origin, current, newer, programs, check_upgrade):
    guide = (rigs.PROJECT / "docs/guides/install.md").read_text()
    assert all(each in guide for each in (INSTALL[installer], UPGRADE[installer, origin], UNINSTALL[installer]))
    current.commit_in(user)
    origins = {
        "folder": ".[gateway]",
        "git": f"heartbeatd[gateway] @ git+file://{user.home}/clone",
        "wheel": f"{current.wheel()}[gateway]",
    }
    install(f"{INSTALL[installer]} '{origins[origin]}'", folder="clone")
    newer.commit_in(user)
    for name in programs:
        assert user.run(name, "--version").stdout == f"{name} {current.version}\n"
    user.ctl("init", "coder", "--start")
    assert user.ctl("send", "coder", "--wait", "hello").stdout == "echo: hello\n"

    upgrade = UPGRADE[installer, origin].replace("WHEEL", str(newer.wheel()))
    check_upgrade(user, lambda: install(upgrade))
    assert any(user.home.glob(".local/**/site-packages/heartbeatd/testing/__pycache__/model.*.pyc"))  # Never imported.
    user.ctl("install")
    assert user.property(UNIT, "Description") == "newer heartbeatd agent coder"

    user.ctl("uninstall")
    install(UNINSTALL[installer])
    assert not user.processes(UNIT)
    assert [path.name for path in (user.home / ".local/bin").iterdir()] == ["claude"]
    assert "echo: hello" in Agent(user).texts("reply")
