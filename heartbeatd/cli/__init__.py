"""`heartbeatctl`. Only the module of the verb in use is imported, which keeps every command quick to start.

A verb's module has `add_arguments(parser, verb)` and `run(arguments)`.
"""

import argparse
import gc
import os
import re
import sys
from contextlib import suppress
from importlib import import_module
from types import ModuleType

from heartbeatd import __version__
from heartbeatd.base.errors import UsageError, exit_status_of, suggest
from heartbeatd.base.libraries import load_without, putting_off

# For each verb, under its heading in the help: its module, and what it does.
_GROUPS = {
    "start here": {
        "init": ("init", "create an agent: its settings, workspace and inbox"),
        "send": ("send", "send a message, and optionally wait for the reply"),
        "chat": ("chat", "talk with an agent, see its steps and answer its requests"),
        "status": ("status", "show what all agents, or one, are doing"),
        "doctor": ("doctor", "check the set-up, and say how to mend it"),
    },
    "see what happens": {
        "web": ("web", "open the web page, signed in"),
        "watch": ("watch", "follow what an agent does, step by step"),
        "history": ("history", "list past runs"),
        "show": ("show", "show one message: its attempts, tools and reply"),
        "usage": ("usage", "show tokens and cost by day and agent"),
        "report": ("report", "sum up the last 24 hours"),
        "logs": ("logs", "show the journal"),
        "attach": ("attach", "watch the live Claude Code screen, or answer a dialog"),
    },
    "steer": {
        "approve": ("control", "allow a waiting permission request"),
        "deny": ("control", "refuse a waiting permission request"),
        "cancel": ("control", "cancel a queued or running message, or dismiss a failed one"),
        "retry": ("control", "send a failed message again"),
        "pause": ("control", "start no more runs until resumed"),
        "resume": ("control", "undo pause, and test a block at once"),
    },
    "give it work": {
        "task": ("task", "add, list, finish or answer tasks"),
        "job": ("job", "add, list, run or remove scheduled jobs"),
        "beat": ("beat", "run the heartbeat cycle now"),
        "trigger": ("trigger", "fire an event of your own for the event hooks"),
        "work": ("work", "list, diff, merge or discard an agent's branches"),
    },
    "its memory": {
        "memory": ("memory", "search, add, forget or tidy memories, and list facts"),
        "health": ("health", "show context, memory, advisor and unfinished work"),
        "eval": ("eval", "test blindly whether memory, a file or a setting helps"),
    },
    "set up": {
        "demo": ("demo", "try it offline, with a scripted model and no account"),
        "install": ("install", "put the systemd user units in place"),
        "gateway": ("gateway", "set up, test and inspect the chat and webhook gateway"),
        "pool": ("pool", "give several agents one name and one queue"),
        "sandbox": ("sandbox", "list what a confined agent reaches, or run a command there"),
        "adopt": ("adopt", "take over a claude-heartbeat folder"),
        "remove": ("remove", "stop an agent for good; data is kept unless --purge"),
        "uninstall": ("install", "stop all agents and remove the units; data is kept"),
    },
}
VERBS = {verb: about for group in _GROUPS.values() for verb, about in group.items()}

_NOT_FOR_A_POOL = ("report", "beat", "task", "job", "trigger", "health", "memory", "attach", "sandbox", "eval")
_OF_SYSTEMCTL = ("start", "stop", "restart", "reload", "enable", "disable")
_CALLED_HERE = {"version": "--version", "list": "status", "create": "init", "delete": "remove"}
_NEED_NO_CLEARING_UP = ("status", "send")  # Scripts run them often, and Python's own exit is a part of their time.

_EXAMPLES = """\
examples:
  heartbeatctl init coder --preset coder --workspace ~/src/app --start
  heartbeatctl send coder --wait "summarise README.md"
  heartbeatctl status
  systemctl --user reload heartbeat@coder    # likewise start, stop and restart

`heartbeatctl COMMAND --help` says more about each.
Exit status: 0 done, 1 failed, 2 wrong usage, 78 bad settings."""


class _Help(argparse.HelpFormatter):
    """argparse makes one for every argument, and would import shutil and its compressors to learn the width."""

    def __init__(self, prog: str) -> None:
        given = os.environ.get("COLUMNS", "")
        columns = int(given) if given.isdecimal() else 0
        with suppress(OSError):
            columns = columns or os.get_terminal_size(1).columns
        super().__init__(prog, width=(columns or 80) - 2)


class _GroupedHelp(_Help, argparse.RawDescriptionHelpFormatter):
    """argparse can list verbs only in one block."""

    def _format_action(self, action: argparse.Action) -> str:
        if action.dest != "verb":
            return super()._format_action(action)
        return "\n".join(
            f"  {title}:\n" + "".join(f"    {verb:<11}{summary}\n" for verb, (_, summary) in group.items())
            for title, group in _GROUPS.items()
        )


def parser(with_arguments: bool = True) -> argparse.ArgumentParser:
    """For the help and the reference. A command that is run needs only `_parser_of` its verb."""
    top = argparse.ArgumentParser(
        prog="heartbeatctl",
        description="Set up, talk to and control heartbeatd agents.",
        epilog=_EXAMPLES,
        formatter_class=_GroupedHelp,
    )
    top.add_argument("--version", action="version", version=f"heartbeatctl {__version__}")
    verbs = top.add_subparsers(dest="verb", metavar="COMMAND", title="commands", required=True)
    for verb, (_, summary) in VERBS.items():
        sub = verbs.add_parser(verb, help=summary, formatter_class=_Help)
        if with_arguments:
            _fill(sub, verb)
    return top


def _parser_of(verb: str) -> argparse.ArgumentParser:
    alone = argparse.ArgumentParser(prog=f"heartbeatctl {verb}", formatter_class=_Help)
    _fill(alone, verb)
    return alone


def _fill(parser: argparse.ArgumentParser, verb: str) -> None:
    summary = VERBS[verb][1]
    parser.description = f"{summary[0].upper()}{summary[1:]}."
    _module_of(verb).add_arguments(parser, verb)


def _module_of(verb: str) -> ModuleType:
    return import_module(f"{__name__}.{VERBS[verb][0]}")


def main() -> int:
    gc.set_threshold(100_000)  # Collecting while modules load only slows the start.
    for stream, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, stream) is None:  # The caller has closed it.
            setattr(sys, stream, open(os.devnull, mode))  # noqa: SIM115
    # A reply can hold any character, whatever the locale.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    vars(argparse)["_"] = lambda phrase: phrase  # It would load `locale`, and look for a translation of each.
    with putting_off("ipaddress", "json", "msgspec.inspect", "textwrap"):  # Slow to load, and seldom used.
        load_without("msgspec", "typing_extensions")
        import_module("heartbeatd.cli.common")
    argv = sys.argv[1:] or ["--help"]
    status = exit_status_of(lambda: _run(argv), "heartbeatctl")
    try:
        sys.stdout.flush()
    except OSError:  # That has been dealt with, but Python would try again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if argv[0] in _NEED_NO_CLEARING_UP:
        os._exit(status)
    gc.freeze()  # Spares the collections at exit.
    return status


def _run(argv: list[str]) -> int | None:
    if argv[0] == "help":
        argv = [*argv[1:], "--help"]
    verb = argv[0]
    if verb in _OF_SYSTEMCTL:
        from heartbeatd.base.paths import is_name
        from heartbeatd.client.agent import Client

        unit = Client(argv[1]).unit if argv[1:] and is_name(argv[1]) else "heartbeat@NAME"
        raise UsageError(f"cannot {verb}: that is systemd's work. Run: systemctl --user {verb} {unit}")
    if verb.startswith("-"):
        meant = parser(with_arguments=False).parse_known_args(argv)[0].verb  # --help and --version end here.
        raise UsageError(f"cannot use {verb} there: options follow the command. See `heartbeatctl {meant} --help`")
    if verb not in VERBS:
        hint = f" Did you mean {_CALLED_HERE[verb]}?" if verb in _CALLED_HERE else suggest(verb, VERBS)
        raise UsageError(f"there is no command {verb!r}.{hint} See `heartbeatctl --help`")
    of_verb = _parser_of(verb)
    arguments, left = of_verb.parse_known_args(argv[1:], argparse.Namespace(verb=verb))
    # argparse settles an optional TEXT too early when an option comes between it and NAME.
    if getattr(arguments, "text", "") is None and len(words := [word for word in left if word != "--"]) == 1:
        is_text = "--" in left or words[0] == "-" or " " in words[0] or not words[0].startswith("-")
        if is_text:
            arguments.text, left = words[0], []
    if left:
        in_use = getattr(arguments, "parser", of_verb)
        options = re.findall(r"--[\w-]+", in_use.format_help())
        hint = suggest(left[0], options) if left[0].startswith("--") else " Quote text."
        raise UsageError(f"{' '.join(left)} is not expected.{hint} See `{in_use.prog} --help`")
    if verb in _NOT_FOR_A_POOL and arguments.name:
        from heartbeatd.client.agent import Client

        Client(arguments.name).need_an_agent(f"`{verb}`")
    status: int | None = _module_of(verb).run(arguments)
    sys.stdout.flush()
    return status
