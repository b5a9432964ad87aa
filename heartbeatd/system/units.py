"""The user units, and the user's service manager."""

import os
import pwd
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from heartbeatd.base import xdg
from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import program, shipped
from heartbeatd.base.text import decode
from heartbeatd.store import durable
from heartbeatd.store.files import read_regular

TARGET = "heartbeat.target"
AGENT_UNIT = "heartbeat@.service"
_SIGNATURE = "# Written by `heartbeatctl install`, which overwrites it. For changes use `systemctl --user edit`.\n"
# Without these the daemon would look for files and programs elsewhere than the user's shell does.
_RECORDED = (
    "PATH",
    "XDG_CONFIG_HOME",
    "XDG_CONFIG_DIRS",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "XDG_CACHE_HOME",
    "CLAUDE_CONFIG_DIR",
)
_SYSTEM_FOLDERS = ("/etc/systemd/user", "/usr/local/lib/systemd/user", "/usr/lib/systemd/user")


def folder() -> Path:
    return xdg.user_folder("config") / "systemd/user"


def names() -> list[str]:
    return sorted(path.name for path in shipped("systemd").iterdir() if path.is_file())


def find(name: str) -> Path | None:
    return next((path for place in (folder(), *_SYSTEM_FOLDERS) if (path := Path(place, name)).exists()), None)


def render(name: str) -> str:
    """A shipped unit, with this installation's paths and the user's environment."""
    text = shipped(f"systemd/{name}").read_text()
    text = re.sub(r"=/usr/bin/(heartbeat\S*)", lambda found: f"={_quote(str(program(found[1])))}", text)
    text = text.replace("%E/heartbeat/", f"{str(xdg.user_folder('config')).replace('%', '%%')}/heartbeat/")
    variables = [f"{key}={os.environ[key]}" for key in _RECORDED if os.environ.get(key)]
    recorded = "".join(f"Environment={_quote(variable)}\n" for variable in variables)
    return _SIGNATURE + text.replace("[Service]\n", f"[Service]\n{recorded}")


def install(only: Iterable[str] | None = None) -> list[str]:
    """Says what it did. A unit that someone else wrote is kept beside ours."""
    done = []
    for path in (folder() / name for name in (names() if only is None else only)):
        if path.is_file() and not _is_ours(path):
            durable.rename(path, kept := path.with_name(f"{path.name}.{time.strftime('%Y%m%d%H%M%S')}.bak"))
            done.append(f"Kept your own {path.name} as {kept}")
        durable.replace(path, os.fsencode(render(path.name)), mode=0o644)
        done.append(f"Wrote {path}")
    return done


def missing() -> list[str]:
    return [name for name in names() if not (folder() / name).exists()]


def activate() -> None:
    """Have the manager take up the units. Agents that someone has stopped stay stopped."""
    systemctl("daemon-reload")
    systemctl("enable", TARGET)
    systemctl("start", "--job-mode=ignore-dependencies", TARGET)


def uninstall() -> list[Path]:
    """Remove our units and the links that enable them. Drop-ins are the user's, and stay."""
    ours = [path for name in names() if _is_ours(path := folder() / name)]
    links = [link for link in folder().glob("*.wants/heartbeat*") if link.resolve() in map(Path.resolve, ours)]
    for path in (*links, *ours):
        durable.remove(path)
    return ours


def outdated() -> list[str]:
    """The units that `install` would now write differently, apart from the recorded variables."""

    def body(text: str) -> str:
        return re.sub(r"(?m)^Environment=.*\n", "", text)

    if not _is_ours(folder() / AGENT_UNIT):
        return []
    ours = (name for name in names() if _is_ours(folder() / name))
    return missing() + [name for name in ours if body((folder() / name).read_text()) != body(render(name))]


def recorded_path() -> str | None:
    unit = find(AGENT_UNIT)
    found = re.search(r'(?m)^Environment="?PATH=(.*?)"?$', unit.read_text()) if unit else None
    return re.sub(r'\\([\\"])', r"\1", found[1]).replace("%%", "%") if found else None


@contextmanager
def as_the_unit_sees_it(env_file: Path, forgiving: bool = False) -> Iterator[None]:
    """Add a unit's variables to ours. `forgiving` also takes a file in an encoding that systemd does not."""
    from heartbeatd.config.env_file import EnvFile

    saved = dict(os.environ)
    if path := recorded_path():
        os.environ["PATH"] = path
    if forgiving:
        with suppress(OSError):
            os.environ.update(EnvFile(env_file, decode(read_regular(env_file)).encode()).variables)
    os.environ.update(EnvFile.read(env_file).variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved)


def systemctl(*arguments: str) -> str:
    return _call("systemctl", "--user", *arguments)


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def lingers() -> bool:
    """Reads logind's own record, which is much quicker than asking it."""
    return os.path.exists(f"/var/lib/systemd/linger/{user_name()}")


def enable_lingering() -> None:
    _call("loginctl", "enable-linger")


def lingering_warning() -> str:
    return f"Lingering is off, so agents stop when you log out. Turn it on:\n  loginctl enable-linger {user_name()}"


def _is_ours(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(_SIGNATURE.encode())


def _call(*argv: str) -> str:
    import subprocess  # `status` needs the rest of this module, and must start quickly.

    try:
        done = subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=300, check=False)
    except FileNotFoundError:
        why = "it is not installed. Without systemd, run `heartbeatd NAME`"
        raise HeartbeatError(f"cannot run {argv[0]}: {why}") from None
    except subprocess.TimeoutExpired:
        raise HeartbeatError(f"cannot run `{' '.join(argv)}`: it did not finish") from None
    if done.returncode:
        cause = " ".join((done.stderr or done.stdout).split()).rstrip(".")
        if "bus" in cause:
            cause += ". Log in as this user, not through su or sudo, so that it has a service manager"
        raise HeartbeatError(f"cannot run `{' '.join(argv)}`: {cause}")
    return done.stdout.strip()


def _quote(word: str) -> str:
    escaped = word.replace("%", "%%").replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return escaped if re.fullmatch(r"[\w/.:=+@%-]+", escaped) else f'"{escaped}"'
