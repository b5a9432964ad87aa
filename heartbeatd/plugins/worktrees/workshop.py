"""The life of a worktree: made as a spare, given to a piece of work, saved after each run, and removed.

Every method waits for git, so the daemon calls them in threads. Each can be repeated after a crash.
"""

import logging
import os
import re
import time
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import one_line
from heartbeatd.claude.environment import command_environment, home_of
from heartbeatd.config.agent import Settings
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.sandbox.view import View
from heartbeatd.plugins.worktrees import furnishing, saving
from heartbeatd.plugins.worktrees.own_commits import OwnCommits
from heartbeatd.plugins.worktrees.repository import Repository
from heartbeatd.plugins.worktrees.saving import Author, Saved
from heartbeatd.plugins.worktrees.state import Spare, Work, Works, WorksFile, name_of
from heartbeatd.system.git import Git, Runner, run_directly

log = logging.getLogger(__name__)

_IDS_KEPT = 100
_WORDS_IN_A_NAME = 6


class Workshop:
    """One agent's worktrees. Making one raises SettingsError if the workspace is in no repository."""

    def __init__(
        self,
        paths: AgentPaths,
        settings: Settings,
        run: Runner = run_directly,
        tell: Callable[[str], object] = log.warning,
    ) -> None:
        workspace = settings.workspace_of(paths)
        self.paths = paths
        self.settings = settings
        self.file = WorksFile(paths, tell)
        self.repository = Repository(Git(workspace, command_environment(settings), run, settings.sandbox.enabled))
        self.git = self.repository.git
        self.recipe = (str(workspace), settings.worktree.setup, *settings.worktree.copy)

    @property
    def author(self) -> Author:
        return Author(self.paths.name, Folder(self.repository.workspace).is_on(self.settings.persona))

    def base(self) -> str:
        return self.repository.base(self.settings.worktree.base)

    def make_spare(self) -> None:
        """Does nothing if a good one is there. Its name is new, so no leftover folder is ever in the way."""
        folder = self.paths.worktrees / os.urandom(4).hex()
        with self.file.change() as works:
            if self.spare_in(works):
                return
            if works.spare:
                works.unwanted.append(works.spare.folder)
            works.spare = Spare(str(folder), self.recipe)
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.repository.add_worktree(folder, commit := self.base())
        furnishing.furnish(self.repository, folder, self.settings.worktree, self._is_hidden)
        self._trust(folder)
        with self.file.change() as works:
            works.spare = Spare(str(folder), self.recipe, commit)

    def has_folder(self, work: Work) -> bool:
        return is_there(work.folder)

    def spare_in(self, works: Works) -> Spare | None:
        spare = works.spare
        return spare if spare and spare.commit and spare.recipe == self.recipe and is_there(spare.folder) else None

    def open(self, entry: Entry) -> bool:
        """Have the entry's worktree ready, on its branch. False if that needs a spare, and there is none."""
        with self.file.change() as works:
            work = works.of(entry) or Work(title="", thread=entry.message.thread)
            if work.branch and is_there(work.folder):
                work.tip = self.git.commit_of(f"refs/heads/{work.branch}") or work.tip
            elif not self._give_a_folder(works, work, entry):
                return False
            if work.open != entry.id:
                work.open, work.tip_before = entry.id, work.tip
            work.ids = list(dict.fromkeys((*work.ids, name_of(entry))))[-_IDS_KEPT:]
            work.used = time.time()
            work.route = work.route or (str(entry.message.route) if entry.source == PEOPLE else "")
            self.file.save(works)
            self._put_on_its_branch(work)
        self._trust(Path(work.folder))
        return True

    def _give_a_folder(self, works: Works, work: Work, entry: Entry) -> bool:
        """A thread that has changed nothing still has one, so that its conversation's paths hold."""
        spare = None if is_there(work.folder) else self.spare_in(works)
        if not spare and not is_there(work.folder):
            return False
        if spare and work.folder:  # Someone has deleted it.
            try:
                self.forget_lost_folder(work)
            except HeartbeatError as error:
                log.warning("%s is left as it is: %s", work.folder, error)
        tip = self.git.commit_of(f"refs/heads/{work.branch}") if work.branch else None
        commit = tip or self.base()
        folder, stands_at = (Path(spare.folder), spare.commit) if spare else (Path(work.folder), work.tip)
        if commit != stands_at or not furnishing.is_current(self.repository, folder, self.settings.worktree):
            if not spare and work.tip and self._has_been_worked_in(folder):  # By a person. It stays where it is.
                commit = work.tip
            else:
                if spare:  # If this is cut short, it is not taken for ready.
                    spare.commit = ""
                else:
                    work.tip = ""
                self.file.save(works)
                self.repository.clear_stale_locks(folder, "")
                self.repository.move_worktree(folder, commit)
                furnishing.furnish(self.repository, folder, self.settings.worktree, self._is_hidden)
        if not tip:
            work.title, work.base = one_line(entry.message.content, 200), commit
        if not tip or self.repository.checked_out_in(work.branch):  # Its owner has taken that one over.
            work.branch = branch_name(work.title)
        work.folder, work.tip, work.open = str(folder), commit, ""
        if spare:
            works.spare = None
        if not any(each is work for each in works.all):
            works.all.append(work)
        return True

    def _has_been_worked_in(self, folder: Path) -> bool:
        git = self.git.at(folder)
        edited = furnishing.edited(git)
        for path, commit, owners in self.repository.submodules(folder):
            inside = git.at(folder / path)
            if owners.has_worktree(inside.folder) and inside.commit_of("HEAD") == commit:
                edited = edited - {path} | furnishing.edited(inside)
        return bool(edited or OwnCommits.of(git).made)

    def _put_on_its_branch(self, work: Work) -> None:
        """Without `git switch`, which would look at every file."""
        folder = Path(work.folder)
        git = self.git.at(folder)
        self.repository.clear_stale_locks(folder, work.branch)
        if git.attempt("update-ref", f"refs/heads/{work.branch}", work.tip, "")[0] == 0:
            git("symbolic-ref", "HEAD", f"refs/heads/{work.branch}")
        elif git.branch() != work.branch:  # A run that was killed has left it elsewhere.
            work.tip = self.save(work, work.title).tip

    def save(self, work: Work, request: str) -> Saved:
        """Inside `file.change`."""
        saved = saving.save(self.repository, Path(work.folder), work.branch, commit_message(request), self.author)
        work.tip = saved.tip
        return saved

    def close(self, id: str, request: str) -> None:
        """The entry has ended. If its work has changed nothing, the branch goes."""
        with self.file.change() as works:
            if not (work := works.opened_for(id)):
                return
            has_unsaved = is_there(work.folder) and bool(self.save(work, request or work.title).unsaved)
            work.open, work.used = "", time.time()
            if work.tip == work.base and is_there(work.folder):
                self.git.at(Path(work.folder))("update-ref", "--no-deref", "HEAD", work.tip)
                self.delete_branch(work)
                work.branch = ""
                if not work.thread and not has_unsaved:
                    works.unwanted.append(work.folder)
                    works.all.remove(work)

    def delete_branch(self, work: Work) -> None:
        """Only if it still stands where we last saw it."""
        with self.repository.alone():
            if self.git.commit_of(f"refs/heads/{work.branch}"):
                self.git("update-ref", "-d", f"refs/heads/{work.branch}", work.tip)

    def remove_folder(self, folder: str) -> None:
        """For one that holds no work."""
        self.repository.remove_worktree(Path(folder))
        if os.path.lexists(folder):
            raise HeartbeatError("git does not know it as a worktree. Delete it if you need nothing in it")
        with suppress(HeartbeatError, OSError):  # A mark for a folder that is gone does no harm.
            home_of(self.paths, self.settings).forget(Path(folder, self.repository.prefix))

    def forget_lost_folder(self, work: Work) -> None:
        """For one that is no longer there. git still knows where its HEAD stood, which may be on no branch."""
        if os.path.isdir(work.folder) and os.listdir(work.folder):
            raise HeartbeatError("it is no longer the worktree that was made. Move it away")
        with suppress(OSError):
            os.rmdir(work.folder)
        with self.repository.alone():
            head = self.repository.worktrees().get(os.path.realpath(work.folder), {}).get("HEAD")
        if head and head != work.base and self.git.commit_of(head):
            saving.keep(self.git, head, work.branch or branch_name(work.title))
        self.remove_folder(work.folder)

    def _is_hidden(self, path: Path) -> bool:
        """From an agent in a sandbox, which could otherwise ask for a copy in `.worktreeinclude`."""
        return self.git.is_wary and View(self.paths, self.settings, self.repository.workspace).hides(path)

    def _trust(self, folder: Path) -> None:
        """As far as the workspace is trusted."""
        home, working_folder = home_of(self.paths, self.settings), folder / self.repository.prefix
        if not home.trusts(working_folder) and home.trusts(self.repository.workspace):
            home.mark_trusted(working_folder)


def is_there(folder: str) -> bool:
    return bool(folder) and furnishing.is_furnished(Path(folder))


def branch_name(title: str) -> str:
    """The random end keeps agents that share a repository apart."""
    letters = "".join(each for each in unicodedata.normalize("NFKD", title.lower()) if not unicodedata.combining(each))
    words = "-".join(re.findall(r"[^\W_]+", letters)[:_WORDS_IN_A_NAME])[:40].strip("-")
    return f"heartbeat/{words or 'work'}-{os.urandom(3).hex()}"


def commit_message(request: str) -> str:
    text = request.strip()
    subject = one_line(text.partition("\n")[0], 72) or "Work of an agent"
    return f"{subject}\n" if subject == text or not text else f"{subject}\n\n{text[:2000]}\n"
