"""Housekeeping on request, from outside the daemon. Whoever holds the agent's lock does it, so no run is under way."""

import time

import msgspec

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.client.agent import Client
from heartbeatd.mail.queue import Queue
from heartbeatd.mail.status import live_status
from heartbeatd.plugins.handover import health
from heartbeatd.plugins.memory import housekeeping
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.housekeeping import Report
from heartbeatd.store.locks import locked

_PATIENCE = 30


def tidy(client: Client, dry_run: bool = False) -> Report:
    if dry_run:
        return _tidy_here(client, dry_run)
    give_up = time.monotonic() + _PATIENCE
    while not live_status(client.paths.status):
        with locked(client.paths.lock, patience=0.1) as held:
            if held:
                return _announced(client, _tidy_here(client, dry_run))
        if time.monotonic() > give_up:
            raise HeartbeatError(f"cannot tidy {client.name}: another program holds {client.paths.lock}. Try again")
    return _by_the_daemon(client)


def _by_the_daemon(client: Client) -> Report:
    """It answers a command at once, so the report is asked for until there is one."""
    report, pause = msgspec.json.decode(client.command("tidy"), type=Report), 0.02
    while report.ticket:
        time.sleep(pause)
        pause = min(2 * pause, 1)
        if not live_status(client.paths.status):
            raise HeartbeatError(f"cannot tidy {client.name}: it stopped meanwhile. Nothing is lost; try again")
        report = msgspec.json.decode(client.command("report on tidying", ticket=report.ticket), type=Report)
    return report


def _tidy_here(client: Client, dry_run: bool) -> Report:
    settings = client.settings
    folder = Folder.of(client.paths, settings)
    return housekeeping.tidy(folder, settings.persona, settings.local(time.time()).date(), dry_run)


def _announced(client: Client, report: Report) -> Report:
    if report.moved:
        queue = Queue(client.paths, client.io_dir, client.settings.notify)
        shown = health.examine(client.paths, client.settings, health.last_context(queue.ledger, queue.history))
        with queue.change() as ledger:
            queue.notice(ledger, f"{report.notice}\n\n{health.card(shown)}")
        queue.flush()
    return report
