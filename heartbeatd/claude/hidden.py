"""Whether a deny rule keeps a file from the model. Where Claude Code's reading of a rule is in doubt, it does."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from heartbeatd.claude.configuration import Configuration
from heartbeatd.claude.launch import Launch

_READ_RULE = re.compile(r"\s*(?:Read|\*)(?:\((.*)\))?\s*", re.DOTALL)


def rule_hiding(launch: Launch, *paths: Path) -> str:
    """The first rule that covers any of these absolute paths, or ""."""
    theirs = Configuration(launch.env, launch.workspace, launch.claude.args, launch.fence)
    rules = [*((rule, launch.workspace) for rule in launch.claude.deny), *theirs.deny_rules()]
    home = Path(launch.env.get("HOME") or Path.home())
    homes = (home, Path.home()) if launch.walls else (home,)  # A rule was written for the user's, not the private one.
    for rule, source in rules:
        if found := _READ_RULE.fullmatch(rule):
            for base, pattern in _readings(found[1] or "**", launch.workspace, source, homes):
                if any(_matches(pattern, path, each) for path in paths for each in (base, base.resolve())):
                    return rule
    return ""


def _readings(pattern: str, workspace: Path, source: Path, homes: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """Each folder that the rule may start from, with a gitignore pattern."""
    if pattern.startswith("//"):
        yield Path("/"), pattern[1:]
    elif pattern.startswith("~/"):
        yield from ((home, pattern[1:]) for home in homes)
    elif pattern.startswith("/"):  # From the file that holds the rule, though people often mean the root.
        yield from ((base, pattern) for base in (source, workspace, Path("/")))
    elif not pattern.startswith("!"):
        yield workspace, f"**/{pattern.removeprefix('./')}"


def _matches(pattern: str, path: Path, base: Path) -> bool:
    if not path.is_relative_to(base):
        return False
    try:
        return GitIgnoreSpec.from_lines([pattern.lower()]).match_file(str(path.relative_to(base)).lower())
    except ValueError:
        return False  # Claude Code cannot match by it either.
