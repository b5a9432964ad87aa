"""`heartbeatctl demo`: a tour with the real Claude Code and a scripted model."""

import shlex
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.cli.common import say
from heartbeatd.testing import Answer, Call, Request, Sandbox, Say, ScriptedModel

_NOTE = "Written by the real Claude Code, on the orders of a script.\n"


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "It runs in a temporary HOME, uses none of your login or settings, and leaves nothing behind."


def run(arguments: Namespace) -> None:
    say("The daemon and Claude Code are real. The model is scripted: it is a local stand-in")
    say("with fixed answers, so no account is used and nothing leaves this machine.")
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
