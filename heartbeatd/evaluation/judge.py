"""One run of the judge: Claude Code with the agent's sign-in, and nothing else of the agent's or the user's."""

import asyncio
import signal
from pathlib import Path

import msgspec

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import decode, mended_json, one_line, span
from heartbeatd.claude.environment import environment, find_program
from heartbeatd.config.agent import Settings
from heartbeatd.evaluation import verdicts
from heartbeatd.evaluation.journal import Result
from heartbeatd.evaluation.scratch import key_of
from heartbeatd.mail.history import Usage
from heartbeatd.supervisor.brief import PROBE
from heartbeatd.system.processes import Children

# Safe mode leaves out CLAUDE.md, hooks, plugins, skills and MCP servers. Unlike `--bare`, it keeps a login.
_BLIND = ("--safe-mode", "--tools", "", "--strict-mcp-config", "--disable-slash-commands", "--no-session-persistence")
_VARIABLES = {
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # Else `@path` in an answer would attach that file.
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
}
_PROBE_TIMEOUT = 60
_LONGEST_OUTPUT = 1 << 22


class _Output(msgspec.Struct):
    """What `--output-format json` prints."""

    type: str = ""
    is_error: bool = True
    result: str = ""
    total_cost_usd: float = 0
    usage: dict[str, object] = {}


def ask(question: str, model: str, settings: Settings, live: AgentPaths, slot: Path) -> Result:
    """It needs a process of its own. Raises HeartbeatError if no question could be answered now."""
    (folder := slot / "workspace").mkdir(parents=True)
    env = environment(settings.claude, env_file=live.environment) | _VARIABLES
    env["CLAUDE_CODE_TMPDIR"] = str(slot)
    argv = [find_program(settings.claude, env), "-p", *_BLIND, "--output-format", "json"]
    argv += [f"--model={model}", "--permission-mode", "dontAsk", "--name", "judge", "--system-prompt", verdicts.ROLE]

    async def judge() -> Result:
        children, task = Children(key_of(slot)), asyncio.current_task()
        assert task
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)

        async def run(text: str, timeout: float, variables: dict[str, str]) -> Result:
            done = await children.run(argv, env | variables, folder, timeout, text.encode(), _LONGEST_OUTPUT)
            if done.status is None:
                return Result(failure=f"it gave no answer in {span(timeout)}")
            return _result_in(done.output) or Result(failure=one_line(decode(done.errors)) or "it printed nothing")

        result = await run(question, settings.limits.stall, {})
        if result.failure:  # A probe tells a bad question from an outage.
            probe = await run(PROBE, min(settings.limits.stall, _PROBE_TIMEOUT), {"CLAUDE_CODE_MAX_RETRIES": "0"})
            if probe.failure:
                why = probe.failure.rstrip(".")
                raise HeartbeatError(f"the judge, {model}, is blocked: {why}. Mend that, or give another --judge")
        return result

    try:
        return asyncio.run(judge())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def _result_in(printed: bytes) -> Result | None:
    try:
        found = msgspec.json.decode(mended_json(printed), type=_Output | list[_Output])
    except (ValueError, msgspec.DecodeError):
        return None
    # With the user's `verbose` setting, it prints every message.
    output: _Output = found if isinstance(found, _Output) else found[-1]
    names = "input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"
    tokens = [number if isinstance(number := output.usage.get(name), int) else 0 for name in names]
    usage = Usage(1, tokens[0], tokens[1], tokens[2], tokens[3], output.total_cost_usd)
    if output.is_error:
        return Result(failure=one_line(output.result, 500) or "Claude Code failed", usage=usage)
    return Result(output.result, usage=usage)
