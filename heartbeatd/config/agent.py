"""An agent's settings."""

import os
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from heartbeatd.base.paths import AgentPaths, config_home, default_files, expand, state_home
from heartbeatd.base.routes import Route
from heartbeatd.base.text import DAY
from heartbeatd.config.cycle import Cycle, Job
from heartbeatd.config.files import Section, about, load_layers
from heartbeatd.config.persona import Persona
from heartbeatd.config.sandbox import Sandbox
from heartbeatd.config.threads import Threads
from heartbeatd.config.tools import Tools
from heartbeatd.config.values import Duration, DurationOrOff, Period, Secret, Size, Zone, day_in
from heartbeatd.config.worktree import Worktree

if TYPE_CHECKING:
    from heartbeatd.store.fence import Fence

_MB = 1024 * 1024
_LONGEST_MCP_WAIT = 300  # Well short of the time after which the daemon counts as hung.
_TRUSTED_OUTSIDE = (".git", ".claude", ".mcp.json")  # We never write in these on an agent's word.
PermissionMode = Literal["acceptEdits", "auto", "bypassPermissions", "default", "dontAsk", "manual", "plan"]


class Claude(Section, frozen=True):
    """The `[claude]` settings: how a session is launched."""

    command: Annotated[str, about("The Claude Code program, looked up at each launch.", min_length=1)] = "claude"
    model: Annotated[str, about("The model, as `claude --model` takes it.", min_length=1)] = "sonnet"
    models: Annotated[tuple[str, ...], about("Other models that a message may ask for.")] = ()
    mode: Annotated[Literal["interactive", "print"], about("`print` runs `claude -p`.")] = "interactive"
    warm: Annotated[bool, about("Keep a session parked. With `false` there is no process while idle.")] = True
    permission_mode: Annotated[PermissionMode, about("Claude Code's permission mode.")] = "acceptEdits"
    tools: Annotated[
        tuple[str, ...] | None,
        about("The only built-in tools that a session gets, beside `Read`. Default: all that can work unattended."),
    ] = None
    auto_memory: Annotated[
        bool, about("Let Claude Code keep a memory of its own. `init --persona` writes `false`.")
    ] = True
    allow: Annotated[tuple[str, ...], about("Permission rules to allow, such as `Bash(pytest *)`.")] = ()
    deny: Annotated[tuple[str, ...], about("Permission rules to deny. They hold in every mode.")] = ()
    approvals: Annotated[
        DurationOrOff, about("How long a permission request waits for `approve` or `deny`. `off` denies at once.")
    ] = DurationOrOff(0)
    args: Annotated[tuple[str, ...], about("More arguments for `claude`.")] = ()
    mcp_wait: Annotated[
        DurationOrOff, about("How long a new session waits for your own MCP servers to start, at most `5m`.")
    ] = DurationOrOff(10)
    pass_env: Annotated[tuple[str, ...], about("More variables to pass on from the daemon; `*` is a wildcard.")] = ()
    env: Annotated[dict[str, Secret], about("Variables for the session, read at each launch. They win over ours.")] = {}
    prompt: Annotated[str, about("A standing instruction, added to every message.", max_length=4000)] = ""

    def __post_init__(self) -> None:
        if self.mcp_wait > _LONGEST_MCP_WAIT:
            raise ValueError("mcp_wait is at most 5m")

    def objection_to(self, model: str) -> str:
        """Why a message may not ask for this model, or ""."""
        allowed = (self.model, *self.models)
        if not model or model in allowed:
            return ""
        return f"the model {model!r} is not allowed here. Use {' or '.join(allowed)}, or add it to [claude] models"


class Limits(Section, frozen=True):
    """The `[limits]` settings: time, attempts and budgets."""

    stall: Annotated[
        Period, about("End a run after this long without progress. A tool call has its own timeout on top.")
    ] = Period(300)
    deadline: Annotated[Period, about("End a run after this long, not counting waits for approval.")] = Period(7200)
    attempts: Annotated[int, about("Runs that a message gets before it is given up.", ge=1)] = 3
    retry_delay: Annotated[Duration, about("The first back-off; it doubles, up to 30 times. Also paces probes.")] = (
        Duration(10)
    )
    stop_grace: Annotated[Duration, about("How long a stop waits for the current run before it requeues it.")] = (
        Duration(15)
    )
    runs_per_day: Annotated[int, about("Block until the next day after this many runs. 0 is no limit.", ge=0)] = 0
    tokens_per_day: Annotated[
        int, about("The same for tokens: input, output and cache writes, but not cache reads.", ge=0)
    ] = 0
    gate: Annotated[Period, about("End a gate command after this long.")] = Period(60)
    hook: Annotated[Period, about("End an event hook after this long.")] = Period(30)
    hops: Annotated[int, about("How many times work may be handed from agent to agent.", ge=0)] = 3


class Retention(Section, frozen=True):
    """The `[retention]` settings: how much is kept, and for how long."""

    inbox: Annotated[Size, about("Rotate the inbox at this size, once all of it is queued.")] = Size(4 * _MB)
    outbox: Annotated[Size, about("Rotate the outbox at this size, once its readers have caught up.")] = Size(4 * _MB)
    outbox_cap: Annotated[Size, about("Rotate it at this size even if a reader lags, with a notice.")] = Size(64 * _MB)
    rotated_files: Annotated[int, about("Rotated inboxes and outboxes to keep, of each.", ge=1)] = 3
    rotate_io_dir: Annotated[bool, about("Also rotate the files in an `io_dir`.")] = False
    history: Annotated[Period, about("Keep history, failed messages, threads and attachments this long.")] = Period(
        90 * DAY
    )
    history_size: Annotated[Size, about("Drop the oldest history past this size. The last 7 days always stay.")] = Size(
        256 * _MB
    )
    transcripts: Annotated[Period, about("Keep this agent's Claude Code transcripts this long.")] = Period(14 * DAY)
    transcripts_size: Annotated[Size, about("Drop the oldest transcripts past this size.")] = Size(256 * _MB)


class Settings(Section, frozen=True):
    """All of an agent's settings, with the shared defaults merged in."""

    workspace: Annotated[str, about("The folder to work in; `init NAME` marks it trusted. Default: its own.")] = ""
    io_dir: Annotated[str, about("Where the inbox and outbox live. Default: the state folder.")] = ""
    timezone: Annotated[
        Zone | None, about("The zone of days, schedules, sessions, gates and hooks. Default: the host's.")
    ] = None
    notify: Annotated[Route | None, about("The route for alerts and notices. Default: the outbox only.")] = None
    reply: Annotated[
        Literal["final", "agent"], about("`final` sends the last message; with `agent` it writes the outbox itself.")
    ] = "final"
    log_level: Annotated[Literal["debug", "info", "warning"], about("Only `debug` logs message text.")] = "info"
    claude: Claude = Claude()
    limits: Limits = Limits()
    threads: Threads = Threads()
    tools: Tools = Tools()
    worktree: Worktree = Worktree()
    sandbox: Sandbox = Sandbox()
    heartbeat: Cycle = Cycle()
    jobs: tuple[Job, ...] = ()
    retention: Retention = Retention()
    persona: Persona = Persona()

    def __post_init__(self) -> None:
        names = [job.name for job in self.jobs]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two jobs are named {repeated[0]!r}")
        if self.sandbox.enabled and self.reply == "agent":
            raise ValueError('an agent in a sandbox cannot write its outbox: remove reply = "agent"')

    def workspace_of(self, paths: AgentPaths) -> Path:
        return expand(self.workspace) if self.workspace else paths.default_workspace

    def fence_of(self, paths: AgentPaths) -> "Fence":
        """Where a link of this agent's may lead: to what it can reach by itself."""
        from heartbeatd.store.fence import NO_FENCE, Fence  # Slow to import, and most commands only read settings.

        if not self.sandbox.enabled:
            return NO_FENCE
        own = self.workspace_of(paths), paths.worktrees, paths.private_home
        write, read = (tuple(map(expand, given)) for given in (self.sandbox.write, self.sandbox.read))
        hidden = tuple(path for path in self._not_for_a_sandbox(paths) if path not in (*own, *write, *read))

        def is_fixed(path: Path) -> bool:
            """One that is reached through another could be turned into a link to anywhere."""
            return not Fence(tuple(each for each in (*own, *write) if each != path)).is_on_the_way_to(path)

        readable = (
            *(path for path in read if is_fixed(path) or os.path.realpath(path) == str(path)),
            paths.attachments,
        )
        return Fence((*own, *filter(is_fixed, write)), readable, hidden, _TRUSTED_OUTSIDE)

    def _not_for_a_sandbox(self, paths: AgentPaths) -> Iterator[Path]:
        """Even where they lie in a folder that it is given."""
        yield from (config_home(), state_home(), paths.runtime.parent, paths.cache.parent)
        yield from (paths.default_workspace.parent, paths.worktrees.parent, expand(".claude"), expand(".claude.json"))
        yield from (paths.settings, paths.environment, *default_files())
        io_dir = self.io_dir_of(paths)
        yield from (io_dir, io_dir / "inbox.jsonl", io_dir / "outbox.jsonl")
        sources = (secret.source for secret in self.claude.env.values())
        yield from (expand(where) for how, where in sources if how == "file")

    def io_dir_of(self, paths: AgentPaths) -> Path:
        return expand(self.io_dir) if self.io_dir else paths.state

    @property
    def zone(self) -> tzinfo:
        """A real zone even for the host, since a fixed offset would be wrong after the clocks change."""
        from zoneinfo import ZoneInfo

        try:
            if name := self.timezone or os.environ.get("TZ", "").lstrip(":"):
                return ZoneInfo(name)
            with open("/etc/localtime", "rb") as file:
                return ZoneInfo.from_file(file)
        except (KeyError, ValueError, OSError):
            return datetime.now().astimezone().tzinfo or UTC

    @property
    def zone_name(self) -> str:
        """Such as Europe/Berlin, or "" if the host does not say."""
        linked = os.path.realpath("/etc/localtime").partition("/zoneinfo/")[2]
        return self.timezone or os.environ.get("TZ", "").lstrip(":") or linked

    @property
    def zone_variable(self) -> dict[str, str]:
        """What puts a child process in the agent's zone."""
        return {"TZ": str(self.timezone)} if self.timezone else {}

    def local(self, moment: float) -> datetime:
        if self.timezone:
            return datetime.fromtimestamp(moment, self.zone)
        return datetime.fromtimestamp(moment).astimezone()

    def day(self, moment: float) -> str:
        return day_in(self.timezone or "", moment)


def load_settings(paths: AgentPaths, overrides: Mapping[str, Any] | None = None) -> Settings:
    return load_layers(Settings, [*default_files(), paths.settings], overrides)
