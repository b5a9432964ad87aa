"""Taking over a claude-heartbeat folder.

The settings file is written last. Until then the agent does not exist, so an interrupted adoption can be run again.
"""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError, SettingsError
from heartbeatd.base.paths import AgentPaths, agent_names
from heartbeatd.base.text import count, decode
from heartbeatd.config.agent import load_settings
from heartbeatd.mail.framing import QUIET_IF_UNFINISHED, frames
from heartbeatd.mail.inbox import Batch, Cursor, digest
from heartbeatd.mail.queue import Queue
from heartbeatd.setup import workspace
from heartbeatd.store import durable, follow
from heartbeatd.store.locks import locked

Step = tuple[str, Callable[[], object]]
_THEIR_HOOK = re.compile(r"""\bnode\b.*\bhooks/heartbeat\.js["']?\s*$""")


class Adoption:
    """The steps that make an agent of one folder."""

    def __init__(self, paths: AgentPaths, folder: Path) -> None:
        self._paths = paths
        self._folder = folder
        self._io = folder / "io"

    def steps(self) -> list[Step]:
        """Everything is checked here, before any step is taken."""
        self._check()
        settings = replace(load_settings(self._paths), workspace=str(self._folder))
        chosen = {"workspace": str(self._folder), "io_dir": str(self._io), "reply": "agent"}
        write = partial(workspace.write_settings, self._paths, chosen, {}, is_adopted=True)
        return [
            self._carry_on(),
            *self._remove_hook(),
            (f"mark {self._folder} trusted", partial(workspace.trust, self._paths, settings)),
            (f'write {self._paths.settings}, with reply = "agent"', write),
        ]

    def _refusal(self, why: str) -> HeartbeatError:
        return HeartbeatError(f"cannot adopt {self._folder}: {why}")

    def _check(self) -> None:
        workspace.refuse_name_of_a_pool(self._paths)
        if not self._io.is_dir():
            raise self._refusal("it has no io/ folder, so it is not a claude-heartbeat folder")
        if self._paths.settings.exists() or self._paths.history.exists() or self._paths.spool.exists():
            raise self._refusal(f"the agent {self._paths.name} exists already. Choose another name")
        for other in map(AgentPaths, agent_names()):
            with suppress(SettingsError):
                if load_settings(other).io_dir_of(other).resolve() == self._io.resolve():
                    raise self._refusal(f"the agent {other.name} reads its inbox already")
        with suppress(FileNotFoundError, ValueError, psutil.NoSuchProcess):
            pid = int(decode((self._io / ".supervisor.pid").read_bytes()))
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                raise self._refusal(
                    f"its supervisor is still running as process {pid} (io/.supervisor.pid). Stop it first"
                )

    def _offset(self) -> int:
        path = self._io / ".inbox-offset"
        text = decode(path.read_bytes()).strip() if path.exists() else "0"
        if not text.isdecimal():
            raise self._refusal(f"{path} does not hold a byte offset, so it is unknown which lines were handled")
        return int(text)

    def _carry_on(self) -> Step:
        inbox, offset = self._io / "inbox.jsonl", self._offset()
        batch, waiting = Batch(Cursor()), 0
        with suppress(FileNotFoundError), inbox.open("rb") as file:
            if offset > inbox.stat().st_size:
                offset = 0  # The file was emptied since, so what it holds now is new.
            handled = 0
            for frame in frames(file, QUIET_IF_UNFINISHED):
                # The offset may stop short of a line's ending. A line that it really cuts is run whole.
                is_cut = handled < offset < frame.end
                rest = os.pread(file.fileno(), min(frame.end - offset, 64), offset) if is_cut else b""
                if frame.end <= offset or (is_cut and not rest.strip()):
                    handled = frame.end
                    if frame.text:
                        batch.digests.append(digest(frame))
                elif frame.text:
                    waiting += 1
            batch.cursor = Cursor(inbox.stat().st_ino, handled, follow.mark(file.fileno(), handled))

        def record() -> None:
            with locked(self._paths.lock) as held:
                if not held:
                    raise self._refusal(f"the agent {self._paths.name} is running")
                queue = Queue(self._paths, self._io)
                with queue.change() as ledger:
                    queue.accept(ledger, [], batch)

        return f"carry on in {inbox}: {count(len(batch.digests), 'line')} handled, {waiting} waiting", record

    def _remove_hook(self) -> list[Step]:
        path = self._folder / ".claude/settings.json"
        if not path.exists():
            return []
        original = path.read_bytes()
        try:
            settings = json.loads(decode(original))
            if not _drop_their_hook(settings):
                return []
        except (ValueError, AttributeError, TypeError) as error:
            raise self._refusal(f"{path} is not valid ({error}). Correct it first") from None
        backups = (path.with_name(f"{path.name}.bak{number or ''}") for number in range(1000))
        backup = next(each for each in backups if not each.exists())

        def remove() -> None:
            durable.create(backup, original)
            durable.edit(path, json.dumps(settings, indent=2).encode() + b"\n")

        return [(f"remove the heartbeat.js Stop hook from {path}, with a backup in {backup.name}", remove)]


def _drop_their_hook(settings: dict[str, Any]) -> bool:
    groups = settings.get("hooks", {}).get("Stop", [])
    before = json.dumps(groups)
    for group in list(groups):
        hooks = group.get("hooks", [group])
        kept = [hook for hook in hooks if not _THEIR_HOOK.search(hook.get("command", ""))]
        if hooks and not kept:
            groups.remove(group)
        elif kept != hooks:
            group["hooks"] = kept
    if changed := json.dumps(groups) != before:
        settings["hooks"] = {event: some for event, some in settings["hooks"].items() if some or event != "Stop"}
    return changed
