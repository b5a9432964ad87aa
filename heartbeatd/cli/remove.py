"""`heartbeatctl remove`: stopping an agent or a pool for good."""

import os
import signal
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import count
from heartbeatd.claude import litter
from heartbeatd.claude.environment import home_of
from heartbeatd.claude.home import id_prefix
from heartbeatd.cli.common import add_name, say, warn
from heartbeatd.cli.gateway import reload_gateway
from heartbeatd.client.agent import Client
from heartbeatd.config.gateway import load_gateway_settings
from heartbeatd.config.pools import pools, pools_of
from heartbeatd.mail.status import live_status
from heartbeatd.setup import pools as pools_file
from heartbeatd.setup.worktrees import leave_repository, settings_even_if_removed
from heartbeatd.store import durable
from heartbeatd.store.fence import NO_FENCE
from heartbeatd.store.locks import locked
from heartbeatd.system import units

_TIME_TO_STOP = 60


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "A workspace or io_dir of your own choosing is never deleted, nor is a branch that is not merged."
    add_name(parser)
    parser.add_argument(
        "--purge", action="store_true", help="also delete its settings, state, transcripts and own workspace"
    )


def run(arguments: Namespace) -> None:
    client = Client(arguments.name)
    paths = client.paths
    if client.is_pool:
        _remove_pool(client, arguments.purge)
        return
    if _is_a_removed_pool(client):
        _clear_pool(client, arguments.purge)
        return
    if not paths.removed_settings.exists():
        Client.existing(client.name)
    with suppress(HeartbeatError):  # There may be no manager, or no unit.
        units.systemctl("disable", "--now", paths.unit)
    if (status := live_status(paths.status)) and status.pid:
        os.kill(status.pid, signal.SIGTERM)
    with locked(paths.lock, _TIME_TO_STOP) as held:
        if not held:
            raise HeartbeatError(f"cannot remove {paths.name}: it did not stop. See `heartbeatctl status {paths.name}`")
        if arguments.purge:
            _purge(client)
        else:
            _retire(client)
    _leave_pools(client.name)


def _leave_pools(name: str) -> None:
    for pool in pools_of(name):
        others = [each for each in pools()[pool] if each != name]
        try:
            settings = load_gateway_settings()
            if not others and not settings.nats:
                warn(f"The pool {pool} has no member left, so its messages wait. To end it: heartbeatctl remove {pool}")
                continue
            pools_file.write(pools_file.with_members(pools_file.read(), pool, others))
        except HeartbeatError as error:
            warn(f"The pool {pool} still lists {name}: {error}")
            continue
        say(f"Took {name} out of the pool {pool}. Its threads move to other members.")
        reload_gateway()


def _remove_pool(client: Client, purge: bool) -> None:
    name, members = client.name, [each.name for each in client.workers()]
    if keys := [key for key, choice in load_gateway_settings().agents() if choice == name]:
        raise HeartbeatError(f"cannot remove the pool {name}: gateway.toml names it in {keys[0]}. Change that first")
    status = client.status()
    pools_file.write(pools_file.without(pools_file.read(), name))
    reload_gateway()
    say(f"Removed the pool {name}.")
    _clear_pool(client, purge, status.queued + len(status.running))
    if members:
        say(f"Its members stay as agents: {', '.join(members)}. `heartbeatctl remove MEMBER` stops one.")


def _is_a_removed_pool(client: Client) -> bool:
    """Only its state is left. A daemon that runs on without its settings is an agent all the same."""
    paths = client.paths
    if paths.settings.exists() or paths.removed_settings.exists() or not paths.state.is_dir():
        return False
    return not live_status(paths.status) or bool(client.ledger().pool)


def _clear_pool(client: Client, purge: bool, waiting: int = 0) -> None:
    paths = client.paths
    if not purge:
        say(f"Kept {paths.state}" + (f", with {count(waiting, 'unanswered message')}." if waiting else "."))
        say(f"`heartbeatctl remove {client.name} --purge` deletes it.")
        return
    with locked(paths.lock, _TIME_TO_STOP) as held:
        if not held:
            raise HeartbeatError(f"cannot delete {paths.state}: the gateway still uses it. Restart the gateway")
        NO_FENCE.remove(paths.state)
    say(f"Deleted {paths.state}")


def _retire(client: Client) -> None:
    paths = client.paths
    if waiting := client.status().queued:
        say(f"Unanswered, and kept: {count(waiting, 'message')}.")
    if paths.settings.exists():
        durable.rename(paths.settings, paths.removed_settings)
    say(f"Removed {client.name}. Its workspace is kept, and so are {paths.state} and {paths.removed_settings}.")
    say(f"`heartbeatctl init {client.name}` brings it back; `heartbeatctl remove {client.name} --purge` deletes it.")


def _purge(client: Client) -> None:
    paths = client.paths
    for kept in leave_repository(paths):
        say(kept)
    with suppress(HeartbeatError):
        home = home_of(paths, settings := settings_even_if_removed(paths))
        for trace in home.traces(id_prefix(paths.key)):
            home.remove_trace(trace)
        litter.sweep(home, paths, settings.workspace_of(paths), time.time(), logs_kept=0)
    folders = paths.default_workspace, paths.cache, paths.evaluations, paths.state
    for path in (*folders, paths.environment, paths.removed_settings, paths.settings):
        if not os.path.lexists(path):
            continue
        NO_FENCE.remove(path)
        say(f"Deleted {path}")
