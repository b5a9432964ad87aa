"""One pool's dealings with other hosts during one session: offers, claims, calls and threads' seats.

An offer names no message. Whoever draws one calls its host, which gives the oldest that waits, or nothing. So an offer
that is lost or repeated costs only time, and NATS has no say in who owns a message.
"""

import asyncio
import logging
import time
from collections import defaultdict
from contextlib import suppress

import nats.errors
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import KeyNotFoundError, KeyWrongLastSequenceError, NotFoundError

from heartbeatd.base.paths import is_name
from heartbeatd.gateway.pools import parcels
from heartbeatd.gateway.pools.dispatch import alone
from heartbeatd.gateway.pools.nats.leases import Leases
from heartbeatd.gateway.pools.nats.session import MOST_OFFERS, PATIENCE, TROUBLES, WORK, Session, why
from heartbeatd.gateway.pools.pool import Pool
from heartbeatd.gateway.pools.talk import Answer, Call
from heartbeatd.mail.failed import file_name
from heartbeatd.mail.pool_book import HERE, Seat
from heartbeatd.store.watch import Bell

log = logging.getLogger(__name__)

_REPORTS_IN_A_CALL = 20
_CLAIM_HOLDS = 2  # A member waits no longer than this for a host that does not answer.
_OFFERS_ARE_LOST_AFTER = 1
_LONGEST_CALL = 120
_TO_AGREE = 1
_SLOWEST_BYTES_A_SECOND = 512 * 1024


class Exchange:
    """It runs until its session ends."""

    def __init__(self, pool: Pool, host: str, session: Session, leases: Leases, group: asyncio.TaskGroup) -> None:
        self._pool, self._host, self._session, self._leases, self._group = pool, host, session, leases, group
        self._offering, self._drawing, self._poking = Bell(), Bell(), Bell()
        self._offered, self._last_claim = 0, time.monotonic()
        self._claims: dict[str, tuple[str, float]] = {}  # For a member: whose offer it drew, and until when it waits.
        self._callers: dict[str, Bell] = {}
        self._calling: dict[str, asyncio.Timeout] = {}
        self._unreachable: set[str] = set()
        self._patience: dict[str, float] = {}  # With the hosts that have answered too late.
        self._told: dict[str, object] = {}  # For each host, its postings as of the last answer to it.
        self._can_agree_at = 0.0

    async def run(self) -> None:
        pool, client = self._pool, self._session.client
        await client.subscribe(self._subject("call", self._host, "*"), cb=self._on_call)
        await client.subscribe(self._subject("poke", self._host, "*"), cb=self._on_poke)
        pool.serves_itself, pool.roster.is_connected, pool.dispatcher.agree = False, True, self._agree
        pool.bell.ring()
        try:
            async with asyncio.TaskGroup() as group:
                for loop in (self._offer(), self._draw(), self._poke()):
                    group.create_task(loop)
        finally:
            pool.serves_itself, pool.roster.is_connected, pool.dispatcher.agree = True, False, alone
            pool.bell.ring()

    def on_return_of(self, host: str) -> None:
        """A call that it never got would be waited for in vain."""
        self._patience.pop(host, None)
        if (calling := self._calling.get(host)) and not calling.expired():
            calling.reschedule(0)

    def after_turn(self) -> None:
        for bell in (self._offering, self._drawing, self._poking):
            bell.ring()
        book = self._pool.book
        for origin in {*book.owed, *self._pool.crew.activities.news} - self._unreachable:
            self._call_soon(origin)
        for origin in {*book.owed, *(job.origin for job in book.jobs.values())} - self._callers.keys():
            self._call_soon(origin)

    # As a desk.

    async def _offer(self) -> None:
        while True:
            await self._offering.wait(_OFFERS_ARE_LOST_AFTER if self._pool.dispatcher.wanted else None)
            wanted = 0 if self._pool.failure else min(self._pool.dispatcher.wanted, MOST_OFFERS)
            is_overdue = time.monotonic() - self._last_claim > _OFFERS_ARE_LOST_AFTER
            if wanted and is_overdue and any(standing.is_free for _, standing in self._pool.roster):
                self._offered = 0
            while self._offered < wanted:
                self._offered, self._last_claim = self._offered + 1, time.monotonic()
                await self._session.streams.publish(self._subject("work", self._host), b"")

    def _on_claims(self, number: int) -> None:
        if number:
            self._offered, self._last_claim = max(self._offered - number, 0), time.monotonic()

    async def _on_call(self, message: Msg) -> None:
        if (host := self._sender_of(message)) and not self._session.closed.is_set():
            with suppress(RuntimeError):  # The session is ending.
                self._group.create_task(self._answer(host, message))

    async def _answer(self, host: str, message: Msg) -> None:
        try:
            call = await self._session.unpack(message, Call)
            self._leases.renew(host, self._pool.name)
            answer = await self._pool.hear(host, call)
            if answer and answer.orders:  # Its beats share the line, and its loop, with what it is about to fetch.
                to_fetch = sum(order.size for order in answer.orders) / _SLOWEST_BYTES_A_SECOND
                self._leases.renew(host, self._pool.name, self._leases.lease + to_fetch)
            self._on_claims(len(call.claims))
            self._told[host] = self._postings().get(host)
            self._offering.ring()
            data, headers = await self._session.pack(answer)
            await self._session.client.publish(message.reply, data, headers=headers)
        except (*TROUBLES, ValueError) as error:
            log.warning("Cannot answer %s for the pool %s: %s", host, self._pool.name, why(error))

    async def _poke(self) -> None:
        """Asks for a call from each host for which there is news, and now and then from all that have work of ours."""
        all_at = 0.0
        while True:
            await self._poking.wait()
            if time.monotonic() >= all_at:
                self._told, all_at = {}, time.monotonic() + 2 * self._leases.period
            postings = self._postings()
            for host in {*postings, *self._told}:
                if postings.get(host) != self._told.get(host):
                    self._told[host] = postings.get(host)
                    await self._session.client.publish(self._subject("poke", host, self._host))

    def _postings(self) -> dict[str, list[object]]:
        found: dict[str, list[object]] = defaultdict(list)
        for entry in self._pool.ledger.entries:
            if entry.posting and entry.posting.seat.host != HERE:
                found[entry.posting.seat.host].append((entry.posting.ticket, entry.cancelling))
        for host, decisions in self._pool.board.decisions().items():
            if host != HERE:
                found[host].append(decisions)
        return found

    async def _agree(self, thread: str, known: Seat | None, wanted: Seat | None) -> Seat | None:
        """The first host to write a thread's seat wins. If NATS does not answer, this host goes by what it knows."""
        if time.monotonic() >= self._can_agree_at:
            # In a task of its own, so that nothing which befalls the connection can end the pool's loop.
            swap = asyncio.create_task(self._swap(f"thread.{self._pool.name}.{file_name(thread)}", known, wanted))
            await asyncio.wait([swap], timeout=_TO_AGREE)
            if not swap.cancel() and not swap.cancelled() and not swap.exception():
                return swap.result()
            self._can_agree_at = time.monotonic() + PATIENCE
        return wanted

    async def _swap(self, key: str, known: Seat | None, wanted: Seat | None) -> Seat | None:
        bucket = self._session.bucket
        while True:
            stored, revision = None, 0
            with suppress(KeyNotFoundError):
                entry = await bucket.get(key)
                host, _, agent = (entry.value or b"").decode(errors="replace").partition("/")
                revision = entry.revision or 0
                if is_name(host) and is_name(agent):
                    stored = Seat(HERE if host == self._host else host, agent)
            if not wanted or (stored and stored != known and not (known and self._pool.roster.is_gone(stored))):
                return stored
            with suppress(KeyWrongLastSequenceError):
                value = f"{wanted.host or self._host}/{wanted.agent}".encode()
                await (bucket.update(key, value, revision) if revision else bucket.create(key, value))
                return wanted

    # As a crew.

    async def _draw(self) -> None:
        """One offer at a time, and only while a member is free, so that work goes to the host that can begin it."""
        streams, name = self._session.streams, self._pool.name
        try:
            await streams.consumer_info(WORK, name)
        except NotFoundError:
            config = api.ConsumerConfig(durable_name=name, filter_subject=self._subject("work", "*"), ack_wait=2)
            config.ack_policy, config.max_waiting = api.AckPolicy.EXPLICIT, 4096
            await streams.add_consumer(WORK, config)
        offers = await streams.pull_subscribe_bind(name, WORK)
        while True:
            if not self._free_member():
                await self._drawing.wait(_CLAIM_HOLDS if self._claims else None)
                continue
            try:
                [offer] = await offers.fetch(1, timeout=PATIENCE)
            except TimeoutError:
                await streams.consumer_info(WORK, name)  # If it is gone, the next session makes it again.
                continue
            if not (member := self._free_member()):
                await offer.nak()
                continue
            await offer.ack()
            await self._claim(member, offer.subject.rpartition(".")[2])

    async def _claim(self, member: str, origin: str) -> None:
        if origin == self._host:
            await self._pool.claim(member)
            self._on_claims(1)
            self._offering.ring()
        elif is_name(origin) and origin not in self._unreachable:
            self._claims[member] = origin, time.monotonic() + _CLAIM_HOLDS
            self._call_soon(origin)

    def _free_member(self) -> str | None:
        now = time.monotonic()
        self._unreachable |= {origin for origin, until in self._claims.values() if until < now} & self._callers.keys()
        self._claims = {member: claim for member, claim in self._claims.items() if claim[1] >= now}
        standings = [] if self._pool.failure else self._pool.crew.standings(self._pool.book)
        return next((each.agent for each in standings if each.is_free and each.agent not in self._claims), None)

    async def _on_poke(self, message: Msg) -> None:
        if origin := self._sender_of(message):
            self._call_soon(origin)

    def _call_soon(self, origin: str) -> None:
        if origin == HERE:
            return
        if origin not in self._callers:
            self._callers[origin] = Bell()
            with suppress(RuntimeError):  # The session is ending.
                self._group.create_task(self._keep_calling(origin))
        self._callers[origin].ring()

    async def _keep_calling(self, origin: str) -> None:
        """One call at a time, and each answer is on disk before the next. It ends when nothing is open there."""
        pool, bell = self._pool, self._callers[origin]
        while True:
            await bell.wait(_OFFERS_ARE_LOST_AFTER if origin in self._unreachable else 2 * self._leases.period)
            claims = {member: claim for member, claim in self._claims.items() if claim[0] == origin}
            try:
                answer = await self._call(origin, list(claims))
            except (*TROUBLES, ValueError) as error:
                if origin not in self._unreachable:
                    is_absent = isinstance(error, nats.errors.NoRespondersError)
                    reason = "its gateway is not connected" if is_absent else why(error)
                    log.info("Cannot reach %s for the pool %s: %s", origin, pool.name, reason)
                self._unreachable.add(origin)
            else:
                self._unreachable.discard(origin)
                await pool.obey(origin, answer)
                if answer.has_more or origin in pool.book.owed:
                    bell.ring()
            self._claims = {member: claim for member, claim in self._claims.items() if claims.get(member) != claim}
            self._drawing.ring()
            has_jobs = any(job.origin == origin for job in pool.book.jobs.values())
            if not (has_jobs or origin in pool.book.owed or bell.is_rung or pool.crew.activities.has_any(origin)):
                del self._callers[origin]
                self._unreachable.discard(origin)
                return

    async def _call(self, origin: str, claims: list[str]) -> Answer:
        pool = self._pool
        if pool.failure:
            raise ValueError(pool.failure)
        # Until a host answers again, it is asked with nothing heavy.
        call = pool.crew.call(pool.book, origin, claims, 0 if origin in self._unreachable else _REPORTS_IN_A_CALL)
        for number, report in enumerate(call.reports, 1):
            if report.line and report.line.files:
                call.files, call.reports = parcels.files_of(report.line, pool.paths), call.reports[:number]
                break
        data, headers = await self._session.pack(call)
        patience = min(self._patience.get(origin, max(self._leases.lease, PATIENCE)), _LONGEST_CALL)
        subject = self._subject("call", origin, self._host)
        try:
            async with asyncio.timeout(None) as self._calling[origin]:
                reply = await self._session.client.request(subject, data, patience, headers=headers)
        except nats.errors.TimeoutError:
            self._patience[origin] = 2 * patience  # A large answer is stored first, and would be late every time.
            raise
        finally:
            del self._calling[origin]
        answer: Answer | None = await self._session.unpack(reply, Answer | None)  # type: ignore[arg-type]
        if not answer:
            raise ValueError("it cannot write to its disk")
        return answer

    def _sender_of(self, message: Msg) -> str:
        host = message.subject.rpartition(".")[2]
        return host if is_name(host) and host != self._host else ""

    def _subject(self, kind: str, *words: str) -> str:
        return ".".join(("heartbeat", kind, self._pool.name, *words))
