"""`heartbeatctl init`: making an agent, and starting its unit."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.claude.environment import inherited
from heartbeatd.cli.common import add_name, agrees, print_fields, say, warn
from heartbeatd.config.agent import Settings, load_settings
from heartbeatd.mail.status import live_status
from heartbeatd.setup import workspace
from heartbeatd.supervisor.remedies import describe_block
from heartbeatd.system import units


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "Nothing that exists is overwritten. The workspace is marked trusted in Claude Code's state file."
    add_name(parser)
    add_options(parser)


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--workspace", metavar="DIR", type=Path, help="the folder to work in; default: a new one")
    parser.add_argument("--model", metavar="M", default="", help="the model; default: sonnet")
    parser.add_argument(
        "--preset", choices=workspace.PRESETS, help="give it the tools and commands that such an agent needs"
    )
    parser.add_argument(
        "--allow", metavar="RULE", action="append", default=[], help='a permission rule, like "Bash(ls *)"'
    )
    parser.add_argument("--persona", action="store_true", help="write SOUL.md, USER.md and MEMORY.md to start from")
    parser.add_argument("--worktree", action="store_true", help="give each task a git branch and worktree of its own")
    parser.add_argument("--sandbox", action="store_true", help="confine it to its workspace, and allow all in there")
    parser.add_argument("--start", action="store_true", help="also install, enable and start the unit")


def choices_in(arguments: Namespace) -> workspace.Choices:
    folder = arguments.workspace and arguments.workspace.expanduser().resolve()
    if folder and folder.exists() and not folder.is_dir():
        raise HeartbeatError(f"cannot use {folder} as a workspace: it is not a folder")
    allow = list(dict.fromkeys((*workspace.rules_of(arguments.preset, arguments.sandbox), *arguments.allow)))
    tools = workspace.tools_of(arguments.preset, allow) if arguments.preset else []
    features = arguments.persona, arguments.worktree, arguments.sandbox
    return workspace.Choices(folder, arguments.model, tuple(allow), tuple(tools), *features)


def run(arguments: Namespace) -> None:
    paths = AgentPaths(arguments.name)
    workspace.refuse_name_of_a_pool(paths)
    choices = choices_in(arguments)
    folder, allow, tools = choices.workspace, choices.allow, choices.tools
    is_new_folder = folder and not folder.exists()
    check_repository(paths, folder, arguments.worktree)
    if workspace.initialise(paths, *choices):
        say(f"Created {paths.name}" + (f", and the empty folder {folder}." if is_new_folder else "."))
    else:
        say(f"{paths.name} exists already, and its settings were left as they are.")
        if folder or arguments.model or allow or arguments.worktree:
            warn(f"Your options were not applied. Edit {paths.settings}, or choose a new name.")
        if arguments.preset:
            warn(f"The preset is: allow = {json.dumps(allow)}")
            warn(f"Its tools are: tools = {json.dumps(tools)}")
    settings = load_settings(paths)
    inbox = settings.io_dir_of(paths) / "inbox.jsonl"
    print_fields(("Settings", paths.settings), ("Workspace", settings.workspace_of(paths)), ("Inbox", inbox))
    if settings.worktree.enabled:
        say(f"Each task gets a branch. Review them with: heartbeatctl work list {paths.name}")
    if settings.sandbox.enabled:
        explain_sandbox(paths, settings, arguments.preset)
    if arguments.persona:
        write_persona(paths, settings)
    say(f"Marked the workspace trusted in {workspace.trust(paths, settings)}.")
    if arguments.start:
        start(paths.unit)
        say(f'Started. Try: heartbeatctl send {paths.name} --wait "hello"')
    elif not live_status(paths.status):
        say(f"Start it with: heartbeatctl init {paths.name} --start")


def check_repository(paths: AgentPaths, folder: Path | None, wants_worktrees: bool) -> None:
    """Before anything is written. An agent that exists keeps its settings, whatever the options say."""
    from heartbeatd.setup.worktrees import need_repository, settings_even_if_removed

    settings = settings_even_if_removed(paths)
    is_new = not paths.settings.exists() and not paths.removed_settings.exists()
    if settings.worktree.enabled or (is_new and wants_worktrees):
        need_repository(paths, settings, folder if is_new and folder else settings.workspace_of(paths))


def explain_sandbox(paths: AgentPaths, settings: Settings, preset: str | None) -> None:
    from heartbeatd.plugins.sandbox.enclosure import has_sign_in
    from heartbeatd.setup.doctor.sandbox import of_hidden_repository

    say(f"It works in a sandbox. See what it reaches with: heartbeatctl sandbox {paths.name}")
    if preset:
        say(f"In [sandbox] hosts, a {preset} agent will want {workspace.PRESET_HOSTS[preset]}.")
    for finding in of_hidden_repository(paths, settings):
        warn(f"{finding.text}: {finding.fix}.")
    if not has_sign_in(paths, [*settings.claude.env, *inherited(settings.claude)]):
        block = describe_block(paths, "sandbox_login", "")
        warn(f"{block.reason}. {block.remedy}")


def write_persona(paths: AgentPaths, settings: Settings) -> None:
    from heartbeatd.plugins.memory.files import Folder

    written = Folder.of(paths, settings).write_templates()
    names = ", ".join(written)
    say(f"Wrote {names} in the workspace: edit them." if written else "Kept the persona files as they are.")
    if settings.persona.enabled is False:
        warn("They are not used while [persona] enabled is false.")


def start(*names: str) -> None:
    # Current units stay as they are: this shell's PATH may be poorer than the one that they record.
    for step in units.install(units.outdated() or units.missing()):
        say(step)
    units.activate()
    units.systemctl("enable", "--now", *names)
    if not units.lingers() and agrees("Keep it running after you log out (loginctl enable-linger)?", by_default=True):
        try:
            units.enable_lingering()
        except HeartbeatError as error:
            warn(str(error))
    if not units.lingers():
        warn(units.lingering_warning())
