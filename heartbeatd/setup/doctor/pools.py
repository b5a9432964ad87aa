"""Whether a pool has members, and a gateway to run it."""

from collections.abc import Iterator

from heartbeatd.base.paths import gateway_settings
from heartbeatd.client.agent import Client
from heartbeatd.setup.doctor.finding import Finding
from heartbeatd.system import units


def of_pool(pool: Client) -> Iterator[Finding]:
    status = pool.status()
    for member in map(Client, pool.members):
        if not member.paths.settings.exists():
            fix = (
                f"run `heartbeatctl init {member.name}`, or take it out of [pools.{pool.name}] in {gateway_settings()}"
            )
            yield Finding("problem", "member", f"{member.name} does not exist", fix)
        elif (state := member.status().state) in ("stopped", "paused", "blocked"):
            fix = (
                f"systemctl --user start {member.unit}" if state == "stopped" else f"heartbeatctl status {member.name}"
            )
            yield Finding("warning", "member", f"{member.name} is {state}, so it gets no messages", fix)
        else:
            yield Finding("ok", "member", f"{member.name}, {state}")
    if status.state == "blocked":
        yield Finding("problem", "gateway", f"the pool is blocked. {status.reason}", status.remedy or "")
    elif status.state != "stopped":
        yield Finding("ok", "gateway", f"it runs the pool, which is {status.state}")
    else:
        fix = f"systemctl --user reload-or-restart {pool.unit}"
        if not units.find(f"{pool.unit}.service"):
            fix = f"heartbeatctl install; systemctl --user enable --now {pool.unit}"
        yield Finding("warning", "gateway", "it does not run the pool, so messages wait", fix)
