"""A desk's decisions, with no process and no NATS."""

import asyncio

import msgspec
import pytest

from heartbeatd.base.paths import AgentPaths
from heartbeatd.gateway.pools.board import Board
from heartbeatd.gateway.pools.desk import Desk
from heartbeatd.gateway.pools.dispatch import Dispatcher
from heartbeatd.gateway.pools.nats.leases import Leases
from heartbeatd.gateway.pools.nats.session import decode
from heartbeatd.gateway.pools.roster import Roster
from heartbeatd.gateway.pools.talk import Call, Standing
from heartbeatd.mail import outbox
from heartbeatd.mail.message import Message
from heartbeatd.mail.pool_book import Book, Report, Seat
from heartbeatd.mail.queue import Queue
from heartbeatd.store import records

FREE = [Standing("m", "idle", is_usable=True, is_free=True)]


class Origin:
    def __init__(self):
        paths = AgentPaths("team")
        self.queue, self.book, self.roster = Queue(paths, paths.state), Book("own"), Roster(is_complete=True)
        self.roster.is_connected = True
        self.desk = Desk(self.queue, self.roster, Board(paths, self.roster, "a"), "a")
        self.dispatcher = Dispatcher(self.queue, self.roster, "a")

    def send(self, *messages):
        with self.queue.change() as ledger:
            self.queue.accept(ledger, list(messages))
        self.queue.remember(list(messages))

    def hear(self, host, **fields):
        call = Call("epoch", FREE, **fields)
        with self.queue.change() as ledger:
            self.desk.hear(ledger, self.book, host, call, "2027-01-01")
            self.desk.review(ledger)
            asyncio.run(self.dispatcher.dispatch(ledger, [Seat(host, name) for name in call.claims]))
        self.queue.flush()
        return self.desk.answer(self.queue.ledger, self.book, host, call)

    def lines(self, *kinds):
        return [line for line in records.read_lines(self.queue.outbox, outbox.Line) if line.kind in kinds]


@pytest.fixture
def origin(home):
    return Origin()


def closing(order, number=1, kind="closed", **more):
    return Report(number, kind, "m", order.ticket, outbox.answer(order.message, "reply", "done", **more))


def test_a_message_that_is_lost_with_three_hosts_fails_and_none_of_them_can_close_it(origin):
    origin.send(Message("one", "hello"))
    orders = {}
    for host in "bcd":
        [orders[host]] = origin.hear(host, claims=["m"]).orders
        origin.roster.forget(host)
    assert origin.hear("e", claims=["m"]).orders == []
    for host, order in orders.items():
        assert origin.hear(host, held={order.ticket: True}, reports=[closing(order)]).void == [order.ticket]
    assert [(line.kind, line.reason) for line in origin.lines("reply", "failure")] == [("failure", "gave_up")]


def test_only_the_host_that_has_a_message_closes_it_and_a_repeated_report_counts_once(origin):
    origin.send(Message("one", "hello"))
    [order] = origin.hear("b", claims=["m"]).orders
    assert origin.hear("b").orders == [order] and origin.hear("b", held={order.ticket: True}).orders == []
    origin.hear("c", reports=[closing(order), closing(order, 2, "said")])
    assert origin.lines("reply") == []
    reports = [Report(1, "said", "m", order.ticket, outbox.answer(order.message, "notice", "soon")), closing(order, 2)]
    assert [origin.hear("b", reports=reports).heard for _ in range(2)] == [2, 2]
    assert [(line.content, line.host) for line in origin.lines("notice", "reply")] == [("soon", "b"), ("done", "b")]


def test_paths_and_names_from_another_host_are_not_followed(origin):
    origin.send(Message("one", "hello"))
    [order] = origin.hear("b", claims=["m"]).orders
    ledger = str(origin.queue.paths.ledger)
    origin.hear("b", reports=[closing(order, files=(ledger, "../../../up"))], files={"../../../up": b"data"})
    [line] = origin.lines("reply")
    assert line.files == tuple(map(str, origin.queue.paths.outgoing.glob("*/up"))) != ()
    assert "ledger.json did not arrive" in line.content
    with pytest.raises(ValueError, match="claims"):
        decode(msgspec.msgpack.encode(Call("epoch", claims=["../m"])), Call)


def test_a_follow_up_passes_a_long_backlog_which_stays_out_of_the_ledger(origin):
    origin.send(Message("first", "hello", thread="t"))
    [first] = origin.hear("b", claims=["m"]).orders
    origin.send(*(Message(f"n{number}", "hello") for number in range(500)), Message("later", "hello", thread="t"))
    assert [order.message.id for order in origin.hear("b", held={first.ticket: True}).orders] == ["later"]
    assert [order.message.id for order in origin.hear("c", claims=["m"]).orders] == ["n0"]
    assert len(origin.queue.ledger.entries) < 20 and origin.queue.ledger.queued == 502


def test_a_lease_runs_only_while_this_host_hears_itself():
    leases = Leases(60)
    leases.renew("b", "team")
    assert leases.on_echo(0) == leases.on_echo(3600) == []
    ended = {now: leases.on_echo(now) for now in range(3605, 3700, 5)}
    assert {now: each for now, each in ended.items() if each} == {3655: [("b", "team")]}
