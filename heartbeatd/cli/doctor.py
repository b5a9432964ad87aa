"""`heartbeatctl doctor`: running the checks, and printing what they found."""

from argparse import ArgumentParser, Namespace

from heartbeatd.cli import common
from heartbeatd.gateway import checks
from heartbeatd.setup import doctor
from heartbeatd.setup.doctor.pools import of_pool
from heartbeatd.system import units


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "It changes nothing and makes no model request. Exit status 1 means that something is wrong."
    common.add_name(parser, optional=True)
    common.add_json(parser)


def run(arguments: Namespace) -> int:
    findings = {"host": list(doctor.of_host())}
    if old := units.outdated():
        text = f"{', '.join(old)}: written by another version"
        findings["host"].append(doctor.Finding("warning", "units", text, "heartbeatctl install"))
    for client in common.clients(arguments.name):
        if client.is_pool:
            findings[f"pool {client.name}"] = list(of_pool(client))
            continue
        findings[f"agent {client.name}"] = [*doctor.of_agent(client), *checks.of_routes(client)]
    if of_gateway := list(checks.of_gateway()):
        findings["gateway"] = of_gateway
    if arguments.json:
        common.print_json([{"about": about, **each._asdict()} for about, some in findings.items() for each in some])
    else:
        for about, some in findings.items():
            common.say(about)
            for each in some:
                text = f"{each.check}: {each.text}"
                if each.fix:
                    text += f"\nfix: {each.fix}"
                common.say(f"  {each.level:<8}" + text.replace("\n", f"\n{'':<10}"))
    return 1 if any(each.level == "problem" for some in findings.values() for each in some) else 0
