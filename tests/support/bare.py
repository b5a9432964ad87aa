"""Claude Code in a terminal, with none of the daemon."""

import json
import os
import subprocess
import threading
import uuid
from contextlib import suppress

from heartbeatd.claude.terminal import Terminal
from heartbeatd.testing import find_claude, prepare_home


class Bare:
    def __init__(self, sandbox):
        self.root, self.wait_for = sandbox.root, sandbox.wait_for
        self.home, self.work = sandbox.root / "bare-home", sandbox.root / "bare-work"
        self.work.mkdir()
        self.env = prepare_home(self.home, sandbox.model.url, [self.work]) | {"CLAUDE_CODE_MAX_RETRIES": "0"}
        self.argv = [find_claude(), "--model", "sonnet", "--permission-mode", "acceptEdits", "--name", "bare"]

    def launch(self, prompt, hooks, **settings):
        """`hooks` has a shell command for each event."""
        hooks = {event: [{"hooks": [{"type": "command", "command": command}]}] for event, command in hooks.items()}
        self.id, self.output = str(uuid.uuid4()), b""
        ours, theirs = os.openpty()
        self.process = subprocess.Popen(
            [*self.argv, "--session-id", self.id, "--settings", json.dumps({"hooks": hooks, **settings}), "--", prompt],
            env=self.env,
            cwd=self.work,
            start_new_session=True,
            preexec_fn=Terminal.become_controlling,
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        )
        os.close(theirs)
        threading.Thread(target=self._drain, args=(ours,), daemon=True).start()
        return self

    def end(self):
        self.process.terminate()
        self.process.wait(60)

    def _drain(self, fd):
        with suppress(OSError), open(fd, "rb", buffering=0) as terminal:
            while data := terminal.read(65536):
                self.output += data
