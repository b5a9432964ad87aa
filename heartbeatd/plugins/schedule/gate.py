"""Running a gate, and telling "nothing to do" from a command that never ran.

A shell reports only the status of its last command, so `systemctll | grep .` exits 1 like an honest "no". What gives
it away is the complaint on stderr or, where the gate hides that, a look for the program itself.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.text import clip, decode, one_line
from heartbeatd.claude.environment import command_environment
from heartbeatd.plugins.schedule import shell
from heartbeatd.supervisor.services import Services
from heartbeatd.system.processes import Finished

_OUTPUT = 16_000
_ERRORS = 2000

# Takes the command, its environment, its folder and its time limit.
RunGate = Callable[[Sequence[str], Mapping[str, str], Path, float], Awaitable[Finished]]


class GateResult(NamedTuple):
    """What came of a gate."""

    has_work: bool = False
    output: str = ""
    errors: str = ""
    failure: str = ""  # Why it could not check.


class Gates:
    """Runs them in the workspace."""

    def __init__(self, services: Services, run_gate: RunGate) -> None:
        self._services = services
        self._run_gate = run_gate

    async def ask(self, gate: str) -> GateResult:
        errors = ""
        try:
            done = await self._run(gate)
            errors = decode(done.errors).strip()
            failure = await self._failure(gate, done.status, errors)
        except HeartbeatError as error:
            return GateResult(errors=clip(errors, _ERRORS), failure=str(error))
        return GateResult(done.status == 0, clip(decode(done.output).strip(), _OUTPUT), clip(errors, _ERRORS), failure)

    async def _failure(self, gate: str, status: int | None, errors: str) -> str:
        if status not in (0, 1):
            limit = self._services.settings.limits.gate
            how = f"did not finish within {limit!s}" if status is None else f"exited with status {status}"
            return ": ".join(filter(None, (f"the gate command {how}", one_line(errors))))
        if errors:
            samples = decode((await self._run(shell.PROVOKE_COMPLAINTS)).errors)
            if complaint := shell.complaint_in(errors, samples):
                return f"a command in the gate could not be run: {one_line(complaint)}"
        if programs := shell.silenced_programs(gate):
            missing = decode((await self._run(shell.LIST_MISSING, *programs)).output)
            if missing:
                return f"a command in the gate could not be run: {one_line(missing)}: not found, or not executable"
        return ""

    async def _run(self, script: str, *arguments: str) -> Finished:
        argv, settings = ["/bin/sh", "-c", script, "/bin/sh", *arguments], self._services.settings
        try:
            return await self._run_gate(
                argv, command_environment(settings), self._services.workspace, settings.limits.gate
            )
        except (OSError, ValueError) as error:
            raise HeartbeatError(f"the gate command could not start: {describe(error)}") from None
