"""A program in a real pseudo-terminal of 80 columns, and the screen that a person would see."""

import os
import select
import subprocess
import termios
from contextlib import suppress

import pyte

from heartbeatd.base.paths import program
from heartbeatd.claude.terminal import Terminal as SessionTerminal
from heartbeatd.claude.terminal import screen_text


class Terminal:
    def __init__(self, sandbox, *arguments, env=None):
        self._sandbox = sandbox
        self._ours, self._theirs = os.openpty()
        termios.tcsetwinsize(self._ours, (40, 80))
        self.output = b""
        self.process = subprocess.Popen(
            [program("heartbeatctl"), *arguments],
            env=sandbox.env | (env or {}),
            start_new_session=True,
            preexec_fn=SessionTerminal.become_controlling,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        os.close(self._theirs)

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._theirs)[3] & termios.ECHO)

    def read(self):
        while select.select([self._ours], [], [], 0)[0]:
            self.output += os.read(self._ours, 1 << 16)
        return self.output

    def screen(self):
        screen = pyte.Screen(80, 40)
        with suppress(TypeError):  # pyte does not know all of Claude Code's sequences.
            pyte.ByteStream(screen).feed(self.read())
        return "\n".join(line.rstrip() for line in screen.display).rstrip()

    def expect(self, words):
        self._sandbox.wait_for(lambda: words in screen_text(self.read()))

    def press(self, keys):
        os.write(self._ours, keys)

    def finish(self):
        self._sandbox.wait_for(lambda: self.read() is not None and self.process.poll() is not None)
        self.read()
        return self.process.returncode
