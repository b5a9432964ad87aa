"""Man pages and completions, as the shells and `man` find them once the package is installed."""

import os
import select
import subprocess
import sys
from contextlib import contextmanager

import pytest

from heartbeatd.claude.terminal import screen_text
from heartbeatd.cli import VERBS
from heartbeatd.testing import ScriptedModel
from support.rig import PROJECT

SHELLS = {
    "bash": ("bash --norc", ". /usr/share/bash-completion/bash_completion"),
    "zsh": ("zsh -f", "autoload compinit; compinit"),
    "fish": ("fish", "set fish_autosuggestion_enabled 0"),
}
COMPLETED = {
    "heartbeatctl sen": "heartbeatctl send",
    "heartbeatctl send co": "heartbeatctl send coder",
    "heartbeatctl send coder --wa": "heartbeatctl send coder --wait",
    "heartbeatctl task li": "heartbeatctl task list",
    "heartbeatctl task list mo": "heartbeatctl task list monitor",
    "heartbeatctl init new --preset res": "heartbeatctl init new --preset research",
    "heartbeatctl init new --workspace proj": "heartbeatctl init new --workspace project",
    "heartbeatctl work me": "heartbeatctl work merge",
    "heartbeatctl history te": "heartbeatctl history team",
    "heartbeatd mo": "heartbeatd monitor",
}


def test_they_are_generated_for_every_program(tmp_path, programs):
    subprocess.run([sys.executable, PROJECT / "packaging/manuals.py", tmp_path], env={}, check=True)
    for name in programs:
        files = [*tmp_path.glob(f"**/{name}"), *tmp_path.glob(f"**/_{name}"), *tmp_path.glob(f"**/{name}.*")]
        assert ["version" in file.read_text() for file in files] == [True] * 4


@pytest.fixture(scope="module")
def host(new_host):
    with ScriptedModel() as model, new_host(model) as rig:
        (rig.home / "project").mkdir()
        for name in ("coder", "monitor"):
            rig.ctl("init", name)
        (rig.config / "gateway.toml").write_text('[pools.team]\nagents = ["coder"]\n')
        yield rig


@pytest.mark.packages
def test_the_man_pages_render(host, programs):
    pages = {name: host.run("man", "--warnings", name) for name in programs}
    for name, page in pages.items():
        assert page.stderr == ""
        assert all(words in page.stdout for words in (f"{name} - ", "--version", "FILES", "SEE ALSO"))
    assert all(f"heartbeatctl {verb}\n" in pages["heartbeatctl"].stdout for verb in VERBS)


@contextmanager
def typing_into(host, command):
    """Gives a function that types a line into a real terminal."""
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    shown = bytearray()

    def type_line(keys, until):
        def is_done():
            while select.select([ours], [], [], 0)[0]:
                shown.extend(os.read(ours, 1 << 16))
            return until()

        os.write(ours, f"{keys}\r".encode())
        host.wait_for(is_done)

    with subprocess.Popen(host.inside("setsid", "--ctty", "--wait", *command.split()), env={}, **streams):
        try:
            yield type_line
        finally:
            print(screen_text(bytes(shown)))
            os.close(ours)
            os.close(theirs)


@pytest.mark.packages
@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(host, programs, shell):
    command, set_up = SHELLS[shell]
    expected = COMPLETED | {f"{name} --ver": f"{name} --version" for name in programs}
    completed = {}
    with typing_into(host, command) as type_line:
        type_line(f"{set_up}; touch {shell}", until=(host.home / shell).exists)
        for number, typed in enumerate(expected):
            # Ctrl-A and Ctrl-E go to the ends of the line, so that it is echoed instead of run.
            file = host.home / f"{shell}{number}"
            type_line(f"{typed}\t\x01echo \x05 >{file}", until=lambda file=file: file.exists() and file.read_text())
            completed[typed] = file.read_text().strip().rstrip("/")
    assert completed == expected
