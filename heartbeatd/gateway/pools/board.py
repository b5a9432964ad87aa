"""What a pool shows of its members' work, under the ids and routes that its senders know. It is all a hint."""

from collections.abc import Iterator

from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import clip, one_line
from heartbeatd.gateway.pools.roster import Roster
from heartbeatd.gateway.pools.talk import Activity
from heartbeatd.mail import pooled
from heartbeatd.mail.history import Record
from heartbeatd.mail.ledger import Ledger
from heartbeatd.mail.pool_book import HERE
from heartbeatd.mail.progress import ProgressWriter, Step
from heartbeatd.mail.status import Approval, RunStatus
from heartbeatd.mail.verdicts import note_verdict


class Board:
    """Writes the pool's `progress.jsonl`, and holds its runs and permission requests."""

    def __init__(self, paths: AgentPaths, roster: Roster, host: str) -> None:
        self._paths = paths
        self._roster = roster
        self._host = host
        self._progress = ProgressWriter(paths.progress)
        self._activities: dict[str, Activity] = {}
        self._decisions: dict[str, bool] = {}
        self._shown: dict[str, Step] = {}  # The first step of each run that has not finished.

    def note(self, ledger: Ledger, host: str, activity: Activity) -> None:
        self._activities[host] = Activity(activity.running, activity.approvals)
        for request, verdict in activity.verdicts.items():
            note_verdict(self._paths, request, verdict)
        ids = ids_by_ticket(ledger) if activity.steps else {}
        for step in activity.steps:
            # The last step is the desk's to write, when it has closed the message.
            if (id := ids.get(pooled.ticket_in(step.id))) and step.outcome in ("", "requeued"):
                joined = tuple(ids.get(pooled.ticket_in(each), each) for each in step.messages)
                step = replace(step, id=id, route=pooled.unwrap(step.route), messages=joined, host=host or self._host)
                self._write(step)

    def on_closed(self, record: Record) -> None:
        last = self._shown.get(record.id, record)
        step = Step("finished", record.id, outcome=record.outcome, merged_into=record.merged_into)
        self._write(replace(step, agent=last.agent, host=last.host))

    def end_those_taken_back(self, ledger: Ledger) -> None:
        seats = {entry.id: entry.posting and entry.posting.seat.agent for entry in ledger.entries}
        for id, step in list(self._shown.items()):
            if id in seats and seats[id] != step.agent:
                self._write(Step("finished", id, outcome="requeued", agent=step.agent, host=step.host))

    def running(self, ledger: Ledger) -> list[RunStatus]:
        ids = ids_by_ticket(ledger)
        runs = (
            replace(run, id=id, route=pooled.unwrap(run.route), host=host or self._host)
            for host, activity in self._activities.items()
            for run in activity.running
            if (id := ids.get(pooled.ticket_in(run.id)))
        )
        return sorted(runs, key=lambda run: run.started)

    def approvals(self, ledger: Ledger) -> list[Approval]:
        return [approval for _, approval in self._approvals(ledger)]

    def decide(self, ledger: Ledger, allow: bool, id: str) -> str:
        """`id` starts a request's id, or its message's."""
        every = list(self._approvals(ledger))
        self._decisions = {each.id: self._decisions[each.id] for _, each in every if each.id in self._decisions}
        waiting = [(host, each) for host, each in every if each.id not in self._decisions]
        found = [each for each in waiting if each[1].id.startswith(id)]
        found = found or [each for each in waiting if each[1].message.startswith(id)]
        if len(found) != 1:
            known = one_line(", ".join(each.id for _, each in waiting), 400) or "none"
            raise HeartbeatError(f"cannot decide on {id}: it does not name one waiting request. Waiting: {known}")
        host, approval = found[0]
        if host != HERE and not self._roster.is_connected:
            raise HeartbeatError(f"cannot decide on {id}: it waits on {host}, and NATS is away. Decide on that host")
        self._decisions[approval.id] = allow
        return f"{'Approved' if allow else 'Denied'} {approval.tool}: {clip(approval.input, 200)}"

    def decisions(self) -> dict[str, dict[str, bool]]:
        """For each host, those on requests that it still shows."""
        found: dict[str, dict[str, bool]] = {}
        for host, activity in self._activities.items() if self._decisions else ():
            for each in activity.approvals:
                if each.id in self._decisions:
                    found.setdefault(host, {})[each.id] = self._decisions[each.id]
        return found

    def _approvals(self, ledger: Ledger) -> Iterator[tuple[str, Approval]]:
        """With those of reminders and tasks, which have no ticket."""
        for host, activity in self._activities.items():
            for each in () if self._roster.is_silent(host) else activity.approvals:
                ticket = pooled.ticket_in(each.message)
                if message := ids_by_ticket(ledger).get(ticket) if ticket else each.message:
                    yield host, replace(each, message=message, route=pooled.unwrap(each.route), host=host or self._host)

    def _write(self, step: Step) -> None:
        if step.event == "finished":
            self._shown.pop(step.id, None)
        else:
            self._shown.setdefault(step.id, step)
        self._progress.write(step)


def ids_by_ticket(ledger: Ledger) -> dict[str | None, str]:
    return {entry.posting.ticket: entry.id for entry in ledger.entries if entry.posting}
