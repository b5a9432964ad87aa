"""`heartbeatctl report`: the last 24 hours of one agent, or of each."""

from argparse import ArgumentParser, Namespace
from typing import Any

from heartbeatd.cli import common
from heartbeatd.client.agent import Client
from heartbeatd.plugins.schedule import daily_report
from heartbeatd.plugins.schedule.state import load_tasks, load_timetable


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "It is made afresh. Each cycle also saves it as report.md in the agent's state folder."
    common.add_name_or_all(parser)
    common.add_json(parser)


def run(arguments: Namespace) -> None:
    agents = [client for client in common.clients(arguments.name) if not client.is_pool]
    reports: list[dict[str, Any]] = []
    try:
        reports += common.for_each(agents, _report)
    finally:
        if reports or not agents:
            text = "\n\n".join(each["report"].rstrip() for each in reports) or common.NO_AGENTS
            common.print_result(arguments.json, reports[0] if arguments.name else reports, text)


def _report(client: Client) -> dict[str, Any]:
    paths, is_running = client.paths, client.status().state != "stopped"
    facts = daily_report.Facts(client.ledger(), load_timetable(paths), load_tasks(paths), is_running)
    text = daily_report.render(paths, client.settings, facts)
    return {"agent": client.name, "report": text, "phases": facts.timetable.phases}
