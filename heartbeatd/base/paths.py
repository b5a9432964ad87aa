"""Where everything lives."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from heartbeatd.base import xdg
from heartbeatd.base.errors import UsageError

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


def config_home() -> Path:
    return xdg.user_folder("config", "heartbeat")


def state_home() -> Path:
    return xdg.user_folder("state", "heartbeat")


def gateway_settings() -> Path:
    return config_home() / "gateway.toml"


def default_files() -> list[Path]:
    """The settings that all agents share, weakest first."""
    site = xdg.site_config_folders("heartbeat")
    return [folder / "defaults.toml" for folder in (*reversed(site), config_home())]


def is_name(text: str) -> bool:
    """Whether an agent or a pool could have it."""
    return _NAME.fullmatch(text) is not None


def agent_names() -> list[str]:
    found = (path.stem for path in (config_home() / "agents").glob("*.toml"))
    return sorted(filter(is_name, found))


def shipped(name: str) -> Path:
    """A file from `systemd/` or `etc/`: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "data" / name
    return installed if installed.exists() else package.parent / name


def program(name: str) -> Path:
    """One of our own programs, from the same installation as this code."""
    import sys
    import sysconfig

    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user"), os.path.dirname(sys.argv[0])]
    candidates = [Path(folder, name).absolute() for folder in folders]
    return next((path for path in candidates if path.exists()), candidates[0])


def expand(path: str) -> Path:
    """A path from a settings file. A relative one starts at the home folder, wherever the program was started."""
    return Path.home() / os.path.expanduser(os.path.expandvars(path))


class AgentPaths:
    """The files and folders of one agent."""

    def __init__(self, name: str) -> None:
        if not _NAME.fullmatch(name):
            bare = name.removeprefix("heartbeat@").removesuffix(".service").removesuffix(".toml")
            hint = f". Did you mean {bare}?" if is_name(bare) else ""
            raise UsageError(
                f"cannot use {name!r} as an agent's name: a name is 1 to 64 letters, digits, '_' or '-', "
                f"and starts with a letter or digit{hint}"
            )
        self.name = name
        self.unit = f"heartbeat@{name}.service"
        self.settings = config_home() / "agents" / f"{name}.toml"
        self.removed_settings = self.settings.with_suffix(".toml.removed")
        self.environment = self.settings.with_suffix(".env")
        self.default_workspace = xdg.user_folder("data", "heartbeat") / name
        self.worktrees = xdg.user_folder("data", "heartbeat-worktrees") / name
        self.evaluations = xdg.user_folder("state", "heartbeat-evaluations") / name
        self.cache = xdg.user_folder("cache", "heartbeat") / name
        self.state = state_home() / name
        self.lock = self.state / "agent.lock"
        self.status = self.state / "status.json"
        self.progress = self.state / "progress.jsonl"
        self.ledger = self.state / "ledger.json"
        self.spool = self.state / "spool"
        self.taken = self.state / "inbox.taken"
        self.history = self.state / "history"
        self.failed = self.state / "failed"
        self.threads = self.state / "threads"
        self.requests = self.state / "requests"  # The whole input of each long request that waits for approval.
        self.verdicts = self.state / "verdicts.json"
        self.terminal = self.state / "terminal"
        self.control = self.state / "control"
        self.readers = self.state / "readers"
        self.attachments = self.state / "attachments"
        self.outgoing = self.state / "outgoing"
        self.timetable = self.state / "timetable.json"
        self.jobs = self.state / "jobs.json"
        self.tasks = self.state / "tasks.json"
        self.delegations = self.state / "delegations.json"
        self.report = self.state / "report.md"
        self.private_home = self.state / "home"
        self.guard = self.state / "guard"  # How its folders were, until what it left there has been inspected.
        self.damaged = self.state / "damaged"

    @property
    def key(self) -> str:
        """Twelve hex digits that tell this agent's processes and transcripts from all others."""
        import zlib

        return f"{zlib.crc32(os.fsencode(self.state.resolve())):08x}{zlib.crc32(self.name.encode()) >> 16:04x}"

    @property
    def settings_edited(self) -> float:
        """When the user's own settings files last changed."""
        files = self.settings, config_home() / "defaults.toml"
        return max((os.path.getmtime(path) for path in files if os.path.exists(path)), default=0)

    @property
    def runtime(self) -> Path:
        # Not platformdirs: without the variable it may choose a temporary folder that others can write to.
        base = os.environ.get("XDG_RUNTIME_DIR", "")
        usable = os.path.isabs(base) and os.access(base, os.W_OK)
        usual = Path(base, "heartbeat", self.name) if usable else self.state / "run"
        if _can_be_mentioned(str(usual)) or not (private := _private_folder()):
            return usual
        return private / self.key


def _can_be_mentioned(path: str) -> bool:
    """A session's brief is in the runtime folder, and Claude Code must find it by an @-mention and by a rule."""
    import unicodedata

    return re.fullmatch(r"[\w ./@+=,:~%&'-]+", path) is not None and unicodedata.is_normalized("NFC", path)


def _private_folder() -> Path | None:
    """One in /tmp that is ours alone, or None if another user has taken the name."""
    folder = Path(f"/tmp/heartbeat-{os.getuid()}")
    with suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        if (status := folder.lstat()).st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700:
            return folder
    return None
