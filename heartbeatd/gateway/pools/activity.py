"""What this host's members are doing for each desk: runs, steps and permission requests. None of it is kept on disk."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from heartbeatd.gateway.pools.member import Member
from heartbeatd.gateway.pools.talk import Activity
from heartbeatd.mail import pooled
from heartbeatd.mail.pool_book import Book
from heartbeatd.mail.verdicts import verdicts_of

_STEPS_KEPT = 200


class Activities:
    """Sorts the members' doings by the host that they are for."""

    def __init__(self, pool: str) -> None:
        self.news: set[str] = set()  # The origins for which something has changed since `take`.
        self._pool = pool
        self._by_origin: dict[str, Activity] = {}
        self._decided: set[str] = set()

    def look(self, book: Book, members: Iterable[Member]) -> None:
        origins = {job.id: job.origin for job in book.jobs.values()}
        before = self._by_origin
        now = {origin: Activity(steps=each.steps, verdicts=each.verdicts) for origin, each in before.items()}
        for member in members:
            waiting = member.status.approvals if member.status else []
            for step in member.progress.read():
                if (origin := origins.get(step.id)) is not None:
                    steps = now.setdefault(origin, Activity()).steps
                    steps[:] = [*steps[-_STEPS_KEPT:], replace(step, agent=member.name)]
            if member.status and (run := member.status.current) and run.id in origins:
                now.setdefault(origins[run.id], Activity()).running.append(replace(run, agent=member.name))
            for approval in waiting:
                if (origin := origins.get(approval.message, self._origin_of(approval.route))) is not None:
                    now.setdefault(origin, Activity()).approvals.append(replace(approval, agent=member.name))
            for origin, each in before.items():
                ended = {one.id for one in each.approvals if one.agent == member.name} - {one.id for one in waiting}
                if ended:
                    self._decided -= ended
                    now[origin].verdicts |= {k: v for k, v in verdicts_of(member.client.paths).items() if k in ended}
        self.news |= {origin for origin, each in now.items() if each.steps or each != before.get(origin, Activity())}
        self._by_origin = {origin: each for origin, each in now.items() if each != Activity()}

    def take(self, origin: str) -> Activity:
        self.news.discard(origin)
        if not (activity := self._by_origin.get(origin)):
            return Activity()
        self._by_origin[origin] = Activity(activity.running, activity.approvals)
        return activity

    def has_any(self, origin: str) -> bool:
        return origin in self._by_origin

    def is_asking(self, origin: str, request: str) -> bool:
        return any(each.id == request for each in self._by_origin.get(origin, Activity()).approvals)

    def not_yet_decided(self, decisions: dict[str, bool]) -> Iterator[tuple[str, bool]]:
        """A desk repeats a decision for as long as it sees the request."""
        for request in decisions.keys() - self._decided:
            yield request, decisions[request]
            self._decided.add(request)

    def _origin_of(self, route: str) -> str | None:
        via = pooled.via_of(route)
        return via.host if via and via.pool == self._pool else None
