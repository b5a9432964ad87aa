"""`doctor --live`: a throwaway agent puts three messages to the user's own Claude Code, login and model."""

from collections.abc import Sequence

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.client.agent import Client
from heartbeatd.evaluation.live import agent, checks
from heartbeatd.setup.doctor.finding import Finding
from heartbeatd.system.units import as_the_unit_sees_it

# After a problem in one of these, a session would not start, or would start in a way that the agent's cannot.
_NEEDED = ("settings", "secret", "workspace", "Claude settings", "first run", "trust", "hooks", "binary", "sandbox")


def announcement(clients: Sequence[Client]) -> str:
    return (
        f"The live check sends three short messages through a throwaway copy of {', '.join(map(_named, clients))}, "
        "to see that a message is obeyed, a tool is called and a thread resumes.\n"
        "It uses the agent's own Claude Code and login, can only read, and leaves the agent as it is.\n"
        "For each agent that is about 20,000 tokens: a few cents with Sonnet, and more with a larger model."
    )


def of_live_check(client: Client, found: Sequence[Finding]) -> list[Finding]:
    """`found` is from the checks that cost nothing."""
    if fault := next((each for each in found if each.level == "problem" and each.check in _NEEDED), None):
        return [Finding("warning", "live", f"not run, because of the problem with {fault.check}", "mend that first")]
    paths, settings = client.paths, client.settings
    chosen = checks.fresh_checks(settings)
    try:
        with as_the_unit_sees_it(paths.environment):
            seen = agent.ask(chosen, paths, settings)
    except (HeartbeatError, OSError) as error:
        return [Finding("problem", "live", f"it cannot run: {describe(error)}", "try again once that is over")]
    return list(checks.findings(chosen, seen, paths, settings))


def _named(client: Client) -> str:
    try:
        claude = client.settings.claude
    except HeartbeatError:  # Its findings say so.
        return client.name
    return f"{client.name} ({claude.model}, {claude.mode} mode)"
