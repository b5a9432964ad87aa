"""Running a gate, and telling "nothing to do" from a command that never ran.

A shell reports only the status of its last command, so `systemctll | grep .` exits 1 like an honest "no". What gives
it away is the complaint on stderr or, where the gate hides that, a look for the program itself.
"""

from typing import NamedTuple

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.text import clip, decode, one_line
from heartbeatd.claude.launch import command_environment
from heartbeatd.plugins.schedule import shell
from heartbeatd.supervisor.services import Services
from heartbeatd.system.processes import Finished

_OUTPUT = 16_000
_ERRORS = 2000


class GateResult(NamedTuple):
    """What came of a gate."""

    has_work: bool = False
    output: str = ""
    errors: str = ""
    failure: str = ""  # Why it could not check.


async def ask(services: Services, gate: str) -> GateResult:
    errors = ""
    try:
        done = await _run(services, gate)
        errors = decode(done.errors).strip()
        failure = await _failure(services, gate, done.status, errors)
    except HeartbeatError as error:
        return GateResult(errors=clip(errors, _ERRORS), failure=str(error))
    return GateResult(done.status == 0, clip(decode(done.output).strip(), _OUTPUT), clip(errors, _ERRORS), failure)


async def _failure(services: Services, gate: str, status: int | None, errors: str) -> str:
    if status not in (0, 1):
        limit = services.settings.limits.gate
        how = f"did not finish within {limit!s}" if status is None else f"exited with status {status}"
        return ": ".join(filter(None, (f"the gate command {how}", one_line(errors))))
    if errors:
        samples = decode((await _run(services, shell.PROVOKE_COMPLAINTS)).errors)
        if complaint := shell.complaint_in(errors, samples):
            return f"a command in the gate could not be run: {one_line(complaint)}"
    if programs := shell.silenced_programs(gate):
        missing = decode((await _run(services, shell.LIST_MISSING, *programs)).output)
        if missing:
            return f"a command in the gate could not be run: {one_line(missing)}: not found, or not executable"
    return ""


async def _run(services: Services, script: str, *arguments: str) -> Finished:
    argv, settings = ["/bin/sh", "-c", script, "/bin/sh", *arguments], services.settings
    try:
        return await services.children.run(
            argv, command_environment(settings), services.workspace, settings.limits.gate
        )
    except (OSError, ValueError) as error:
        cause = describe(error)
        raise HeartbeatError(f"the gate command could not start: {cause}") from None
