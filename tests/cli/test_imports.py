"""Nearly all the time of `status` and `send`, and much of the daemon's memory, goes on imports."""

import re
import sys
from contextlib import closing

import msgspec

from heartbeatd.base.libraries import putting_off
from heartbeatd.mail.status import Status, StatusFile
from support.agent import Agent

NEVER = {"asyncio", "dataclasses", "hashlib", "inspect", "platformdirs", "psutil", "random", "rich", "shutil"}
NEVER |= {"subprocess", "tempfile", "heartbeatd.mail.queue", "heartbeatd.mail.progress"}
if sys.version_info >= (3, 14):
    NEVER -= {"dataclasses", "inspect"}  # argparse takes them for its colours.
ONLY_IF_STOPPED = {"logging", "tomllib", "heartbeatd.config.agent", "heartbeatd.mail.ledger", "heartbeatd.plugins"}
PUT_OFF = {"ipaddress", "json.decoder", "locale", "msgspec.inspect"}
if msgspec.__version__.startswith("0.19."):
    PUT_OFF -= {"json.decoder"}  # It keeps its own version as JSON.
COMMANDS = ("status", "status --json", "status coder", "status coder --json", "send coder hello")


def _imported(sandbox, command):
    done = sandbox.ctl(*command.split(), env=sandbox.env | {"PYTHONPROFILEIMPORTTIME": "1"})
    modules = set(re.findall(r"\| +([\w.]+)\n", done.stderr))
    assert "heartbeatd.client.agent" in modules
    return modules


def test_status_and_send_import_nothing_slow(sandbox):
    agent = Agent(sandbox).configure()
    for command in ("status", "send coder hello"):
        assert not _imported(sandbox, command) & NEVER, command
    with closing(StatusFile(agent.state / "status.json")) as as_a_daemon:
        as_a_daemon.publish(Status(agent="coder", state="idle", io_dir=str(agent.state)))
        for command in COMMANDS:
            assert not _imported(sandbox, command) & (NEVER | ONLY_IF_STOPPED), command
        assert not _imported(sandbox, "status") & PUT_OFF


def test_a_module_that_is_put_off_loads_when_it_is_used(tmp_path, monkeypatch):
    (tmp_path / "slow_to_load.py").write_text("answer = 42")
    monkeypatch.syspath_prepend(tmp_path)
    with putting_off("slow_to_load", "re"):
        import slow_to_load
    assert "slow_to_load" not in sys.modules and sys.modules["re"] is re
    assert slow_to_load.answer == sys.modules.pop("slow_to_load").answer == 42


def test_the_daemon_loads_no_large_library_that_it_does_not_use(sandbox):
    agent = Agent(sandbox, warm=False).start(env={"PYTHONPROFILEIMPORTTIME": "1"})
    modules = set(re.findall(r"\| +([\w.]+)\n", agent.log))
    assert "asyncio" in modules and not modules & {"_bz2", "_hashlib", "_lzma", "_sqlite3", "_ssl", "rich"}
