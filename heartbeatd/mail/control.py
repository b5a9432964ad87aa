"""Commands for an agent, as files in its `control/` folder. Whoever holds the agent's lock applies them, in order.

Invariant: a command's file is removed only after its effect is committed. One that has a result is not applied again.
A crash before the result is written does repeat it, so every command is safe to repeat.
"""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.mail.message import new_id
from heartbeatd.store import durable, records

log = logging.getLogger(__name__)


class Command(records.Versioned):
    """The file of one command."""

    verb: str
    args: dict[str, str] = {}


class Result(msgspec.Struct):
    """Whether a command worked, and what to tell the user."""

    ok: bool
    text: str


# Takes the command's arguments as keywords. Returns what to tell the user, or raises HeartbeatError.
Handler = Callable[..., str]


def submit(paths: AgentPaths, command: Command) -> Path:
    path = paths.control / f"{time.time_ns()}-{new_id()}.json"
    records.save(path, command)
    return path


def collect(path: Path) -> Result | None:
    """The result of a submitted command, once it has been applied."""
    if path.exists():
        return None
    answer = path.with_suffix(".result")
    result = records.decode_line(answer.read_bytes(), Result) if answer.exists() else None
    answer.unlink(missing_ok=True)
    return result or Result(False, "the command was handled, but its result could not be stored. Is the disk full?")


def waiting(paths: AgentPaths) -> list[Path]:
    """Only files are commands. Anything else could never be applied, and would hold up those behind it."""
    return sorted(path for path in paths.control.glob("*.json") if path.is_file())


def apply_all(paths: AgentPaths, commands: list[Path], handlers: Mapping[str, Handler]) -> None:
    for path in commands:
        if not (answer := path.with_suffix(".result")).exists():
            result = _apply(paths, path, handlers)
            with suppress(OSError):
                answer.touch(0o600)
                answer.write_bytes(msgspec.json.encode(result))
        durable.remove(path)


def _apply(paths: AgentPaths, path: Path, handlers: Mapping[str, Handler]) -> Result:
    try:
        command = records.load(path, Command)
    except HeartbeatError as error:
        log.error("A command was set aside as %s: %s", records.set_aside(path, paths.damaged), error)
        return Result(False, str(error))
    if command is None or command.verb not in handlers:
        return Result(False, f"the daemon does not know this command. Run: systemctl --user restart {paths.unit}")
    try:
        return Result(True, handlers[command.verb](**command.args))
    except HeartbeatError as error:
        return Result(False, str(error))
    except OSError:
        raise  # The disk's trouble, not the command's: it stays and is tried again.
    except Exception as error:
        # Otherwise this file would stop the daemon at every start.
        log.exception("The command %s failed", command.verb)
        return Result(False, f"cannot apply {command.verb}: {error!r}")
