"""`heartbeatctl doctor`: running the checks, and printing what they found."""

from argparse import ArgumentParser, Namespace

from heartbeatd.base.errors import UsageError
from heartbeatd.cli import common
from heartbeatd.client.agent import Client
from heartbeatd.gateway import checks
from heartbeatd.setup import doctor
from heartbeatd.setup.doctor.pools import of_pool
from heartbeatd.system import units


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = (
        "It changes nothing, and without --live makes no model request. Exit status 1 means that something is wrong."
    )
    common.add_name_or_all(parser)
    parser.add_argument(
        "--live", action="store_true", help="also try your Claude Code, login and model, for a few cents"
    )
    parser.add_argument("--yes", action="store_true", help="with --live: do not ask first")
    common.add_json(parser)


def run(arguments: Namespace) -> int:
    clients = common.clients(arguments.name)
    if arguments.yes and not arguments.live:
        raise UsageError("--yes has no effect without --live. Add that, or leave it out")
    if arguments.live and not _is_agreed(clients, arguments.yes):
        common.warn("Nothing was run.")
        return 1
    findings = {"host": list(doctor.of_host())}
    if old := units.outdated():
        text = f"{', '.join(old)}: written by another version"
        findings["host"].append(doctor.Finding("warning", "units", text, "heartbeatctl install"))
    for client in clients:
        if client.is_pool:
            findings[f"pool {client.name}"] = list(of_pool(client))
            continue
        findings[f"agent {client.name}"] = found = [*doctor.of_agent(client), *checks.of_routes(client)]
        if arguments.live:
            from heartbeatd.evaluation.live import of_live_check

            common.stop_as_at_ctrl_c()
            found += of_live_check(client, found)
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


def _is_agreed(clients: list[Client], is_given: bool) -> bool:
    from heartbeatd.evaluation.live import announcement

    if not (agents := [client for client in clients if not client.is_pool]):
        raise UsageError("cannot check live: that needs an agent. Name one, or make one with `heartbeatctl init NAME`")
    common.warn(announcement(agents))
    return is_given or common.agrees_to_pay("Go ahead?", "the live check")
