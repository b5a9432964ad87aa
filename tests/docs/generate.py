"""Rewrites the parts of the docs that are made from the code. `make docs` runs it, and a test checks for drift."""

import argparse
import json
import re
import textwrap
from pathlib import Path

import msgspec

from heartbeatd import __main__ as daemon
from heartbeatd import cli
from heartbeatd.claude.turn import TRANSITIONS, has_ended
from heartbeatd.config.agent import Settings
from heartbeatd.config.files import settings_of
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.config.values import Duration, Size
from heartbeatd.gateway import __main__ as gateway
from heartbeatd.supervisor.remedies import BLOCKS

PROJECT = Path(__file__).parents[2]
PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(header, rows):
    lines = ["| " + " | ".join(str(cell).replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) + "\n"


def command(parser, depth=2):
    verbs = next((each.choices for each in parser._actions if isinstance(each, argparse._SubParsersAction)), {})
    arguments = [each for each in parser._actions if each.dest != "help" and each.choices is not verbs]
    if parser.prog == "heartbeatctl":
        return "".join(command(each) for each in verbs.values())
    usage, rows = [parser.prog], []
    for each in arguments:
        value = each.metavar or ("|".join(each.choices) if each.choices else each.dest.upper())
        spelt = f"{', '.join(each.option_strings)} {value * (each.nargs != 0)}".strip()
        usage += [f"[{value}]" if each.nargs in ("?", "*") else value] * (not each.option_strings)
        rows += [(f"`{spelt}`", each.help)] * (value != "NAME")
    about = textwrap.fill(" ".join(filter(None, (parser.description, parser.epilog))), 120, break_on_hyphens=False)
    text = f"{'#' * depth} {' '.join(usage)}\n\n{about}\n\n" + (table(("Argument", "Meaning"), rows) + "\n") * bool(
        rows
    )
    return text + "".join(command(each, depth + 1) for each in verbs.values())


def settings(kind):
    def spell(value):
        if value is msgspec.NODEFAULT:
            return "required"
        shown = json.dumps(str(value) if isinstance(value, Duration | Size) else value)
        return "" if value in ("", None) else f"`{shown}`"

    sections = {"": []}
    known = dict(settings_of(kind))
    for key, setting in known.items():
        if not any(other.startswith((f"{key}.", f"{key}[].")) for other in known):
            section, _, name = key.rpartition(".")
            sections.setdefault(section, []).append((f"`{name}`", spell(setting.default), setting.description))
    titles = {name: f"`[[{name[:-2]}]]`" if name.endswith("[]") else f"`[{name}]`" for name in sections}
    return "".join(
        f"### {titles[name] if name else 'Top level'}\n\n{table(('Key', 'Default', 'Meaning'), rows)}\n"
        for name, rows in sections.items()
        if rows
    )


def state_diagram():
    edges = {}
    for state, row in TRANSITIONS.items():
        for event, target in row.items():
            edges.setdefault((state, target), []).append(event)
    lines = [f"    {state} --> {target}: {', '.join(events)}" for (state, target), events in edges.items()]
    lines += [f"    {end} --> [*]" for end in dict.fromkeys(target for _, target in edges) if has_ended(end)]
    return "```mermaid\nstateDiagram-v2\n    [*] --> starting\n" + "\n".join(lines) + "\n```\n"


def blocks():
    names = {"name": "NAME", "runtime": "the runtime folder"}
    rows = [(f"`{cause}`", reason, remedy.format(**names)) for cause, (reason, remedy) in BLOCKS.items()]
    return table(("Cause", "Reason", "Remedy"), rows)


PARTS = {
    "commands": lambda: command(daemon.parser()) + command(gateway.parser()) + command(cli.parser()),
    "agent_settings": lambda: settings(Settings),
    "gateway_settings": lambda: settings(GatewaySettings),
    "state_diagram": state_diagram,
    "blocks": blocks,
}


def pages():
    return [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]


def regenerated(page):
    return PART.sub(lambda found: f"{found[1]}{PARTS[found[2]]()}{found[3]}", page.read_text())


if __name__ == "__main__":
    for path in pages():
        path.write_text(regenerated(path))
