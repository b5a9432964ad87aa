"""The two sides of an evaluation. The treatment has the source, the file or the setting, and the control lacks it."""

import os
import re
import shutil
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from heartbeatd.base.errors import HeartbeatError, SettingsError, UsageError, describe, suggest
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import decode, head, mend
from heartbeatd.config.agent import Settings, load_settings
from heartbeatd.evaluation.journal import digest
from heartbeatd.evaluation.restraint import denying, restrained
from heartbeatd.evaluation.snapshot import fingerprint
from heartbeatd.plugins.memory.files import MEMORY, SOUL, USER, Folder
from heartbeatd.store.fence import NO_FENCE
from heartbeatd.store.files import read_regular

_PERSONA_FILES = (SOUL, USER, MEMORY)
_READ_BY_CLAUDE = ("CLAUDE.md", "CLAUDE.local.md")
_ROOM_IN_A_BRIEF = 8 * 1024  # What the persona and a request of some length leave.
_CREDENTIAL = re.compile("KEY|TOKEN$|SECRET")


@dataclass(frozen=True)
class Side:
    """What every run of one side starts from."""

    settings: Settings
    workspace: Path  # A copy, which each run copies again.
    added: tuple[str, str] | None = None  # The name and text of a file that goes in the brief.

    @cached_property
    def key(self) -> str:
        """Of all that shapes its answers. A key that was replaced after a failed login does not."""
        env = {name: value for name, value in self.settings.claude.env.items() if not _CREDENTIAL.search(name)}
        settings = structs.replace(self.settings, claude=structs.replace(self.settings.claude, env=env))
        return digest(msgspec.to_builtins(settings, enc_hook=str), fingerprint(self.workspace), self.added)


class Comparison(NamedTuple):
    """Two sides, and a few words for what the treatment has."""

    subject: str
    treatment: Side
    control: Side


class Comparer:
    """Makes a comparison out of the agent as it is. `copy` is a snapshot of its workspace."""

    def __init__(self, live: AgentPaths, settings: Settings, copy: Path, may_write: bool) -> None:
        self._live, self._settings, self._may_write = live, settings, may_write
        self._workspace = settings.workspace_of(live)
        self._as_it_is = self._side(settings, copy)

    def without(self, source: str) -> Comparison:
        if source == "recall":
            return self._without_recall()
        if source == "persona":
            return self._without_persona()
        name = self._name_in_the_workspace(source)
        NO_FENCE.remove((copy := self._another_copy()) / name)
        # Without SOUL.md alone, the rest of the persona stays on.
        return Comparison(mend(str(name)), self._as_it_is, replace(self._as_it_is, workspace=copy))

    def with_file(self, given: Path) -> Comparison:
        path = given if given.exists() or not (self._workspace / given).exists() else self._workspace / given
        try:
            content = read_regular(path)
        except OSError as error:
            raise HeartbeatError(f"cannot add {describe(error)}. Give --with the path of a text file") from None
        if not (text := decode(content)).strip():
            raise _same(f"{path} is empty")
        target = (copy := self._another_copy()) / path.name
        if os.path.lexists(target):
            NO_FENCE.remove(target)
        target.write_bytes(content)
        treatment, name = self._side(self._settings, copy), mend(path.name)
        is_personas = treatment.settings.persona.enabled and target in map(Folder(copy).file, _PERSONA_FILES)
        if name not in _READ_BY_CLAUDE and not is_personas:
            shown = head(text, _ROOM_IN_A_BRIEF)
            rest = "" if shown == text else f"\n[The rest is in {name}, in your working folder.]"
            treatment = replace(treatment, added=(name, shown + rest))
        if treatment.key == self._as_it_is.key:
            raise _same(f"the workspace already has this {name}", f"Try --without {name}")
        return Comparison(name, treatment, self._as_it_is)

    def with_settings(self, assignments: Sequence[str]) -> Comparison:
        overrides: dict[str, Any] = {}
        for assignment in assignments:
            self._assign(overrides, assignment)
        settings, subject = load_settings(self._live, overrides), mend(", ".join(assignments))
        if settings == self._settings:
            raise _same(f"{self._live.name} already has {subject}", "Give another value")
        if settings.workspace != self._settings.workspace:
            raise UsageError("cannot compare two workspaces. Use --with FILE or --without FILE")
        treatment = self._side(settings, self._as_it_is.workspace)
        if treatment.settings == self._as_it_is.settings:
            raise _same(f"{subject} changes nothing in an evaluation's runs, which answer one message and do no more")
        return Comparison(subject, treatment, self._as_it_is)

    def _without_recall(self) -> Comparison:
        settings = self._settings_with_a_persona()
        if not settings.persona.recall:
            raise _same("[persona] recall is 0 already", "Try --set persona.recall=5")
        persona = structs.replace(settings.persona, recall=0)
        settings = structs.replace(settings, persona=persona, claude=denying(settings.claude, "recall"))
        return Comparison("recall", self._as_it_is, replace(self._as_it_is, settings=settings))

    def _without_persona(self) -> Comparison:
        self._settings_with_a_persona()
        folder = Folder(self._another_copy())
        for path in filter(os.path.lexists, (*map(folder.file, _PERSONA_FILES), folder.logs_folder)):
            NO_FENCE.remove(path)  # Else the control could simply read them.
        settings = restrained(self._settings, self._live, False, self._may_write)
        return Comparison("the persona", self._as_it_is, Side(settings, folder.root))

    def _settings_with_a_persona(self) -> Settings:
        if not self._as_it_is.settings.persona.enabled:
            name = self._live.name
            raise _same(f"{name} has no persona, and so no recall", f"`heartbeatctl init {name} --persona` adds one")
        return self._as_it_is.settings

    def _name_in_the_workspace(self, source: str) -> Path:
        path, copy = Path(os.path.normpath(self._workspace / source)), self._as_it_is.workspace
        if self._workspace in path.parents and os.path.lexists(copy / (name := path.relative_to(self._workspace))):
            return name
        hint = suggest(source, ["recall", "persona", *os.listdir(copy)])
        raise HeartbeatError(
            f"cannot run without {source}: there is no such file in {self._workspace}.{hint} "
            "Give recall, persona or a file of the workspace"
        )

    def _assign(self, overrides: dict[str, Any], assignment: str) -> None:
        """A value is TOML if the setting takes it so, and else plain text."""
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"cannot set {assignment!r}: write KEY=VALUE, as in claude.model=opus")
        *sections, name = key.strip().split(".")
        table = overrides
        for section in sections:
            if not isinstance(table := table.setdefault(section, {}), dict):
                raise UsageError(f"cannot set {key}: {section} is not a section")
        try:
            table[name] = tomllib.loads(f"value = {text}")["value"]
            load_settings(self._live, overrides)
        except (tomllib.TOMLDecodeError, SettingsError):
            table[name] = mend(text)

    def _side(self, settings: Settings, copy: Path) -> Side:
        return Side(restrained(settings, self._live, Folder(copy).is_on(settings.persona), self._may_write), copy)

    def _another_copy(self) -> Path:
        copy = self._as_it_is.workspace
        return shutil.copytree(copy, copy.with_name("changed"), symlinks=True)


def _same(why: str, next_step: str = "Choose something else to compare") -> HeartbeatError:
    return HeartbeatError(f"cannot compare: both sides would be the same, since {why}. {next_step}")
