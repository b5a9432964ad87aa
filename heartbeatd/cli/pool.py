"""`heartbeatctl pool`: making a pool with its members, and listing the pools."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError, UsageError
from heartbeatd.base.paths import AgentPaths, agent_names, expand, gateway_settings
from heartbeatd.base.text import count
from heartbeatd.cli import common, init
from heartbeatd.cli.common import say, warn
from heartbeatd.cli.gateway import reload_gateway
from heartbeatd.client.agent import Client
from heartbeatd.config.agent import load_settings
from heartbeatd.config.gateway import load_gateway_settings
from heartbeatd.config.pools import pool_names, pools, the_only_one
from heartbeatd.gateway.health import is_running
from heartbeatd.gateway.paths import UNIT, GatewayPaths
from heartbeatd.mail.status import live_status
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.setup import pools as pools_file
from heartbeatd.setup import workspace
from heartbeatd.setup.worktrees import need_repository, settings_even_if_removed
from heartbeatd.store import durable

_TIME_TO_RELOAD = 15
_MOST_MEMBERS = 100  # Each has a Claude Code process, so more is a slip of the hand.


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    actions = common.add_actions(
        parser,
        take_a_name=False,
        create="make the agents NAME-1, NAME-2… and the pool",
        list="show each pool with its members",
    )
    create = actions["create"]
    create.epilog = (
        "It can be repeated, also with a larger size. With no options, new members are set up like the first."
    )
    create.add_argument("name", metavar="NAME", help="the pool")
    create.add_argument("--size", metavar="N", type=int, required=True, help="how many members")
    init.add_options(create)
    common.add_json(actions["list"])


def run(arguments: Namespace) -> None:
    if arguments.action == "list":
        _list(arguments.json)
    else:
        _create(arguments)


def _list(wants_json: bool) -> None:
    statuses = [Client(name).status() for name in pool_names()]
    if wants_json:
        common.print_json(statuses)
    elif statuses:
        rows = [(each.agent, each.state, each.queued, len(each.running), common.members_of(each)) for each in statuses]
        common.print_table(("POOL", "STATE", "QUEUE", "RUNNING", "MEMBERS"), rows)
    else:
        say("There are no pools. Make one: heartbeatctl pool create NAME --size 3 --start")


def _create(arguments: Namespace) -> None:
    pool = AgentPaths(arguments.name)
    members = _members_for(pool, arguments.size)
    had_a_default = the_only_one()
    listed = pools().get(pool.name, ())
    names = list(dict.fromkeys((*listed, *(each.name for each in members))))
    text = pools_file.with_members(pools_file.read(), pool.name, names)  # First, as it may refuse.
    _make_members(pool, members, arguments)
    durable.make_folder(pool.state)
    durable.create(pool.state / "inbox.jsonl", b"")
    pools_file.write(text)
    say(f"The pool {pool.name} has {count(len(names), 'member')}: {', '.join(names)}.")
    common.print_fields(("Settings", gateway_settings()), ("Inbox", pool.state / "inbox.jsonl"))
    if len(names) > len(members):
        say("No member was taken out. For that: heartbeatctl remove MEMBER")
    unset = [key for key, choice in load_gateway_settings().agents() if not choice]
    if unset and had_a_default and not the_only_one():
        warn(f"{had_a_default} is no longer the only agent. Name it in gateway.toml, as {' and '.join(unset)}.")
    if reload_gateway():
        _wait_for_the_gateway(pool, names)
    _start(pool.name, members, arguments.start)


def _wait_for_the_gateway(pool: AgentPaths, members: list[str]) -> None:
    """So that the next command finds the pool as it is now."""
    give_up = time.monotonic() + _TIME_TO_RELOAD
    while not (status := live_status(pool.status)) or set(members) - {each.name for each in status.members}:
        if time.monotonic() > give_up:
            warn(f"The gateway has not taken up {pool.name} yet. See: heartbeatctl gateway status")
            return
        time.sleep(0.05)


def _members_for(pool: AgentPaths, size: int) -> list[AgentPaths]:
    """Whatever can be refused is, before anything is written."""
    if not 1 <= size <= _MOST_MEMBERS:
        raise UsageError(f"cannot make a pool of {size}: --size is from 1 to {_MOST_MEMBERS}")
    if pool.name in agent_names() or pool.removed_settings.exists():
        raise HeartbeatError(
            f"cannot make the pool {pool.name}: an agent has that name, and they would share a state folder. "
            f"Choose another, or run `heartbeatctl remove {pool.name} --purge`"
        )
    members = [AgentPaths(f"{pool.name}-{number}") for number in range(1, size + 1)]
    for member in members:
        workspace.refuse_name_of_a_pool(member)
    if gateway_settings().exists():
        load_gateway_settings()
    return members


def _make_members(pool: AgentPaths, members: list[AgentPaths], arguments: Namespace) -> None:
    old = [each for each in members if each.settings.exists() or each.removed_settings.exists()]
    choices = init.choices_in(arguments)
    if old and choices == workspace.Choices():
        choices = _choices_like(old[0])
    elif old:
        warn(f"Your options were not applied to {', '.join(each.name for each in old)}, whose settings exist.")
    if choices.has_worktrees and len(old) < len(members):
        # One repository for all. It is the pool's, so it outlasts any member.
        folder = choices.workspace or pool.default_workspace
        need_repository(pool, load_settings(pool), folder)
        choices = choices._replace(workspace=folder)
    for member in members:
        init.check_repository(member, choices.workspace, choices.has_worktrees)
    for member in members:
        shares_a_checklist = choices.workspace and member is not members[0]
        if workspace.initialise(member, *choices, beats_left_to=members[0].name if shares_a_checklist else ""):
            say(f"Created {member.name}.")
        settings = load_settings(member)
        if (arguments.persona or (choices.has_persona and member not in old)) and not shares_a_checklist:
            init.write_persona(member, settings)
        marked = workspace.trust(member, settings)
    _explain(pool.name, members, marked, arguments.preset)


def _choices_like(member: AgentPaths) -> workspace.Choices:
    settings = settings_even_if_removed(member)
    claude, folder = settings.claude, expand(settings.workspace) if settings.workspace else None
    features = Folder.of(member, settings).is_on(settings.persona), settings.worktree.enabled, settings.sandbox.enabled
    return workspace.Choices(folder, claude.model, claude.allow, claude.tools or (), *features)


def _explain(pool: str, members: list[AgentPaths], marked: Path, preset: str | None) -> None:
    first, last = members[0], members[-1]
    settings = load_settings(last)
    folder = settings.workspace_of(last)
    if first is not last and folder == load_settings(first).workspace_of(first):
        say(f"They share {folder}" + ("." if settings.heartbeat.every else f"; only {first.name} has a heartbeat."))
        if not settings.worktree.enabled:
            warn("They can change the same file at once. With [worktree] enabled, each task has its own copy.")
    if settings.worktree.enabled:
        say(f"Each task gets a branch. Review them with: heartbeatctl work list {pool}")
    if settings.sandbox.enabled:
        init.explain_sandbox(last, settings, preset)
    say(f"Marked the workspace trusted in {marked}.")


def _start(pool: str, members: list[AgentPaths], is_wanted: bool) -> None:
    stopped = [each.unit for each in members if not live_status(each.status)]
    if not is_running(GatewayPaths()):
        stopped.append(UNIT)
    if is_wanted:
        if stopped:
            init.start(*stopped)
        say(f'Started. Try: heartbeatctl send {pool} --wait "hello"')
    elif stopped:
        say(f"Start it with: heartbeatctl pool create {pool} --size {len(members)} --start")
