"""Claude Code's own files. We read few of them, never its login, and edit only the trust mark."""

import glob
import json
import os
import re
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import decode
from heartbeatd.store.fence import NO_FENCE, Fence

_PER_SESSION = ("projects/*", "session-env", "file-history", "debug", "todos", "tasks")
_TRUSTED = "hasTrustDialogAccepted"
_LOCK_IS_STALE = 10
_WRITE_LANDS_WITHIN = 0.5  # A starting session takes up to about 0.1 s from its read to its write.


class ClaudeHome:
    """Where Claude Code keeps its files, in a given environment."""

    def __init__(self, env: Mapping[str, str], fence: Fence = NO_FENCE) -> None:
        self.fence = fence
        home, custom = Path(env.get("HOME") or Path.home()), env.get("CLAUDE_CONFIG_DIR")
        self.folder = Path(custom) if custom else home / ".claude"
        self.state_file = (Path(custom) if custom else home) / ".claude.json"
        self.statuses = self.folder / "sessions"
        self.cache = Path(env.get("XDG_CACHE_HOME") or home / ".cache", "claude-cli-nodejs")
        self.scratch = Path(env.get("CLAUDE_CODE_TMPDIR") or env.get("TMPDIR") or "/tmp", f"claude-{os.getuid()}")

    def state(self) -> dict[str, Any]:
        try:
            state = json.loads(decode(self.fence.read(self.state_file)))
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise HeartbeatError(f"cannot read {self.state_file}: {error.strerror}") from None
        except (ValueError, RecursionError):
            state = None
        if not isinstance(state, dict) or not isinstance(state.get("projects", {}), dict):
            if self.fence:  # A confined agent can spoil its own, and each launch puts back all that is needed.
                return {}
            raise HeartbeatError(
                f"cannot read {self.state_file}: it is not valid. Restore it from {self.folder / 'backups'}, "
                "or run `claude` once to reset it"
            )
        return state

    def trusts(self, workspace: Path) -> bool:
        """Trust is inherited from a parent folder, but not into a git repository."""
        state = self.state()
        for folder in (workspace.resolve(), *workspace.resolve().parents):
            if _project_in(state, str(folder)).get(_TRUSTED):
                return True
            if os.path.exists(folder / ".git"):
                break
        return False

    def mark_trusted(self, workspace: Path) -> None:
        """A session that finds the lock taken may write without it, from an older read. So the mark is read back."""
        key = str(workspace.resolve())
        self.fence.make_folder(self.folder)
        for _ in range(5):
            with self._their_lock():
                if _project_in(state := self.state(), key).get(_TRUSTED):
                    return
                self.fence.edit(self.state_file, json.dumps(with_trust(state, key), indent=2).encode())
            time.sleep(_WRITE_LANDS_WITHIN)
        raise HeartbeatError(f"cannot mark {key} trusted: {self.state_file} keeps being overwritten. Try again")

    def forget(self, workspace: Path) -> None:
        """Take back the mark of a folder that we made and have removed."""
        with self._their_lock():
            state = self.state()
            if state.get("projects", {}).pop(str(workspace.resolve()), None) is not None:
                self.fence.edit(self.state_file, json.dumps(state, indent=2).encode())

    @contextmanager
    def _their_lock(self) -> Iterator[None]:
        """Claude Code holds this folder from its read of the state file to its write. A killed session leaves it."""
        lock, give_up = Path(f"{self.state_file}.lock"), time.monotonic() + 2 * _LOCK_IS_STALE
        while not _make_lock(lock):
            if time.monotonic() > give_up:
                raise HeartbeatError(f"cannot change {self.state_file}: {lock} stays locked. Try again")
            time.sleep(0.002)
        try:
            yield
        finally:
            with suppress(OSError):
                lock.rmdir()

    def traces(self, session_prefix: str) -> Iterator[Path]:
        """The files and folders that sessions whose ids start so have left."""
        if self.fence:
            for place in _PER_SESSION:
                inner = self.folder / place.removesuffix("/*")
                for folder in self.inside(inner) if place.endswith("/*") else [inner]:
                    yield from (path for path in self.inside(folder) if path.name.startswith(session_prefix))
            return
        # Path.glob fails when a folder vanishes under it, and a pattern for each session would fill glob's cache.
        for root, place in ((self.scratch, "*"), *((self.folder, place) for place in _PER_SESSION)):
            found = glob.glob(f"{place}/*", root_dir=root)
            yield from (root / path for path in found if os.path.basename(path).startswith(session_prefix))

    def project_folder(self, workspace: Path) -> Path:
        """Where it keeps the transcripts and auto-memory of a working folder."""
        return self.folder / "projects" / re.sub("[^A-Za-z0-9]", "-", str(workspace))

    def transcript_of(self, session_id: str) -> Path | None:
        return next((path for path in self.traces(session_id) if path.name == f"{session_id}.jsonl"), None)

    def is_transcript_of(self, session_id: str, path: Path) -> bool:
        """Only a confined session's word is doubted."""
        return not self.fence or (path.name, path.parent.parent) == (f"{session_id}.jsonl", self.folder / "projects")

    def prune(self, session_prefix: str, older_than: float, total_size: int, keep: Collection[str] = ()) -> None:
        """Remove the oldest traces of these sessions, but for those to `keep`. No other session's are touched."""
        traces = []
        for path in self.traces(session_prefix):
            with suppress(OSError), self.fence.place(path) as place:
                traces.append((place.lstat().st_mtime, _size_of(place), path))
        for modified, size, path in sorted(traces, reverse=True):
            total_size -= size
            if (modified < older_than or total_size < 0) and path.stem not in keep:
                self.remove_trace(path)

    def remove_trace(self, path: Path) -> None:
        with suppress(OSError):
            self.fence.remove(path)

    def inside(self, folder: Path) -> list[Path]:
        try:
            return [folder / name for name in self.fence.names_in(folder)]
        except OSError:
            return []


def id_prefix(key: str) -> str:
    """All of an agent's session ids start alike, so its transcripts can be found without keeping a list."""
    return f"{key[:8]}-{key[8:12]}-"


def private(home: Path) -> ClaudeHome:
    """That of a sandbox. Its temporary files are inside, and go with it."""
    real = os.path.realpath(home)
    return ClaudeHome({"HOME": real, "TMPDIR": os.devnull}, Fence((Path(real),)))


def private_holding(transcript: Path, home: Path) -> ClaudeHome | None:
    """The sandbox's, if the transcript was written there: whatever the settings say by now."""
    return private(home) if transcript.is_relative_to(os.path.realpath(home)) else None


def status_in(path: Path, fence: Fence = NO_FENCE) -> str:
    """`busy`, `idle` and the like, from a file in `statuses`; or "" if it cannot be read. An internal format."""
    try:
        return str(json.loads(fence.read(path))["status"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return ""


def with_trust(state: Mapping[str, Any], folder: str) -> dict[str, Any]:
    """The contents of a state file, with the mark for this real path."""
    return {**state, "projects": state.get("projects", {}) | {folder: _project_in(state, folder) | {_TRUSTED: True}}}


def _project_in(state: Mapping[str, Any], folder: str) -> dict[str, Any]:
    return project if isinstance(project := state.get("projects", {}).get(folder), dict) else {}


def _make_lock(folder: Path) -> bool:
    with suppress(FileNotFoundError):
        if abs(time.time() - folder.stat().st_mtime) > _LOCK_IS_STALE:
            folder.rmdir()
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def _size_of(path: Path) -> int:
    """With all that it holds. No link is followed."""
    size = (status := path.lstat()).st_size
    if stat.S_ISDIR(status.st_mode):
        with suppress(RecursionError):
            for _, folders, files, fd in os.fwalk(path):
                size += sum(os.lstat(name, dir_fd=fd).st_size for name in (*folders, *files))
    return size
