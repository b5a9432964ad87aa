"""Errors that a user can act on. Each reads: action, object, cause, next step."""

import sys
from collections.abc import Callable, Collection, Iterable

from heartbeatd.base.text import printable


class HeartbeatError(Exception):
    """Something that the user can mend. It is shown without a traceback."""

    exit_status = 1


class UsageError(HeartbeatError):
    """A command was given wrongly."""

    exit_status = 2


class SettingsError(HeartbeatError):
    """Starting again cannot help, so systemd does not."""

    exit_status = 78


def describe(error: Exception) -> str:
    if not isinstance(error, OSError):
        return str(error)
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause


def suggest(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(word, list(known))
    close.sort(key=lambda other: sorted(other) != sorted(word))  # Swapped letters are the likeliest slip.
    return f" Did you mean {close[0]}?" if close else ""


def the_one(prefix: str, ids: Collection[str]) -> str | None:
    """The id that a prefix stands for. A whole id wins over longer ones that start with it."""
    if prefix in ids:
        return prefix
    found = sorted({id for id in ids if id.startswith(prefix)}) if prefix else []
    if len(found) > 1:
        some = ", ".join(found[:5])
        raise HeartbeatError(f"cannot tell which is meant by {prefix}: it starts {some}. Give more of it")
    return found[0] if found else None


def exit_status_of(program: Callable[[], int | None], prefix: str) -> int:
    """Run a program, and turn what its user can mend into a message in place of a traceback."""
    try:
        return program() or 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 0
    except HeartbeatError as error:
        print(f"{prefix}: {printable(str(error))}", file=sys.stderr)
        return error.exit_status
    except OSError as error:
        print(f"{prefix}: cannot go on: {printable(describe(error))}", file=sys.stderr)
        return 1
