"""pipx and uv, run by an unprivileged user with the commands of the install guide."""

import os
import shutil
import subprocess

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


@pytest.fixture(scope="module")
def installers(shelf):
    programs = shelf / "installers/bin"
    subprocess.run([rigs.SYSTEM_PYTHON, "-m", "venv", programs.parent], check=True)
    subprocess.run([programs / "pip", "install", "-qq", "-c", rigs.PROJECT / "constraints.txt", *INSTALL], check=True)
    return programs


@pytest.fixture
def user(shelf, model):
    """The installers put programs in ~/.local/bin, as Claude Code's does."""
    with rigs.open_folder() as root, rigs.Rig(root, model, root / "home/.local/bin") as rig:
        rig.run("mkdir", "-p", ".local/bin")
        rig.run("ln", "-s", shelf / "bin/claude", ".local/bin/claude")
        yield rig


def commit(user, release):
    shutil.copytree(release.source, user.home / "clone", dirs_exist_ok=True)
    user.run("chown", "-R", str(user.uid), "clone", as_root=True)
    git = "git -c user.name=test -c user.email=test@example.org"
    user.run("sh", "-c", f"cd clone && git init -q && git add . && {git} commit -qm {release.version}")


@pytest.mark.parametrize(("installer", "origin"), UPGRADE)
def test_install_run_upgrade_and_remove(user, installers, installer, origin, current, newer, programs, check_upgrade):
    def run(command, folder="."):
        # Only the installers are told how this host reaches its package index.
        passed = ("PIP_", "UV_", "SSL_CERT_", "HTTPS_PROXY", "NO_PROXY")
        settings = [f"{name}={value}" for name, value in os.environ.items() if name.upper().startswith(passed)]
        # With uv beside it, pipx would hand the work over.
        settings += ["UV_PYTHON_DOWNLOADS=never", "PIPX_DEFAULT_BACKEND=pip"]
        user.run("env", "-C", folder, *settings, "sh", "-c", f"{installers}/{command}", timeout=400)

    guide = (rigs.PROJECT / "docs/guides/install.md").read_text()
    assert all(each in guide for each in (INSTALL[installer], UPGRADE[installer, origin], UNINSTALL[installer]))
    commit(user, current)
    origins = {
        "folder": ".[gateway]",
        "git": f"heartbeatd[gateway] @ git+file://{user.home}/clone",
        "wheel": f"{current.wheel()}[gateway]",
    }
    run(f"{INSTALL[installer]} '{origins[origin]}'", folder="clone")
    commit(user, newer)
    for name in programs:
        assert user.run(name, "--version").stdout == f"{name} {current.version}\n"
    user.ctl("init", "coder", "--start")
    assert user.ctl("send", "coder", "--wait", "hello").stdout == "echo: hello\n"

    upgrade = UPGRADE[installer, origin].replace("WHEEL", str(newer.wheel()))
    check_upgrade(user, lambda: run(upgrade))
    assert any(user.home.glob(".local/**/site-packages/heartbeatd/testing/__pycache__/model.*.pyc"))  # Never imported.
    user.ctl("install")
    assert user.property(UNIT, "Description") == "newer heartbeatd agent coder"

    user.ctl("uninstall")
    run(UNINSTALL[installer])
    assert not user.processes(UNIT)
    assert [path.name for path in (user.home / ".local/bin").iterdir()] == ["claude"]
    assert "echo: hello" in Agent(user).texts("reply")
