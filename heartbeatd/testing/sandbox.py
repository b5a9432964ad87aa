"""A throwaway HOME, with real heartbeatd programs in it. Nothing is inherited: no key, login, endpoint or setting."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self, TypeVar

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import program
from heartbeatd.store import follow, records
from heartbeatd.testing.model import ScriptedModel

T = TypeVar("T")


def find_claude() -> Path:
    """The binary that HEARTBEAT_TEST_CLAUDE names, else the one in the claude-agent-sdk package, else that on PATH."""
    if chosen := os.environ.get("HEARTBEAT_TEST_CLAUDE"):
        if not (found := shutil.which(chosen)):
            raise HeartbeatError(f"cannot run {chosen}, which HEARTBEAT_TEST_CLAUDE names. Correct or unset that")
        return Path(found).absolute()
    spec = find_spec("claude_agent_sdk")
    if spec and spec.origin and (bundled := Path(spec.origin).with_name("_bundled") / "claude").exists():
        return bundled
    if found := shutil.which("claude"):
        return Path(found)
    raise HeartbeatError(
        "cannot find Claude Code: `claude` is not on PATH. Install it, or the claude-agent-sdk package"
    )


def prepare_home(home: Path, model_url: str, trusted: Iterable[Path] = ()) -> dict[str, str]:
    """Make a HOME in which Claude Code shows no dialog, and return the whole environment to run it with."""
    home.mkdir(parents=True, exist_ok=True)
    projects = {str(path.resolve()): {"hasTrustDialogAccepted": True} for path in trusted}
    (home / ".claude.json").write_text(json.dumps({"hasCompletedOnboarding": True, "projects": projects}))
    basics = {"HOME": str(home), "PATH": "/usr/local/bin:/usr/bin:/bin", "TERM": "xterm-256color", "LANG": "C.UTF-8"}
    endpoint = {"ANTHROPIC_BASE_URL": model_url, "ANTHROPIC_AUTH_TOKEN": "made-up-token"}
    offline = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL"
    return basics | endpoint | dict.fromkeys(offline, "1") | {"CLAUDE_CODE_TMPDIR": f"{home}/.tmp"}


class Sandbox:
    """Every agent in it talks to `model`. Leaving the `with` block stops the processes that it started."""

    def __init__(self, root: Path, model: ScriptedModel, claude: Path | None = None) -> None:
        self.root = root
        self.model = model
        self.home = root / "home"
        self.config = self.home / ".config/heartbeat"
        self.env = prepare_home(self.home, model.url) | {"XDG_CONFIG_DIRS": str(root / "site")}
        self.env["XDG_RUNTIME_DIR"] = str(root / "run")
        (root / "run").mkdir(mode=0o700, exist_ok=True)
        self._processes: list[subprocess.Popen[bytes]] = []
        endpoint = {name: self.env.pop(name) for name in list(self.env) if name.startswith(("ANTHROPIC", "CLAUDE"))}
        write_toml(
            self.config / "defaults.toml", {"claude": {"command": str(claude or find_claude()), "env": endpoint}}
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            self.stop(process, at_once=True)

    def state(self, name: str) -> Path:
        return self.home / ".local/state/heartbeat" / name

    def workspace(self, name: str) -> Path:
        return self.home / ".local/share/heartbeat" / name

    def configure(self, name: str, **settings: Any) -> None:
        """Replace the agent's settings. Sections are given as dicts."""
        write_toml(self.config / f"agents/{name}.toml", settings)

    def spawn(
        self, name: str, argv: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        """Start a process whose output is added to `log(name)`."""
        with (self.root / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(
                argv, env=self.env | dict(env or {}), cwd=self.home, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._processes.append(process)
        return process

    def start(self, name: str, *options: str, env: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
        """Start an agent's daemon, and wait until it reads its inbox."""
        before = self.log(name).count(" is ready")
        process = self.spawn(name, [program("heartbeatd"), name, *options], env)
        self.wait_for(lambda: process.poll() is not None or self.log(name).count(" is ready") > before)
        if process.poll() is not None:
            raise HeartbeatError(f"cannot start {name}: {self.log(name)}")
        return process

    def stop(self, process: subprocess.Popen[bytes], at_once: bool = False) -> int:
        for _ in range(60):
            process.terminate()  # A second one tells the daemon not to wait for its run.
            try:
                return process.wait(0.5 if at_once else 60)
            except subprocess.TimeoutExpired:
                continue
        process.kill()
        return process.wait()

    def ctl(self, *arguments: str | Path, check: bool = True, **options: Any) -> subprocess.CompletedProcess[str]:
        options = {"env": self.env, "cwd": self.home, "input": "", "timeout": 90, **options}
        done: subprocess.CompletedProcess[str] = subprocess.run(
            [program("heartbeatctl"), *arguments], capture_output=True, text=True, check=False, **options
        )
        if check and done.returncode:
            raise HeartbeatError(f"heartbeatctl exited with {done.returncode}: {done.stderr}")
        return done

    def append(self, name: str, data: str | bytes) -> None:
        with (self.state(name) / "inbox.jsonl").open("ab") as inbox:
            inbox.write(data.encode() if isinstance(data, str) else data)

    def outbox(self, name: str) -> list[dict[str, Any]]:
        """Every line that is kept, rotated ones included."""
        lines = follow.lines_after(self.state(name) / "outbox.jsonl", follow.Position())
        return [found for line, _ in lines if (found := records.decode_line(line, dict[str, Any]))]

    def log(self, name: str) -> str:
        path = self.root / f"{name}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def wait_for(self, condition: Callable[[], T | None], timeout: float = 45) -> T:
        give_up = time.monotonic() + timeout
        while not (result := condition()):
            if time.monotonic() > give_up:
                logs = "".join(f"\n{path.name}:\n{self.log(path.stem)[-4000:]}" for path in self.root.glob("*.log"))
                raise TimeoutError(f"gave up waiting after {timeout} s{logs}")
            time.sleep(0.02)
        return result


def write_toml(path: Path, table: Mapping[str, Any]) -> None:
    def spell(value: Any) -> str:
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{json.dumps(key)} = {spell(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list | tuple):
            return "[" + ", ".join(map(spell, value)) + "]"
        return json.dumps(value, ensure_ascii=False, default=str)

    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    path.write_text("".join(f"{key} = {spell(value)}\n" for key, value in table.items()))
