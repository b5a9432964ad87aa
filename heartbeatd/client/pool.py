"""A pool as another process sees it when the gateway cannot say: through its members' files."""

from msgspec.structs import replace

from heartbeatd.base.paths import AgentPaths
from heartbeatd.mail.pooled import original_id, unwrap, via_of
from heartbeatd.mail.status import Member, Status, live_status


def add_members(status: Status, members: tuple[str, ...]) -> None:
    """What they have begun goes on while the gateway is stopped."""
    for name in members:
        live = live_status(AgentPaths(name).status)
        status.members.append(Member(name, live.state if live else "stopped"))
        if live and (run := live.current) and (via := via_of(run.route)) and via.pool == status.agent:
            status.running.append(replace(run, id=original_id(run.id), route=unwrap(run.route), agent=name))
    status.current = next(iter(status.running), None)
