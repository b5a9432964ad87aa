"""An agent's worktrees with real git, and shell commands in place of its runs."""

import subprocess
import time
from pathlib import Path

from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import DAY
from heartbeatd.config.agent import load_settings
from heartbeatd.mail.ledger import Entry
from heartbeatd.mail.message import Message
from heartbeatd.plugins.worktrees import clean_up
from heartbeatd.plugins.worktrees.workshop import Workshop
from heartbeatd.system.git import identity


class Workbench:
    def __init__(self, owner, name="coder", workspace=None, **worktree):
        self.owner, self.paths = owner, AgentPaths(name)
        self.paths.settings.parent.mkdir(parents=True, exist_ok=True)
        settings = {"workspace": str(workspace or owner.folder), "worktree": {"enabled": True, **worktree}}
        self.paths.settings.write_text("[persona]\nenabled = true\n")
        self.workshop = Workshop(self.paths, load_settings(self.paths, settings))

    def open(self, id="m", thread=""):
        entry = Entry(Message(id, "Mend the app", thread=thread))
        if not self.workshop.open(entry):
            self.workshop.make_spare()
            assert self.workshop.open(entry)
        work = self.workshop.file.read().opened_for(id)
        self.folder, self.branch = Path(work.folder), work.branch

    def shell(self, command):
        env, cwd = self.owner.env | identity("Run"), self.folder / self.workshop.repository.prefix
        done = subprocess.run(["sh", "-ec", command], cwd=cwd, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def run(self, command, id="m", thread=""):
        self.open(id, thread)
        self.output = self.shell(command)
        with self.workshop.file.change() as works:
            saved = self.workshop.save(works.opened_for(id), "Mend the app")
        self.workshop.close(id, "Mend the app")
        return saved

    def sweep(self):
        """When all has had its time."""
        return list(clean_up.sweep(self.workshop, time.time() + 15 * DAY))

    def changed(self):
        return self.owner.changed_on(self.branch)

    def kept(self, name):
        """What that file holds, on each branch that has it."""
        branches = [each for each in self.owner.branches() if self.owner.git("ls-tree", each, name)]
        return sorted(self.owner.git("show", f"{each}:{name}") for each in branches)

    def is_tidy(self):
        self.owner.git("fsck", "--strict")
        return len(self.owner.git("worktree", "list").splitlines()) == 1 and not any(self.paths.worktrees.iterdir())
