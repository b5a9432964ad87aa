"""Reading git's config files, and telling the entries that can make git run something from those that cannot.

It starts no git: a message waits for it, and an entry has to be taken out without touching the others.
"""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from heartbeatd.store.files import open_to_read

LARGEST_FILE = 1 << 20
_MOST_FILES = 100  # In one config, with all that it includes.
_TOKEN = re.compile(
    r"""[ \t\r\n]+ | [#;][^\n]*
    | (?P<header> \[ (?P<section>[A-Za-z0-9.-]+) (?:[ \t]+ "(?P<subsection>(?:\\[^\n]|[^"\\\n])*)")? \] )
    | (?P<key>[A-Za-z][A-Za-z0-9-]*) [ \t]* (?:=(?P<value>(?:\\.|"(?:\\.|[^"\\\n])*"|[^"\\\n#;])*))? (?=[\n#;]|\Z)
    | (?P<rest>.+)""",
    re.VERBOSE | re.DOTALL,
)
_HARMLESS = re.compile(
    r"""core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf
        |safecrlf|eol|quotepath|abbrev|whitespace|longpaths|untrackedcache|sparsecheckout|sparsecheckoutcone)
    | (user|author|committer)\.(name|email) | (commit|tag)\.gpgsign | init\.defaultbranch
    | extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees) | index\.(sparse|version)
    | remote\..+\.(fetch|push|tagopt|prune|mirror|promisor|partialclonefilter|gh-resolved)
    | branch\..+\.(merge|rebase|description|vscode-merge-base) | branch\.autosetup(merge|rebase)
    | submodule\.(.+\.)?(active|branch) | lfs\.(repositoryformatversion|.+\.access)
    | pull\.(rebase|ff) | push\.(default|autosetupremote|followtags) | fetch\.prune | merge\.(ff|conflictstyle)
    | rebase\.auto(stash|squash) | rerere\.enabled | gc\.auto | maintenance\.auto | (color|advice)\..+""",
    re.VERBOSE,
)
_TAKES_A_URL = re.compile(r"(remote|submodule)\..+\.(url|pushurl)|branch\..+\.(remote|pushremote)|remote\.pushdefault")
# Any other scheme, and `name::address`, names a program.
_ORDINARY_URL = re.compile(r"(https?|ssh|git|file)://[^-\s].*|(?!.*(::|://))[^-\s].*")


class Entry(NamedTuple):
    """One setting. What git could not parse either is one with no name."""

    name: str
    value: str
    header: str  # These two as they are written.
    text: str

    @property
    def is_harmless(self) -> bool:
        if _TAKES_A_URL.fullmatch(self.name):
            return bool(_ORDINARY_URL.fullmatch(self.value))
        return bool(_HARMLESS.fullmatch(self.name))

    @property
    def is_include(self) -> bool:
        return bool(re.fullmatch(r"include\.path|includeif\..*\.path", self.name))

    def __str__(self) -> str:
        return f"{self.name}={self.value}"


def start_of(path: Path) -> str:
    """One character more than the largest file that is understood. Empty for what is no file."""
    try:
        with open_to_read(path) as file:
            return os.fsdecode(file.read(LARGEST_FILE + 1))
    except (OSError, ValueError):
        return ""


def read(path: Path) -> list[Entry]:
    return list(_parse(start_of(path)))


def with_includes(path: Path, conditional: bool = True, seen: set[str] | None = None) -> Iterator[tuple[Path, Entry]]:
    """Each entry with its file. With `conditional`, every include's condition is taken to hold."""
    seen = set() if seen is None else seen
    if (real := os.path.realpath(path)) in seen or len(seen) >= _MOST_FILES:
        return
    seen.add(real)
    for entry in read(path):
        yield path, entry
        if entry.is_include and (conditional or entry.name == "include.path"):
            yield from with_includes(path.parent / os.path.expanduser(entry.value), conditional, seen)


def owners_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")


def owners_files() -> list[Path]:
    """Those that apply in every repository."""
    named = (Path(path) for name in ("GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL") if (path := os.environ.get(name)))
    return [Path("/etc/gitconfig"), owners_folder() / "config", Path.home() / ".gitconfig", *named]


def as_text(entries: Iterable[Entry]) -> bytes:
    sections = groupby(entries, lambda entry: entry.header)
    lines = (line for header, its in sections for line in (header, *(f"\t{entry.text}" for entry in its)))
    return os.fsencode("".join(f"{line}\n" for line in lines))


def _parse(text: str) -> Iterator[Entry]:
    header = section = ""
    for token in _TOKEN.finditer(text[:LARGEST_FILE].removeprefix("\ufeff").replace("\r\n", "\n")):
        if token["header"]:
            header, section = token["header"], token["section"].lower()
            section += "" if token["subsection"] is None else f".{token['subsection']}"
        elif token["rest"] or (token["key"] and "\0" in header + token[0]):  # git's names end at a NUL.
            yield Entry("", token[0].replace("\0", ""), header, token[0])
        elif token["key"]:
            value = re.sub(r'\\(.)|"', _unescaped, (token["value"] or "").strip(" \t\r"), flags=re.DOTALL)
            yield Entry(f"{section}.{token['key'].lower()}", value, header, token[0])
    if len(os.fsencode(text)) > LARGEST_FILE:
        yield Entry("", "too large", "", "")


def _unescaped(match: re.Match[str]) -> str:
    return {"\n": "", "n": "\n", "t": "\t", "b": "\b"}.get(match[1], match[1] or "")
