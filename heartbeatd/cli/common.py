"""Arguments and output that the verbs share. Users' text is made printable here, so it never acts on the terminal."""

import json
import os
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from heartbeatd.base.errors import HeartbeatError, UsageError, describe
from heartbeatd.base.paths import agent_names, gateway_settings
from heartbeatd.base.text import one_line, printable
from heartbeatd.client.agent import Client
from heartbeatd.config.values import Duration

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

    from heartbeatd.mail.status import Status

T = TypeVar("T")

NO_AGENTS = "There are no agents yet. Make one: heartbeatctl init NAME --start"
_COLOURS = {
    **dict.fromkeys(("idle", "reply", "ok", "done"), "green"),
    **dict.fromkeys(("busy", "starting"), "cyan"),
    **dict.fromkeys(("paused", "cancelled", "alert", "warning"), "yellow"),
    **dict.fromkeys(("blocked", "gave_up", "refused", "failed", "could_not_check"), "red"),
}
_COLOURED_COLUMNS = ("STATE", "OUTCOME")


def add_name(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the agent")


def add_name_or_all(parser: ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument("name", metavar="NAME", nargs="?", help="the agent; default: all")
    either.add_argument("--all", action="store_true", help="all agents, as without a name")


def add_actions(parser: ArgumentParser, take_a_name: bool = True, **summaries: str) -> dict[str, ArgumentParser]:
    """A verb's own verbs."""
    actions = parser.add_subparsers(dest="action", metavar="ACTION", title="actions", required=True)
    parsers = {}
    for action, summary in summaries.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        each = parsers[action] = actions.add_parser(action, help=summary, description=description)
        each.set_defaults(parser=each)  # For an error to name its options.
        if take_a_name:
            add_name(each)
    return parsers


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def duration(text: str) -> float:
    try:
        return Duration.parse(f"{text}s" if text.replace(".", "", 1).isdecimal() else text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def clients(name: str | None) -> list[Client]:
    """With no name, all agents and then all pools."""
    if name is not None:  # An empty variable in a script must not stand for all.
        return [Client.existing(name)]
    names = agent_names()
    if gateway_settings().exists():
        from heartbeatd.config.pools import pool_names

        names += pool_names()
    return [Client(each) for each in names]


def for_each(chosen: Sequence[Client], work: Callable[[Client], T]) -> Iterator[T]:
    """One agent's trouble does not keep the others from their turn. It is raised at the end."""
    troubles = []
    for client in chosen:
        try:
            yield work(client)
        except (HeartbeatError, OSError) as error:
            if len(chosen) == 1:
                raise
            troubles.append(f"{client.name}: {describe(error)}")
    if troubles:
        raise HeartbeatError("\n".join(troubles))


def member_at(agent: str, host: str) -> str:
    return f"{agent}@{host}" if host else agent


def members_of(pool: "Status") -> str:
    return ", ".join(f"{member_at(each.name, each.host)} {each.state}" for each in pool.members) or "none"


def say(text: str) -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def agrees(question: str, by_default: bool = False) -> bool:
    """Ask at the terminal. With none, or at Ctrl-D, the answer is no."""
    if not sys.stdin.isatty():
        return False
    print(question, "[Y/n] " if by_default else "[y/N] ", end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    return by_default if line.isspace() else line.strip().lower() in ("y", "yes")


def agrees_to_pay(question: str, what: str) -> bool:
    """For a verb that has a `--yes`."""
    if not sys.stdin.isatty():
        raise UsageError(f"cannot ask before {what}: there is no terminal. Add --yes to go ahead")
    return agrees(question)


def stop_as_at_ctrl_c() -> None:
    """At SIGTERM and SIGHUP too, so that a verb cleans up."""
    import signal

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)


def as_json(value: object) -> Any:
    """Plain data with every field, since a program should not have to know our defaults."""
    if isinstance(value, msgspec.Struct):
        return dict(zip(value.__struct_encode_fields__, map(as_json, msgspec.structs.astuple(value)), strict=True))
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    return [as_json(item) for item in value] if isinstance(value, list | tuple) else value


def print_result(wants_json: bool, value: object, text: str) -> None:
    """The value for a program, or the text for a person."""
    if wants_json:
        print_json(value)
    else:
        say(text)


def print_json(value: object) -> None:
    print(json.dumps(as_json(value), indent=2), flush=True)


def print_json_list(values: Iterable[object]) -> None:
    """Prints what `print_json` would for a list, holding one value at a time."""
    is_first = True
    for value in values:
        item = json.dumps(as_json(value), indent=2).replace("\n", "\n  ")
        print("[" if is_first else ",", item, sep="\n  ", end="")
        is_first = False
    print("[]" if is_first else "\n]", flush=True)


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    plain = bool(os.environ.get("NO_COLOR"))
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, color_system=None if plain else "auto")


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """On a terminal the last column is cut to fit."""
    if sys.stdout.isatty():
        console().print(rich_table(header, rows))
        return
    cells = [list(header), *([one_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def rich_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> "Table":
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, collapse_padding=True, padding=(0, 2), expand=True)
    for title in header:
        table.add_column(title, no_wrap=True, overflow="ellipsis", ratio=1 if title == header[-1] else None)
    for row in rows:
        cells = dict(zip(header, map(str, row), strict=True))
        colours = {title: _COLOURS.get(cells[title], "") for title in _COLOURED_COLUMNS if title in cells}
        table.add_row(*(Text(one_line(text), colours.get(title, "")) for title, text in cells.items()))
    return table


def format_fields(*fields: tuple[str, object]) -> str:
    shown = [(label, str(value)) for label, value in fields if value]
    width = max(len(label) for label, _ in shown) + 2
    return "\n".join(f"{label + ':':<{width}}" + value.replace("\n", "\n" + " " * width) for label, value in shown)


def print_fields(*fields: tuple[str, object]) -> None:
    say(format_fields(*fields))


def when(moment: float | None) -> str:
    """The time of day if it is today, else the date too."""
    if not moment:
        return "-"
    local = time.localtime(moment)
    return time.strftime("%H:%M" if local[:3] == time.localtime()[:3] else "%m-%d %H:%M", local)
