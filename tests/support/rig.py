"""A disposable, real `systemd --user` with its journal, for an unprivileged user who has installed the wheel.

It shares the network and the temporary folder with the tests, so they serve the model and read the files directly.
"""

import errno
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from heartbeatd.testing import Sandbox, find_claude

PROJECT = Path(__file__).parents[2]
SYSTEM_PYTHON = "/usr/bin/python3"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
UID = 4242


def why_unavailable():
    if os.getuid():
        return "it needs root, to make namespaces"
    if not os.path.exists("/lib/systemd/systemd") or not os.path.exists(SYSTEM_PYTHON):
        return "it needs the systemd and python3-venv packages"
    return "" if _own_cgroup() else "it needs cgroup v2"


@contextmanager
def open_folder():
    """A temporary folder that any user can enter, unlike pytest's."""
    with tempfile.TemporaryDirectory(prefix="heartbeatd-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def build_wheel(folder):
    build = [sys.executable, "-m", "build", "--no-isolation", "--wheel"]
    subprocess.run([*build, "-o", folder, PROJECT], check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def install_wheel(folder):
    """Install the wheel and Claude Code where any user can run them. Returns the folder with the programs."""
    programs = folder / "venv/bin"
    subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", programs.parent], check=True)
    python, tools = ["--python", programs / "python"], Path(sys.executable).parent
    wanted = ["-q", "-c", PROJECT / "constraints.txt", f"{build_wheel(folder)}[gateway]"]
    quickly = [tools / "uv", "pip", "install", *python, "--link-mode=copy", "--compile-bytecode", *wanted]
    if not quickly[0].exists() or subprocess.run(quickly).returncode:  # As in the Makefile.
        subprocess.run([tools / "pip", *python, "install", *wanted], check=True)
    shutil.copy(find_claude(), programs / "claude")
    return programs


class Rig(Sandbox):
    """`programs` is the folder with heartbeatctl and claude. It is on the user's PATH, but not on the manager's.

    Changes to the folders in `overlaid` stay inside.
    """

    def __init__(self, root, model, programs, uid=UID, overlaid=()):
        super().__init__(root, model, claude=Path("claude"))
        self.uid = uid
        self._overlaid = overlaid
        self.env |= {"PATH": f"{programs}:{self.env['PATH']}", "XDG_RUNTIME_DIR": f"/run/user/{uid}"}
        del self.env["XDG_CONFIG_DIRS"]

    def __enter__(self):
        self._hand_over_home()
        self._cgroup = Path(tempfile.mkdtemp(prefix="heartbeatd-", dir=_own_cgroup()))
        self._cgroup.chmod(0o755)
        join = ["sh", "-c", 'echo 0 >"$0/cgroup.procs" && exec "$@"', self._cgroup]
        unshare = ["unshare", "--mount", "--pid", "--cgroup", "--ipc", "--uts", "--kill-child", "--mount-proc"]
        script = ["bash", Path(__file__).with_suffix(".sh"), str(self.uid), self.home, *self._overlaid]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._rig = subprocess.Popen([*join, *unshare, *script], env={"PATH": SYSTEM_PATH}, **pipes)
        if self._rig.stdout.readline() != b"ready\n":
            self.__exit__()
            raise RuntimeError("the user manager did not start")
        self._first = psutil.Process(self._rig.pid).children()[0]
        return self

    def __exit__(self, *_):
        self._rig.communicate()
        while "populated 1" in (self._cgroup / "cgroup.events").read_text():
            time.sleep(0.01)
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(folder)

    def start_manager(self, user):
        """For another user, who was added inside."""
        self._rig.stdin.write(f"{user}\n".encode())
        self._rig.stdin.flush()
        assert self._rig.stdout.readline() == b"ready\n", f"the manager of {user} did not start"

    def inside(self, *argv, as_root=False):
        """The command line that runs this inside."""
        enter = ["nsenter", f"--target={self._first.pid}", "--mount", "--pid", "--cgroup", "--ipc", "--uts"]
        become = [] if as_root else ["setpriv", f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups"]
        env = {"PATH": SYSTEM_PATH} if as_root else self.env
        return [*enter, *become, "env", "-i", "-C", self.home, *(f"{k}={v}" for k, v in env.items()), *argv]

    def run(self, *argv, check=True, as_root=False, **options):
        options = {"env": {"PATH": SYSTEM_PATH}, "input": "", "timeout": 120, **options}
        done = subprocess.run(self.inside(*argv, as_root=as_root), capture_output=True, text=True, **options)
        assert not (check and done.returncode), f"{argv} exited with {done.returncode}: {done.stdout}{done.stderr}"
        return done

    def ctl(self, *arguments, **options):
        self._hand_over_home()
        return self.run("heartbeatctl", *arguments, **options)

    def systemctl(self, *arguments, **options):
        self._hand_over_home()
        return self.run("systemctl", "--user", *arguments, **options)

    def property(self, unit, name):
        return self.systemctl("show", unit, "--value", f"--property={name}").stdout.strip()

    def journal(self, unit):
        listing = self.run("journalctl", "--user", "--unit", unit, "--output=json", "--all", check=False).stdout
        return [json.loads(line) for line in listing.split("\n") if line.startswith("{")]

    def processes(self, unit):
        """The unit's processes, as the tests see them. The first is the main one."""
        found = []
        for folder, _, _ in os.walk(self._cgroup):  # Unlike glob, it passes over folders that vanish.
            for pid in _members(Path(folder, unit)):
                with suppress(psutil.Error):
                    found.append((process := psutil.Process(pid), process.create_time()))
        return [process for process, _ in sorted(found, key=lambda each: each[1])]

    def _hand_over_home(self):
        """Tests write settings as root."""
        subprocess.run(["chown", "-R", "--from=0", f"{self.uid}:{self.uid}", self.home], capture_output=True)


def _members(cgroup):
    try:
        return [int(pid) for pid in (cgroup / "cgroup.procs").read_text().split()]
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENODEV):  # The latter if systemd removes it in the middle of the read.
            return []
        raise


def _own_cgroup():
    mounts = [mount.mountpoint for mount in psutil.disk_partitions(all=True) if mount.fstype == "cgroup2"]
    own = [line[3:] for line in Path("/proc/self/cgroup").read_text().splitlines() if line.startswith("0::")]
    return Path(mounts[0] + own[0]) if mounts and own else None
