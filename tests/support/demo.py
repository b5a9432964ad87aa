"""`heartbeatctl demo --web`, started as a user starts it."""

import subprocess
from contextlib import contextmanager

from heartbeatd.base.paths import program

BUSIEST = (
    "agents/coder/",
    "agents/coder/threads/discounts",
    "agents/monitor/schedule",
    "agents/monitor/schedule/checklist",
)


@contextmanager
def demo(folder):
    """The process, and what it printed up to its link. Its HOME and its temporary files are in `folder`."""
    env = {"HOME": str(folder), "TMPDIR": str(folder), "PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
    argv = [program("heartbeatctl"), "demo", "--web"]
    with subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = []
            while not printed or not printed[-1].startswith("http://"):
                line = process.stdout.readline()
                assert line, f"the demo ended after {printed}"
                printed.append(line.strip())
            yield process, printed
        finally:
            process.terminate()


def base_of(link):
    return link.partition("/ui/")[0] + "/ui/"
