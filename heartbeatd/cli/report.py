"""`heartbeatctl report`: an agent's last 24 hours."""

from argparse import ArgumentParser, Namespace

from heartbeatd.cli import common
from heartbeatd.client.agent import Client
from heartbeatd.plugins.schedule import daily_report
from heartbeatd.plugins.schedule.state import load_tasks, load_timetable


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "It is made afresh. Each cycle also saves it as report.md in the agent's state folder."
    common.add_name(parser)
    common.add_json(parser)


def run(arguments: Namespace) -> None:
    client = Client.existing(arguments.name)
    paths, is_running = client.paths, client.status().state != "stopped"
    facts = daily_report.Facts(client.ledger(), load_timetable(paths), load_tasks(paths), is_running)
    text = daily_report.render(paths, client.settings, facts)
    value = {"agent": client.name, "report": text, "phases": facts.timetable.phases}
    common.print_result(arguments.json, value, text.rstrip())
