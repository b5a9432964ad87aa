"""The Debian package, with the real dpkg on an overlay."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support.agent import Agent, names_in
from support.rig import PROJECT

pytestmark = pytest.mark.packages
UNIT = "heartbeat@coder.service"
DEFAULTS = "/etc/xdg/heartbeat/defaults.toml"


def test_lintian_finds_no_error(current):
    done = subprocess.run(["lintian", "--fail-on=error", current.deb()], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_build_names_the_tools_that_it_lacks(tmp_path):
    (tmp_path / "status").write_text("")
    env = {"PATH": os.defpath, "DPKG_ADMINDIR": tmp_path}
    done = subprocess.run([sys.executable, PROJECT / "packaging/deb.py", tmp_path], env=env, capture_output=True)
    assert done.returncode == 1
    assert b"apt install build-essential debhelper python3 python3-venv\n" in done.stderr


def test_it_is_whole_compiled_and_names_nothing_of_the_build(host, current, programs):
    for name in programs:
        assert host.run(name, "--version").stdout == f"{name} {current.version}\n"
    units = [f"/usr/lib/systemd/user/{path.name}" for path in (PROJECT / "systemd").iterdir()]
    verified = host.run("systemd-analyze", "--user", "verify", "--recursive-errors=no", *units)
    assert verified.stdout + verified.stderr == ""
    assert host.run("find", "/etc/systemd", "-name", "heartbeat*").stdout == ""

    files = host.run("find", "/usr/lib/heartbeatd", "-type", "f").stdout.split("\n")
    compiled = {re.sub(r"__pycache__/(.*)\.cpython-\d+\.pyc$", r"\1.py", name) for name in files if ".pyc" in name}
    assert compiled == {name for name in files if name.endswith(".py")}
    # Stripping can break a library's compiled part, which some libraries would hide by falling back.
    native = [name.split("site-packages/")[1].split(".")[0].replace("/", ".") for name in files if name.endswith(".so")]
    host.run("/usr/lib/heartbeatd/bin/python", "-c", f"import aiohttp, apprise, discord, slack_sdk, {','.join(native)}")

    traces = ("heartbeatd-deb-", current.folder, f"{PROJECT}/", sys.prefix)
    places = ("/usr/lib/heartbeatd", "/usr/share/doc/heartbeatd", *units)
    found = host.run("grep", "-rlF", *(f"--regexp={each}" for each in traces), *places, check=False)
    assert (found.returncode, found.stdout) == (1, "")
    assert not [name for name in files if name.endswith("direct_url.json")]


def test_install_start_upgrade_and_remove(host, model, newer, check_upgrade):
    host.systemctl("start", "heartbeat@coder")
    assert host.ctl("send", "coder", "--wait", "hello").stdout == "echo: hello\n"

    host.run("tee", "--append", DEFAULTS, input='[claude]\nmodel = "haiku"\n', as_root=True)
    package = newer.deb()
    check_upgrade(host, lambda: host.run("apt-get", "install", "--yes", "--reinstall", package, as_root=True))
    assert "haiku" in model.turns[-1].body["model"]
    assert host.property(UNIT, "Description") == "newer heartbeatd agent coder"

    agent = Agent(host)
    (agent.workspace / "work.txt").write_text("mine")
    replies = agent.texts("reply")
    host.run("dpkg", "--remove", "heartbeatd", as_root=True)
    assert names_in(host.home) == ["systemd"]
    assert "haiku" in host.run("cat", DEFAULTS).stdout
    host.run("dpkg", "--purge", "heartbeatd", as_root=True)
    places = ("/etc/xdg", "/usr/bin", "/usr/lib/systemd", "/usr/share/doc", "/usr/lib/heartbeatd")
    assert host.run("find", *places, "-name", "heartbeat*", check=False).stdout == ""
    assert agent.texts("reply") == replies
    assert (agent.workspace / "work.txt").read_text() == "mine"
    assert (host.config / "agents/coder.toml").exists()

    agent.send("while it was gone")
    host.run("dpkg", "--install", package, as_root=True)
    host.systemctl("start", "heartbeat@coder")
    assert agent.closing("while it was gone")["kind"] == "reply"
    assert agent.texts("reply") == [*replies, "echo: while it was gone"]


def test_removal_stops_the_packages_agents_and_no_others(host):
    host.ctl("init", "coder", "--start")
    other = host.home / ".config/systemd/user/heartbeat@other.service"
    other.write_text(f"[Service]\nExecStart={shutil.which('sleep', path=os.defpath)} 600\n")
    host.systemctl("start", other.name)
    host.run("dpkg", "--remove", "heartbeatd", as_root=True)
    assert [host.property(unit, "ActiveState") for unit in (UNIT, other.name)] == ["inactive", "active"]
