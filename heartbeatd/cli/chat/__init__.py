"""`heartbeatctl chat`: a conversation with an agent, in the terminal or through a pipe."""

import os
import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import closing

from heartbeatd.base.errors import UsageError
from heartbeatd.base.text import decode
from heartbeatd.cli import common
from heartbeatd.cli.chat.dialogue import POLL, Dialogue, Shown
from heartbeatd.client.agent import Client
from heartbeatd.client.conversation import Conversation


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "Type /help in it. From a pipe, each line is sent when the one before it has been answered."
    common.add_name(parser)
    parser.add_argument("--thread", metavar="T", default="terminal", help="the thread to talk in (default: terminal)")


def run(arguments: Namespace) -> int:
    if not arguments.thread:
        raise UsageError("cannot chat: the thread's name is empty")
    with closing(Conversation(Client.existing(arguments.name), arguments.thread)) as conversation:
        is_typed = sys.stdin.isatty()
        dialogue = Dialogue(conversation, is_typed)
        if is_typed and sys.stdout.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
            from heartbeatd.cli.chat.screen import Screen

            Screen(dialogue).run()
            return 0
        _line_by_line(dialogue)
        return 1 if dialogue.had_trouble else 0


def _line_by_line(dialogue: Dialogue) -> None:
    for raw in sys.stdin.buffer:
        _print(dialogue.take(decode(raw)))
        if dialogue.is_over:
            return
        _wait(dialogue, until_asked=True)
    _wait(dialogue, until_asked=False)


def _wait(dialogue: Dialogue, until_asked: bool) -> None:
    while True:
        try:
            _print(dialogue.news())
            if not dialogue.conversation.open or (until_asked and dialogue.asked):
                return
            time.sleep(POLL)
        except KeyboardInterrupt:
            _print(dialogue.take("/cancel"))
            raise


def _print(shown: list[Shown]) -> None:
    for kind, text in shown:
        if kind in ("reply", "note"):
            common.say(text)
        elif kind != "step" or sys.stderr.isatty():
            common.warn(text)
