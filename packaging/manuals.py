"""`manuals.py PREFIX` writes each program's man page and shell completions under PREFIX/share, from its parser."""

import re
import sys
import tomllib
from argparse import Action, ArgumentParser, _SubParsersAction
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import shtab
from argparse_manpage.manpage import Manpage

from heartbeatd import __version__

HERE = Path(__file__).resolve().parent
COMPLETIONS = {
    "bash": "bash-completion/completions/{}",
    "zsh": "zsh/vendor-completions/_{}",
    "fish": "fish/vendor_completions.d/{}.fish",
}
# Reading the files takes a few milliseconds; starting heartbeatctl would be felt at each Tab.
_CONFIG = "${XDG_CONFIG_HOME:-$HOME/.config}/heartbeat"
_POOLS = r"sed -n 's/^.pools[.]\([A-Za-z0-9_-]*\).*/\1/p'"
_NAMES = (
    f"""(find "{_CONFIG}/agents" -maxdepth 1 -name '*.toml' -printf '%f\\n'; {_POOLS} "{_CONFIG}/gateway.toml") """
    "2>/dev/null | cut -d. -f1"
)
AGENTS = {
    "bash": "_heartbeat_agents",
    "zsh": "_heartbeat_agents",
    "fish": "(__heartbeat_agents)",
    "preamble": {
        "bash": f'_heartbeat_agents() {{ compgen -W "$( {_NAMES})" -- "$1"; }}',
        "zsh": f"_heartbeat_agents() {{ compadd -- $( {_NAMES}) }}",
        "fish": "function __heartbeat_agents\n"
        "  set -q XDG_CONFIG_HOME; or set -l XDG_CONFIG_HOME ~/.config\n"
        "  for file in $XDG_CONFIG_HOME/heartbeat/agents/*.toml; basename $file .toml; end\n"
        f"  {_POOLS} $XDG_CONFIG_HOME/heartbeat/gateway.toml 2>/dev/null\n"
        "end",
    },
}


def main(prefix: str) -> None:
    scripts = tomllib.loads((HERE.parent / "pyproject.toml").read_text())["project"]["scripts"]
    for name, entry in scripts.items():
        parser = import_module(entry.partition(":")[0]).parser()
        for argument in (argument for each in family_of(parser) for argument in each._actions):
            if values := values_of(argument):
                argument.complete = values  # type: ignore[attr-defined]
        files = {path.format(name): shtab.complete(parser, shell) for shell, path in COMPLETIONS.items()}
        files[f"man/man1/{name}.1"] = man_page(parser, [other for other in scripts if other != name])
        for path, text in files.items():
            (file := Path(prefix, "share", path)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)


def family_of(parser: ArgumentParser) -> Iterator[ArgumentParser]:
    """The parser, and then those of its verbs at any depth."""
    yield parser
    for argument in parser._actions:
        if isinstance(argument, _SubParsersAction):
            for verb in argument.choices.values():
                yield from family_of(verb)


def values_of(argument: Action) -> object:
    if argument.dest == "name":
        return AGENTS
    if argument.metavar == "TEXT":
        return {"zsh": "( )"}  # Otherwise zsh lists an option that could come here, but does not complete it.
    return {"DIR": shtab.DIRECTORY, "FILE": shtab.FILE}.get(str(argument.metavar))


def man_page(parser: ArgumentParser, siblings: list[str]) -> str:
    for verb in list(family_of(parser))[1:]:
        verb.description = verb.epilog  # Its summary is printed anyway, and its epilog is not.
    page = Manpage(parser, format="single-commands-section")
    summary = re.split(r"[.:]", parser.description or "")[0]
    page.description = summary[0].lower() + summary[1:]
    page.source, page.manual = f"heartbeatd {__version__}", "User Commands"
    page.parse_include(HERE / "man-sections")
    related = [*(f"{name} (1)" for name in sorted(siblings)), "journalctl (1)", "systemctl (1)"]
    page.add_section("see also", "<", ",\n".join(f".BR {each}" for each in related) + "\n")
    # A command that is hyphenated or stretched cannot be copied.
    return str(page).replace("\n.SH NAME", "\n.nh\n.ad l\n.SH NAME", 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
