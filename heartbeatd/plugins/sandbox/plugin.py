"""Confines sessions and commands, tells the model its bounds, and reports what the proxy refuses."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from heartbeatd.base.paths import expand
from heartbeatd.claude.launch import LaunchPlan
from heartbeatd.mail.history import RunRecord
from heartbeatd.mail.ledger import Entry
from heartbeatd.supervisor.brief import Section
from heartbeatd.supervisor.events import Blocked
from heartbeatd.supervisor.plugin import Plugin, RunPlugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services
from heartbeatd.system.processes import Finished

if TYPE_CHECKING:  # An agent without a sandbox loads none of the rest.
    from heartbeatd.plugins.sandbox.enclosure import Enclosure
    from heartbeatd.plugins.sandbox.network import Refusal

log = logging.getLogger(__name__)

_MOST_REFUSALS_OF_A_RUN = 20
_MOST_REFUSALS_TOLD = 200  # Until a restart. After those, the journal alone has them.


class SandboxPlugin(Plugin):
    """Does nothing unless `[sandbox] enabled` is set."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._made: Enclosure | None = None
        self._run: _ConfinedRun | None = None
        self._told: set[str] = set()

    def prepare(self, entry: Entry | None, plan: LaunchPlan) -> LaunchPlan:
        if not self.services.settings.sandbox.enabled:
            return plan
        return replace(plan, confine=self._enclosure.around_session)

    def begin(self, run: Run) -> RunPlugin | None:
        self._run = _ConfinedRun(self) if run.launch.walls else None
        return self._run

    async def run_command(
        self,
        argv: Sequence[str | Path],
        env: Mapping[str, str],
        cwd: Path,
        timeout: float,
        stdin: bytes = b"",
        kept: int = 1 << 16,
    ) -> Finished:
        """For a command that may run what the agent has written. It is confined if the agent is."""
        runner = self._enclosure if self.services.settings.sandbox.enabled else self.services.children
        return await runner.run(argv, env, cwd, timeout, stdin, kept)

    async def close(self) -> None:
        if self._made:
            await self._made.close()

    def tell_of(self, refusals: Sequence["Refusal"]) -> None:
        """Each host is told of once."""
        news = [refusal for refusal in refusals if refusal.target not in self._told]
        if not news or len(self._told) >= _MOST_REFUSALS_TOLD:
            return
        self._told.update(refusal.target for refusal in news)
        paths = self.services.paths
        lines = [f"The sandbox of {paths.name} refused {refusal.target}: {refusal.why}." for refusal in news]
        if wanted := [refusal.line for refusal in news if refusal.line]:
            hosts = json.dumps(list(dict.fromkeys((*self.services.settings.sandbox.hosts, *wanted))))
            lines.append(f"To allow that, put this under [sandbox] in {paths.settings}, and reload the agent:")
            lines.append(f"hosts = {hosts}")
        self.services.notify("\n".join(lines))

    @property
    def _enclosure(self) -> "Enclosure":
        from heartbeatd.plugins.sandbox.enclosure import Enclosure

        if not self._made:
            services = self.services
            self._made = made = Enclosure(
                services.paths, services.current_settings, services.children, self._on_refusal
            )
            services.events.subscribe(Blocked, lambda _: made.doubt())
        return self._made

    def _on_refusal(self, refusal: "Refusal") -> None:
        if self._run and not self._run.has_finished:
            self._run.note(refusal)
        else:
            log.warning("The sandbox refused %s: %s", refusal.target, refusal.why)
            self.tell_of([refusal])


class _ConfinedRun(RunPlugin):
    """What a run is refused makes one notice, at its end."""

    def __init__(self, plugin: SandboxPlugin) -> None:
        self.has_finished = False
        self._plugin = plugin
        self._refusals: dict[str, Refusal] = {}

    async def sections(self) -> list[Section]:
        sandbox = self._plugin.services.settings.sandbox
        writable = ", ".join(["your working folder", "your own home", *(str(expand(path)) for path in sandbox.write)])
        readable = ", ".join(["the system's programs", *(str(expand(path)) for path in sandbox.read)])
        network = f"HTTP and HTTPS reach only {', '.join(sandbox.hosts)}" if sandbox.hosts else "There is no network"
        body = (
            f"You can change {writable}, and /tmp, which is emptied after each turn. You can also read {readable}. "
            f"Git's config and hooks, .claude and CLAUDE.md are read-only. {network}. "
            "If you need more, do not look for a way round: say what the operator should add under [sandbox]."
        )
        return [Section("Your sandbox", body, holds=True)]

    def note(self, refusal: "Refusal") -> None:
        if refusal.target not in self._refusals and len(self._refusals) < _MOST_REFUSALS_OF_A_RUN:
            log.warning("The sandbox refused %s: %s", refusal.target, refusal.why)
            self._refusals[refusal.target] = refusal

    async def finish(self, record: RunRecord) -> RunRecord:
        self.has_finished = True
        self._plugin.tell_of(list(self._refusals.values()))
        refused = tuple(f"{refusal.target}: {refusal.why}" for refusal in self._refusals.values())
        return msgspec.structs.replace(record, refused_hosts=refused)
