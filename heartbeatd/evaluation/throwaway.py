"""One run of a case: a real daemon, with folders of its own, that answers one message and stops.

Invariant: the live agent's files are only read. The one exception is the home of a sandbox that holds a login, which
has to be used where it is.
"""

import asyncio
import json
import logging
import os
import shutil
import signal
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import quoted
from heartbeatd.claude.launch import LaunchPlan
from heartbeatd.config.agent import Settings
from heartbeatd.daemon.loops import Daemon, MakePlugins
from heartbeatd.daemon.settings import LiveSettings
from heartbeatd.evaluation.journal import Result
from heartbeatd.evaluation.restraint import moved
from heartbeatd.evaluation.scratch import key_of
from heartbeatd.evaluation.sides import Side
from heartbeatd.evaluation.unhooking import leave_out_the_users
from heartbeatd.mail.events import Closed
from heartbeatd.mail.history import Record
from heartbeatd.mail.ledger import Block, Entry
from heartbeatd.plugins.handover.plugin import HandoverPlugin
from heartbeatd.plugins.memory.recall import Memory
from heartbeatd.plugins.memory.state import RecallState, persona_file
from heartbeatd.plugins.persona.plugin import PersonaPlugin
from heartbeatd.plugins.sandbox.home import PrivateHome
from heartbeatd.plugins.sandbox.plugin import SandboxPlugin
from heartbeatd.store import durable, records
from heartbeatd.store.locks import Lock
from heartbeatd.supervisor.brief import Section
from heartbeatd.supervisor.plugin import Plugin, RunPlugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services
from heartbeatd.system.parent import signal_at_parents_death

_LOOK_FOR_A_BLOCK_EVERY = 0.1


class ThrowawayPaths(AgentPaths):
    """The agent's own name and settings, with its state and cache in `slot`."""

    def __init__(self, live: AgentPaths, slot: Path) -> None:
        super().__init__(live.name)
        self.slot = slot
        for name, path in vars(live).items():
            if isinstance(path, Path) and path.is_relative_to(live.state):
                setattr(self, name, slot / "state/heartbeat" / live.name / path.relative_to(live.state))
        self.cache = slot / "cache/heartbeat" / live.name
        if PrivateHome(live.private_home).has_login:
            self.private_home = live.private_home

    @property
    def key(self) -> str:
        return key_of(self.slot)

    @property
    def runtime(self) -> Path:
        return self.slot / "run" / self.name


def detach() -> None:
    """The first step of a forked process that is to be a throwaway daemon. It stops when its parent dies."""
    os.setsid()  # Ctrl-C is for the parent, which says when to stop.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal_at_parents_death(signal.SIGTERM)
    os.environ.pop("NOTIFY_SOCKET", None)
    logging.disable()  # The result says what went wrong.


async def serve(paths: ThrowawayPaths, settings: Settings, plugins: MakePlugins) -> None:
    """Be its daemon, until SIGTERM."""
    with closing(Lock(paths.lock)) as lock, closing(Lock(paths.state)) as io_lock:
        await Daemon(paths, _FixedSettings(paths, settings, {}), (lock, io_lock), plugins).serve()


def prepare(side: Side, live: AgentPaths, template: Path) -> str:
    """Make the state and cache that a side's runs start from, so that they recall what a long-running agent would.

    Returns what the user should know of its recall, or "".
    """
    template.mkdir()
    if not side.settings.persona.enabled:
        return ""
    paths = ThrowawayPaths(live, template)
    with suppress(HeartbeatError):
        if uses := records.load(persona_file(live), RecallState):
            records.save(persona_file(paths), uses)
    with suppress(OSError):  # A cache that is missing or torn is built again.
        shutil.copytree(live.cache, paths.cache)
    # A search catches up with every file, where a brief takes in only so many.
    return Memory(paths, structs.replace(side.settings, workspace=str(side.workspace))).search("any").warning


def answer(prompt: str, side: Side, live: AgentPaths, template: Path, slot: Path) -> Result:
    """It needs a process of its own. Raises HeartbeatError if the agent is blocked."""
    paths = ThrowawayPaths(live, shutil.copytree(template, slot))
    workspace = shutil.copytree(side.workspace, slot / "workspace", symlinks=True)
    settings, variables = leave_out_the_users(moved(side.settings, live, slot), paths)
    # For `heartbeatctl`, if the session may run it.
    durable.replace(slot / f"config/heartbeat/agents/{live.name}.toml", f"workspace = {_toml(workspace)}\n".encode())
    durable.append(paths.state / "inbox.jsonl", records.encode_lines([{"content": prompt}]))
    watcher = asyncio.run(_serve(paths, settings, side, variables))
    if record := watcher.record:
        usage = structs.replace(record.usage, runs=len(record.runs))
        if record.outcome == "reply":
            return Result(record.reply, usage=usage)
        why = (record.runs[-1].detail or record.runs[-1].result) if record.runs else record.reply
        return Result(failure=why or record.outcome, usage=usage)
    if block := watcher.block:
        raise HeartbeatError(f"{live.name} is blocked. {block.reason}. {block.remedy}")
    raise KeyboardInterrupt


def _toml(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)


async def _serve(paths: ThrowawayPaths, settings: Settings, side: Side, variables: dict[str, str]) -> "_OneMessage":
    watchers: list[_OneMessage] = []

    def plugins(services: Services) -> Sequence[Plugin]:
        """Only those that shape an answer. None of these sends, schedules or calls a hook."""
        handover = HandoverPlugin(services)
        watchers.append(_OneMessage(services, side, paths.slot, variables))
        return [PersonaPlugin(services, handover, waits_for_model=True), handover, SandboxPlugin(services), *watchers]

    await serve(paths, settings, plugins)
    return watchers[0]


class _FixedSettings(LiveSettings):
    """A reload would bring the live agent's."""

    def reload(self) -> None:
        pass


class _OneMessage(Plugin):
    """Stops the daemon once its message has ended, or it is blocked."""

    def __init__(self, services: Services, side: Side, slot: Path, variables: dict[str, str]) -> None:
        super().__init__(services)
        self.record: Record | None = None
        self.block: Block | None = None
        self._side, self._slot, self._variables = side, slot, variables
        services.events.subscribe(Closed, self._on_closed)

    def prepare(self, entry: Entry | None, plan: LaunchPlan) -> LaunchPlan:
        """Under the agent's name, `heartbeatctl` must find this one."""
        kinds = ["state", "cache"] + ["config"] * ("Bash" not in self._side.settings.claude.deny)
        folders = {f"XDG_{kind.upper()}_HOME": str(self._slot / kind) for kind in kinds}
        return replace(plan, variables={**plan.variables, **self._variables, **folders})

    def begin(self, run: Run) -> RunPlugin | None:
        return _AddedFile(*self._side.added) if self._side.added else None

    async def run(self) -> None:
        while not self.services.blocked:
            await asyncio.sleep(_LOOK_FOR_A_BLOCK_EVERY)
        self.block = self.services.blocked
        os.kill(os.getpid(), signal.SIGTERM)

    def _on_closed(self, event: Closed) -> None:
        self.record = event.record
        os.kill(os.getpid(), signal.SIGTERM)


class _AddedFile(RunPlugin):
    """Puts the file of `--with` in the brief."""

    def __init__(self, name: str, text: str) -> None:
        self._section = Section(name, quoted("file", text))

    async def sections(self) -> list[Section]:
        return [self._section]
