"""The user's standard folders, as platformdirs has them.

That library takes long to import, so it is asked only about an unusual environment. Its releases differ on those.
"""

import os
from pathlib import Path
from typing import Literal

_UNDER_HOME = {"config": ".config", "state": ".local/state", "data": ".local/share", "cache": ".cache"}


def user_folder(kind: Literal["config", "state", "data", "cache"], app: str = "") -> Path:
    given = os.environ.get(f"XDG_{kind.upper()}_HOME")
    if given is None and _is_plain(home := os.environ.get("HOME", "")):
        return Path(home, _UNDER_HOME[kind], app)
    if given and _is_plain(given):
        return Path(given, app)
    import platformdirs

    return Path(getattr(platformdirs, f"user_{kind}_dir")(app or None))


def site_config_folders(app: str) -> list[Path]:
    """The strongest first."""
    given = os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep)
    if all(map(_is_plain, given)) and len(set(given)) == len(given):
        return [Path(folder, app) for folder in given]
    import platformdirs

    return [Path(folder) for folder in platformdirs.site_config_dir(app, multipath=True).split(os.pathsep)]


def _is_plain(folder: str) -> bool:
    return folder.startswith("/") and "//" not in folder and folder == os.path.normpath(folder).strip()
