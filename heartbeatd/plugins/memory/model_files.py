"""Where the files of an embedding model are, and downloading them.

Invariant: a download counts once its folder has the mark, so one that was cut off is taken up again.
"""

from importlib.util import find_spec
from pathlib import Path

from heartbeatd.base import xdg
from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import expand

DEFAULT = "sentence-transformers/all-MiniLM-L6-v2"
WEIGHTS = "onnx/model.onnx"
_NEEDED = ("tokenizer.json", WEIGHTS)
_WANTED = ["*.json", WEIGHTS, f"{WEIGHTS}_data"]
_MARK = ".whole"


def is_extra_installed() -> bool:
    return all(map(find_spec, ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")))


def downloads() -> Path:
    """All of a user's agents share it. No agent can have this name."""
    return xdg.user_folder("cache", "heartbeat") / ".models"


def find(name: str) -> Path | None:
    """None for a hub id that has not been downloaded."""
    if name.startswith(("/", "~", ".", "$")) or name.count("/") != 1 or expand(name).is_dir():
        return expand(name)
    copies = downloads() / f"models--{name.replace('/', '--')}"
    return next((mark.parent for mark in copies.glob(f"snapshots/*/{_MARK}")), None)


def fetch(name: str) -> Path:
    """A folder with all that is needed. The hub is asked only while there is none."""
    if not is_extra_installed():
        raise HeartbeatError("the extra `recall` is not installed")
    found = find(name)
    folder = found or _download(name)
    if missing := [each for each in _NEEDED if not (folder / each).is_file()]:
        raise HeartbeatError(f"{found or 'the hub'} has no {' and no '.join(missing)}{'' if found else ' for it'}")
    if not found:
        (folder / _MARK).touch()
    return folder


def _download(name: str) -> Path:
    import huggingface_hub

    try:
        return Path(str(huggingface_hub.snapshot_download(name, allow_patterns=_WANTED, cache_dir=downloads())))
    except Exception as error:  # Its errors have no common base, and some are those of its HTTP library.
        cause = str(error).strip().partition("\n")[0]
        raise HeartbeatError(f"it cannot be downloaded: {cause}") from None
