"""Which versions of Claude Code are too old for an agent. No I/O."""

import re

from heartbeatd.config.agent import Settings

Version = tuple[int, ...]

TESTED = (2, 1, 358)
# docs/guides/install.md says how these were found.
OLDEST = {"interactive": (2, 1, 119), "print": (2, 1, 112)}
OLDEST_TO_FORK = (2, 1, 214)


def version_in(text: str) -> Version:
    """Empty if there is none."""
    found = re.search(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", text)
    return tuple(map(int, found.groups())) if found else ()


def spelt(version: Version) -> str:
    return ".".join(map(str, version))


def shortfall(version: Version, settings: Settings) -> str:
    """Why this version is too old for these settings, or "". An unknown one is not."""
    needs = (
        (True, OLDEST[settings.claude.mode], f"{settings.claude.mode} mode"),
        (settings.threads.context == "resume", OLDEST_TO_FORK, '[threads] context = "resume"'),
        (settings.threads.busy == "steer", OLDEST_TO_FORK, '[threads] busy = "steer"'),
    )
    unmet = [f"{what} needs {spelt(oldest)}" for is_on, oldest, what in needs if is_on and () < version < oldest]
    return f"it is version {spelt(version)}, and {', and '.join(unmet)}" if unmet else ""
