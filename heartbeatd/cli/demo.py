"""`heartbeatctl demo`: a tour with the real Claude Code and a scripted model."""

import os
import select
import shlex
import signal
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError, UsageError
from heartbeatd.base.paths import program
from heartbeatd.cli.common import say
from heartbeatd.testing import Answer, Call, Request, Sandbox, Say, ScriptedModel

_NOTE = "Written by the real Claude Code, on the orders of a script.\n"
_STOPS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "It runs in a temporary HOME, uses none of your login or settings, and leaves nothing behind."
    parser.add_argument("--web", action="store_true", help="serve the web page with four agents, until Ctrl-C")
    parser.add_argument("--port", metavar="N", type=int, default=0, help="with --web, the port; default: a free one")


def run(arguments: Namespace) -> None:
    if arguments.port and not arguments.web:
        raise UsageError("cannot use --port: it is the web page's. Add --web")
    say("The daemon and Claude Code are real. The model is scripted: it is a local stand-in")
    say("with fixed answers, so no account is used and nothing leaves this machine.")
    if arguments.web:
        with suppress(KeyboardInterrupt):
            _serve(arguments.port)
    else:
        _tour()


def _serve(port: int) -> None:
    from heartbeatd.cli.web import need_libraries
    from heartbeatd.demo.stage import staged

    need_libraries()
    for number in _STOPS:
        signal.signal(number, _stop)
    say("\nStarting four agents…")
    sys.stdout.flush()
    with staged(port) as stage:
        command = shlex.join(
            ["env", "-i", f"HOME={stage.sandbox.home}", str(program("heartbeatctl")), "web", "--print"]
        )
        say(f"\nA link works once. For another, press Enter here, or run\n  {command}")
        say("Ctrl-C ends the demo. Open:\n")
        print(stage.link(), flush=True)
        keyboard = [0] if os.isatty(0) else []
        while True:
            if select.select(keyboard, [], [], 1)[0]:
                if os.read(0, 1024):
                    print(stage.link(), flush=True)
                else:
                    keyboard = []
            stage.tend()


def _stop(*_: object) -> None:
    for number in _STOPS:  # A second signal must not cut the clearing up short.
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _tour() -> None:
    with tempfile.TemporaryDirectory() as root, ScriptedModel() as model, Sandbox(Path(root), model) as sandbox:
        note = sandbox.workspace("demo") / "note.txt"
        model.script = lambda request: _answer(request, note)
        say("\n$ heartbeatd demo &")
        sandbox.start("demo")
        say("\n$ echo 'what is 2+2' >> inbox.jsonl; tail -n 1 outbox.jsonl")
        sandbox.append("demo", "what is 2+2\n")
        sandbox.wait_for(lambda: sandbox.outbox("demo"))
        say((sandbox.state("demo") / "outbox.jsonl").read_text().rstrip())
        _show(sandbox, "send", "demo", "--wait", "write a note")
        say(f"\n$ cat note.txt\n{note.read_text().rstrip()}")
        _show(sandbox, "history", "demo")
        _show(sandbox, "status")
    say("\nFor a real agent: heartbeatctl init coder --start")


def _answer(request: Request, note: Path) -> Answer:
    if "2+2" in request.message:
        return Say("4")
    return Say("I wrote note.txt.") if request.step else Call("Write", {"file_path": str(note), "content": _NOTE})


def _show(sandbox: Sandbox, *arguments: str) -> None:
    say(f"\n$ heartbeatctl {shlex.join(arguments)}")
    done = sandbox.ctl(*arguments, check=False)
    if done.returncode:
        raise HeartbeatError(f"cannot finish the demo: {done.stderr}")
    say(done.stdout.rstrip())
