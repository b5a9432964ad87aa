"""Tests that are marked `packages` are slow, and run only with `make test-packages`."""

import os
import re
import shutil
import subprocess
import sys
import threading
import tomllib
from contextlib import contextmanager

import pytest

from heartbeatd import __version__
from heartbeatd.testing import Call, Say, echo, find_claude
from support import rig as rigs
from support.agent import Agent

TOOLS = "bash-completion build-essential debhelper fish git lintian man-db python3-venv sudo systemd zsh"
UNIT = "heartbeat@coder.service"


def pytest_configure(config):
    config.addinivalue_line("markers", "packages: installs with pipx, uv or dpkg; see `make test-packages`")


def pytest_collection_modifyitems(config, items):
    if "packages" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("packages")])
        items[:] = [item for item in items if not item.get_closest_marker("packages")]


@pytest.fixture(scope="session")
def programs():
    return sorted(tomllib.loads((rigs.PROJECT / "pyproject.toml").read_text())["project"]["scripts"])


@pytest.fixture(scope="session")
def shelf():
    """A folder that the rig's users can read, with Claude Code in its `bin`."""
    if why := rigs.why_unavailable():
        pytest.fail(f"cannot run a real user manager: {why}")
    missing = subprocess.run(["dpkg-query", "--status", *TOOLS.split()], capture_output=True).returncode
    assert not missing, f"cannot test the packages. Run: apt install {TOOLS}"
    with rigs.open_folder() as folder:
        (folder / "bin").mkdir()
        shutil.copy(find_claude(), folder / "bin/claude")
        yield folder


class Release:
    """A copy of the project at one version, and its packages."""

    def __init__(self, folder, version, commit=None):
        self.version = version
        self.folder = folder
        self.source = folder / "source"
        if commit:
            self.source.mkdir(parents=True)
            subprocess.run(f"git archive {commit} | tar -xC {self.source}", shell=True, cwd=rigs.PROJECT, check=True)
            return
        shutil.copytree(rigs.PROJECT, self.source, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist", "build"))
        self.edit("heartbeatd/__init__.py", f'"{__version__}"', f'"{version}"')

    def edit(self, name, old, new):
        text = (self.source / name).read_text()
        assert old in text
        (self.source / name).write_text(text.replace(old, new))

    def commit_in(self, user):
        """To the repository `clone` in that user's home."""
        shutil.copytree(self.source, user.home / "clone", dirs_exist_ok=True)
        user.run("chown", "-R", str(user.uid), "clone", as_root=True)
        git = "git -c user.name=test -c user.email=test@example.org"
        user.run("sh", "-c", f"cd clone && git init -q && git add . && {git} commit -qm {self.version}")

    def wheel(self):
        return self._built("*.whl", "-m", "build", "--wheel", "--outdir", self.folder)

    def deb(self):
        return self._built("*.deb", "packaging/deb.py", self.folder)

    def _built(self, pattern, *arguments):
        if not any(self.folder.glob(pattern)):
            subprocess.run([sys.executable, *arguments], cwd=self.source, check=True)
        return next(self.folder.glob(pattern))


@pytest.fixture(scope="session")
def current(shelf):
    return Release(shelf / "current", __version__)


@pytest.fixture(scope="session")
def released(shelf):
    return Release(shelf / "released", "0.1.0", commit="953a406")


@pytest.fixture(scope="session")
def newer(shelf):
    """The next version, with a change to a unit too."""
    release = Release(shelf / "newer", re.sub(r"\d+$", lambda last: str(int(last[0]) + 1), __version__))
    release.edit("systemd/heartbeat@.service", "Description=", "Description=newer ")
    return release


@pytest.fixture(scope="session")
def installers(shelf):
    programs = shelf / "installers/bin"
    subprocess.run([rigs.SYSTEM_PYTHON, "-m", "venv", programs.parent], check=True)
    subprocess.run(
        [programs / "pip", "install", "-qq", "-c", rigs.PROJECT / "constraints.txt", "pipx", "uv"], check=True
    )
    return programs


@pytest.fixture
def user(shelf, model):
    """The installers put programs in ~/.local/bin, as Claude Code's does."""
    with rigs.open_folder() as root, rigs.Rig(root, model, root / "home/.local/bin") as rig:
        rig.run("mkdir", "-p", ".local/bin")
        rig.run("ln", "-s", shelf / "bin/claude", ".local/bin/claude")
        yield rig


@pytest.fixture
def install(user, installers):
    """Runs a command line of pipx or uv as that user."""

    def run(command, folder="."):
        # Only the installers are told how this host reaches its package index.
        passed = ("PIP_", "UV_", "SSL_CERT_", "HTTPS_PROXY", "NO_PROXY")
        settings = [f"{name}={value}" for name, value in os.environ.items() if name.upper().startswith(passed)]
        # With uv beside it, pipx would hand the work over.
        settings += ["UV_PYTHON_DOWNLOADS=never", "PIPX_DEFAULT_BACKEND=pip"]
        user.run("env", "-C", folder, *settings, "sh", "-c", f"{installers}/{command}", timeout=400)

    return run


@pytest.fixture(scope="session")
def new_host(shelf, current):
    """Makes a rig in which root has installed the Debian package and Claude Code."""

    @contextmanager
    def make(model, release=current):
        overlaid = ("/usr", "/etc", "/home", "/var/lib", "/var/cache", "/var/mail")
        with rigs.open_folder() as root, rigs.Rig(root, model, "/usr/bin", overlaid=overlaid) as rig:
            rig.run("ln", "-sf", shelf / "bin/claude", "/usr/local/bin/claude", as_root=True)
            # Container images tell dpkg to leave man pages out.
            rig.run("sh", "-c", "rm -f /etc/dpkg/dpkg.cfg.d/*; mkdir /var/log/apt", as_root=True)
            rig.run("apt-get", "install", "--yes", "--no-install-recommends", release.deb(), as_root=True)
            yield rig

    before = os.path.exists("/usr/lib/heartbeatd")
    yield make
    assert os.path.exists("/usr/lib/heartbeatd") == before


@pytest.fixture
def host(new_host, model):
    with new_host(model) as rig:
        yield rig
        print(rig.run("journalctl", "--no-hostname", as_root=True).stdout)  # Shown if the test failed.


@pytest.fixture
def check_upgrade(model, newer):
    """Upgrades a running agent and gateway, in mid-run and with messages waiting, and checks that nothing is lost."""

    def check(rig, replace_files):
        agent, replaced, restarted = Agent(rig), threading.Event(), threading.Event()

        def script(request):
            if request.message == "straddles" and not request.step:
                replaced.wait(600)
                return Call("Bash", {"command": "heartbeatctl task add coder noted"})
            if request.message == "interrupted":
                restarted.wait(600)
            return Say(f"echo: {request.message}")

        def reload(**settings):
            before = sum("settings" in entry["MESSAGE"] for entry in rig.journal(UNIT))
            rig.configure("coder", limits={"stop_grace": "200ms", "attempts": 1}, **settings)
            rig.systemctl("reload", UNIT)
            rig.wait_for(lambda: sum("settings" in entry["MESSAGE"] for entry in rig.journal(UNIT)) > before)

        (rig.config / "hooks").mkdir()
        (rig.config / "hooks/tell.py").write_text(
            "def register(hooks): hooks.register('task:created', lambda event: event.messages.append('hooked'))"
        )
        reload()
        (rig.config / "gateway.toml").write_text("")
        rig.systemctl("start", "heartbeat-gateway")
        model.script, earlier = script, agent.texts("reply")
        messages = [agent.send(text) for text in ("straddles", "interrupted", "waits")]
        rig.wait_for(lambda: model.turns[-1].message == "straddles")
        old = rig.processes(UNIT)[0]
        replace_files()

        # The old daemon goes on with the new files: its children start, and so do the imports that it had put off.
        replaced.set()
        rig.wait_for(lambda: "hooked" in agent.texts("notice") and model.turns[-1].message == "interrupted")
        reload(claude={"modle": "opus"})
        reload(jobs=[{"name": "rare", "cron": "0 0 29 2 *", "prompt": "leap"}])
        assert old.is_running()
        assert f"runs {__version__}, but {newer.version} is installed" in rig.ctl("status").stdout

        rig.systemctl("restart", "heartbeat.target")
        rig.wait_for(lambda: agent.status()["version"] == newer.version)
        rig.wait_for(lambda: f"v{newer.version}" in rig.ctl("gateway", "status").stdout)
        restarted.set()
        agent.closing("waits")
        assert agent.texts("reply", "failure") == [*earlier, *(f"echo: {text}" for text in messages)]
        assert "noted" in rig.ctl("task", "list", "coder").stdout
        assert not [entry for entry in rig.journal(UNIT) if "Traceback" in entry["MESSAGE"]]
        model.script = echo

    return check
