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

from heartbeatd import __version__
from heartbeatd.base.errors import UsageError, exit_status_of, suggest
from heartbeatd.base.libraries import load_without
from heartbeatd.base.paths import is_name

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


def parser(only: str | None = None) -> argparse.ArgumentParser:
    """The whole parser, or with `only` one that knows the arguments of just that verb."""
    top = argparse.ArgumentParser(
        prog="heartbeatctl",
        description="Set up, talk to and control heartbeatd agents.",
        epilog=_EXAMPLES,
        formatter_class=_GroupedHelp,
    )
    top.add_argument("--version", action="version", version=f"heartbeatctl {__version__}")
    verbs = top.add_subparsers(dest="verb", metavar="COMMAND", title="commands", required=True)
    for verb, (module, summary) in VERBS.items():
        if only == verb or only not in VERBS:
            description = f"{summary[0].upper()}{summary[1:]}."
            sub = verbs.add_parser(verb, help=summary, description=description, formatter_class=_Help)
            if only in (verb, None):
                import_module(f"{__name__}.{module}").add_arguments(sub, verb)
    return top


def main() -> int:
    gc.set_threshold(100_000)  # Collecting while modules load only slows the start.
    # A reply can hold any character, whatever the locale.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    load_without("msgspec", "typing_extensions")
    status = exit_status_of(lambda: _run(sys.argv[1:] or ["--help"]), "heartbeatctl")
    gc.freeze()  # Spares the collections at exit.
    return status


def _usage_of(verb: str) -> str:
    alone = argparse.ArgumentParser()
    import_module(f"{__name__}.{VERBS[verb][0]}").add_arguments(alone, verb)
    return alone.format_usage()


def _run(argv: list[str]) -> int | None:
    if argv[0] == "help":
        argv = [*argv[1:2], "--help"]
    verb = argv[0]
    if verb in _OF_SYSTEMCTL:
        from heartbeatd.client.agent import Client

        unit = Client(argv[1]).unit if argv[1:] and is_name(argv[1]) else "heartbeat@NAME"
        raise UsageError(f"cannot {verb}: that is systemd's work. Run: systemctl --user {verb} {unit}")
    if verb not in VERBS and not verb.startswith("-"):
        raise UsageError(f"there is no command {verb!r}.{suggest(verb, VERBS)} See `heartbeatctl --help`")
    top = parser(only=verb)
    arguments, left = top.parse_known_args(argv)
    # argparse settles an optional TEXT too early when an option comes between it and NAME.
    if getattr(arguments, "text", "") is None and len(words := [word for word in left if word != "--"]) == 1:
        is_text = "--" in left or words[0] == "-" or " " in words[0] or not words[0].startswith("-")
        if is_text:
            arguments.text, left = words[0], []
    if left:
        hint = " Quote text."
        if left[0].startswith("--"):
            hint = suggest(left[0], re.findall(r"--[\w-]+", _usage_of(verb))) or hint
        raise UsageError(f"cannot {verb}: {' '.join(left)} is not expected.{hint} See `heartbeatctl {verb} --help`")
    if verb in _NOT_FOR_A_POOL and arguments.name:
        from heartbeatd.client.agent import Client

        Client(arguments.name).need_an_agent(f"`{verb}`")
    status: int | None = import_module(f"{__name__}.{VERBS[verb][0]}").run(arguments)
    sys.stdout.flush()
    return status
