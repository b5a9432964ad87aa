"""Comparing a folder with how it was before the agent had it, and setting aside what could be run. Nothing is lost."""

import os
import stat
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec

from heartbeatd.base.errors import describe
from heartbeatd.base.text import one_line
from heartbeatd.plugins.sandbox.guard import git_config, places
from heartbeatd.plugins.sandbox.guard.survey import LINK, SET_ASIDE, Survey
from heartbeatd.store import durable

_MOST_ROUNDS = 6


def stored(text: str | Path) -> str:
    """A file's name need not be UTF-8, which JSON is."""
    return quote(str(text), safe="/ =", errors="surrogateescape")


def path_of(name: str) -> Path:
    return Path(unquote(name, errors="surrogateescape"))


class Picture(msgspec.Struct):
    """A writable folder before a run, with every text as `stored` gives it."""

    root: str
    tops: list[str]
    of_git: list[str]
    open_paths: list[str]  # The user lets the agent change these.
    read_only: dict[str, int]  # With the inode that each mount is on.
    risks: dict[str, list[str]] = {}
    repositories: list[str] = []

    def survey(self) -> Survey:
        return Survey(path_of(self.root), map(path_of, self.tops), list(map(path_of, self.of_git)))

    def take(self) -> None:
        survey = self.survey()
        self.risks = {stored(path): list(map(stored, marks)) for path, marks in survey.risks.items()}
        self.repositories = repositories_in(survey)


def repositories_in(survey: Survey) -> list[str]:
    """Checkouts, and bare repositories. Those nearest to the top come first."""
    bare = (folder for folder in survey.git_folders if ".git" not in folder.parts)
    return [stored(path) for path in sorted({*survey.checkouts, *bare}, key=lambda path: (len(path.parts), path))]


def inspect(before: Picture) -> tuple[list[str], list[str]]:
    """Returns a line for each thing that the operator should know, and the repositories that are there now."""
    lines: list[str] = []
    seen: set[str] = set()
    for _ in range(_MOST_ROUNDS):
        survey = before.survey()
        changed = [path for path in _changed(before, survey) if path not in seen]
        # These first, or a `hooksPath` of the agent's could have any folder of the owner's set aside.
        pointers = [path for path in changed if path in survey.pointers]
        for path in pointers or changed:
            seen.add(path)
            lines += _deal_with(Path(path), before, survey)
        if not pointers:
            break
    else:
        lines += (line for path in changed if path not in seen for line in _deal_with(Path(path), before, survey))
    return [one_line(os.fsencode(line).decode(errors="replace"), 400) for line in lines], repositories_in(survey)


def _changed(before: Picture, survey: Survey) -> Iterator[str]:
    for path, marks in sorted(survey.risks.items()):
        if not set(map(stored, marks)) <= set(before.risks.get(stored(path), ())):
            yield path


def _deal_with(path: Path, before: Picture, survey: Survey) -> Iterator[str]:
    known = before.risks.get(stored(path), [])
    deciding = (stored(each) for each in (path, *path.parents))
    mount = next((name for name in deciding if name in before.read_only or name in before.open_paths), "")
    if mount in before.open_paths:
        return
    try:
        # A config is cleaned even under a mount, since each `git config` outside replaces the file and ends that.
        if str(path) in survey.configs:
            new = {entry for entry in survey.risks[str(path)] if stored(entry) not in known}
            yield _clean(path, new)
        elif not mount:
            aside = _set_aside(path)
            if known or not _came_with_a_package(path):
                yield f"{path} is now {aside.name}"
            if known and (mark := unquote(known[0], errors="surrogateescape")).startswith(LINK):
                path.symlink_to(mark.removeprefix(LINK))
        elif path_of(mount).lstat().st_ino != before.read_only[mount]:
            yield f"{path} was replaced from outside, and the agent could change it from then on. It is left as it is"
    except OSError as error:
        yield f"{path} COULD NOT be set aside ({describe(error)}). Do not use git or Claude Code there until it is gone"


def _came_with_a_package(path: Path) -> bool:
    """Packages are published with their authors' Claude Code settings, which nobody will miss."""
    is_installed = not {"node_modules", "site-packages"}.isdisjoint(path.parts)
    return is_installed and any(map(path.match, places.WITH_COMMANDS))


def _clean(config: Path, unwanted: set[str]) -> str:
    entries = git_config.read(config)
    kept = [entry for entry in entries if entry.name and str(entry) not in unwanted]
    copy = _set_aside(config)
    durable.replace(config, git_config.as_text(kept), stat.S_IMODE(copy.lstat().st_mode))
    names = dict.fromkeys(entry.name or "what git cannot read" for entry in entries if str(entry) in unwanted)
    return f"{config} no longer has {', '.join(names)}. The whole file is kept as {copy.name}"


def _set_aside(path: Path) -> Path:
    if places.real(path.parent) != path.parent:
        raise OSError("a link has been put in its way")
    if not os.access(path.parent, os.W_OK):
        path.parent.chmod(path.parent.stat().st_mode | stat.S_IWUSR)
    names = (path.with_name(f"{path.name[:50]}{f'.{n}' if n > 1 else ''}{SET_ASIDE}") for n in count(1))
    target = next(name for name in names if not os.path.lexists(name))
    if path.is_symlink():  # Under any name, git could still be led to write through it.
        durable.create(target, os.fsencode(f"{LINK}{path.readlink()}\n"))
        path.unlink()
    else:
        durable.rename(path, target)
    return target
