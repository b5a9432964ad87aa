"""Copies of the files that a run sends, so that what it does to them afterwards changes nothing.

Invariant: a copy is on disk before the line that names it is committed. A crash can leave a copy that no line names,
which goes with the old ones.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import one_line
from heartbeatd.claude.hidden import rule_hiding
from heartbeatd.claude.launch import Launch
from heartbeatd.mail.message import new_id
from heartbeatd.mail.retention import prune_outgoing
from heartbeatd.store import durable
from heartbeatd.store.files import TooLarge, open_checked

_MB = 1024 * 1024
_LARGEST = 50 * _MB


def take(names: Sequence[str], launch: Launch, outgoing: Path, now: float) -> list[Path]:
    """All of them, or none."""
    folder = outgoing / new_id()
    prune_outgoing(outgoing, now)
    try:
        return [_copy(name, launch, folder / str(number)) for number, name in enumerate(names, 1)]
    except (HeartbeatError, OSError):
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _copy(name: str, launch: Launch, folder: Path) -> Path:
    workspace = launch.workspace.resolve()
    try:
        path = launch.workspace / os.path.expanduser(name)
        with open_checked(path, _LARGEST, str(launch.workspace), lambda real: real.is_relative_to(workspace)) as file:
            real = Path(f"/proc/self/fd/{file.fileno()}").readlink()
            if not launch.fence.shows(real):
                raise ValueError("the sandbox hides it")
            if rule := rule_hiding(launch, Path(os.path.normpath(path)), real):
                raise ValueError(f"the rule {rule} hides it. Do not work around that")
            data = file.read(_LARGEST)
    except TooLarge:
        raise _refusal(name, f"it is larger than {_LARGEST // _MB} MB") from None
    except (OSError, ValueError) as error:
        raise _refusal(name, str(getattr(error, "strerror", error))) from None
    durable.replace(copy := folder / path.name, data)
    return copy


def _refusal(name: str, why: str) -> HeartbeatError:
    return HeartbeatError(f"Cannot send {one_line(name)}: {why}. Nothing was sent")
