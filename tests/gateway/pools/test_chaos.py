"""Three hosts with the real Claude Code, while everything fails. `make chaos-hosts` runs it at full length."""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from heartbeatd.testing import Say
from support.web import free_port

pytestmark = pytest.mark.needs("nats-server")
MESSAGES = int(os.environ.get("CHAOS_MESSAGES", "6"))


def signal_all(host, number):
    for process in (host.gateway.process, *host.members.values()):
        parent = psutil.Process(process.pid)
        for each in (parent, *parent.children(recursive=True)):
            with suppress(psutil.Error):
                each.send_signal(number)


@pytest.mark.variation
def test_each_message_is_closed_once_whatever_is_killed_frozen_or_wiped(hosts, servers, model, quick):
    model.script = lambda request: Say(f"echo: {request.message}", delay=0.2)
    nats, chance = servers().start(), random.Random(3)
    fleet = [hosts(name, "m", real=True) for name in "abc"]
    for host in fleet:
        claude = {"mode": "print", "warm": False} if quick else {}
        host.configure("m", claude=claude, limits={"attempts": 1000, "retry_delay": "10ms"})
        host.spawn("m")
        host.gateway.configure(**host.settings(nats=nats.settings(host.name, lease="2s"))).spawn()

    def kill_a_daemon(host):
        host.kill("m")
        host.spawn("m")

    def kill_a_gateway(host):
        host.gateway.kill()
        host.gateway.spawn()

    def kill_the_server(host):
        nats.kill()
        nats.start()

    def wipe_the_store(host):
        nats.kill(wipe=True)
        nats.start()

    def freeze_a_host(host):
        host.wait_for(lambda: all(len(each.status().members) == 3 for each in fleet if each.status()))
        other = fleet[fleet.index(host) - 1]
        before = len(other.gateway.log)
        signal_all(host, signal.SIGSTOP)
        other.wait_for(lambda: f"{host.name} has been silent" in other.gateway.log[before:])
        signal_all(host, signal.SIGCONT)

    def closed():
        return sum(len(host.closings()) for host in fleet)

    faults = [freeze_a_host, kill_a_daemon, kill_a_gateway, kill_the_server, wipe_the_store]
    sent, done = {host: [] for host in fleet}, Counter()
    fleet[0].wait_for(lambda: all(host.status() for host in fleet))
    while (number := sum(map(len, sent.values()))) < MESSAGES or len(done) < len(faults):
        for each in range(number, min(number + (4 if MESSAGES > 20 else 2), MESSAGES)):
            host = chance.choice(fleet)
            sent[host].append(host.send(f"m{each}", **chance.choice([{}, {"thread": f"t{each % 5}", "hops": 1}])))
        # Counted from a request, so that faults land in and around runs however fast the machine is.
        goal, total = len(model.turns) + (chance.randint(1, 6) if MESSAGES > 20 else 1), sum(map(len, sent.values()))
        fleet[0].wait_for(lambda goal=goal, total=total: len(model.turns) >= goal or closed() == total)
        time.sleep(chance.uniform(0, 0.3))
        fault = faults[len(done)] if len(done) < len(faults) else chance.choices(faults, [1, 3, 3, 2, 1])[0]
        done[fault.__name__] += 1
        fault(chance.choice(fleet))
    while (so_far := closed()) < MESSAGES:
        fleet[0].wait_for(lambda so_far=so_far: closed() > so_far)
    fleet[0].wait_for(lambda: all(host.status() and set(host.states().values()) == {"idle"} for host in fleet))

    lines = [line for host in fleet for line in host.lines("reply", "failure")]
    print(f"\n{len(lines)} closed, {len(model.turns)} requests, by {Counter(each['host'] for each in lines)}: {done}")
    for host in fleet:
        assert host.closings() == Counter(sent[host])
    # On a slow machine, every restart of a gateway outlasts its lease.
    answered = [line for line in lines if "members were lost" not in line["content"]]
    assert [line["content"] for line in answered] == [f"echo: {line['reply_to']}" for line in answered]
    assert len(answered) >= MESSAGES * 2 / 3


@pytest.mark.variation
def test_a_cluster_that_loses_its_leader_loses_no_message(hosts, servers):
    ports = [free_port() for _ in range(3)]
    routes = ", ".join(f"nats://127.0.0.1:{port}" for port in ports)
    cluster = [
        servers(f"server_name: s{port}\ncluster {{ name: c, listen: 127.0.0.1:{port}, routes: [{routes}] }}").start()
        for port in ports
    ]
    urls = [server.url for server in cluster]
    far = hosts("b", "m1", "m2").start(nats={"servers": urls, "host": "b", "lease": "10s"})
    near = hosts("a").start(nats={"servers": urls, "host": "a", "lease": "10s"})
    ids = [near.send("take 0.1", id=f"m{number}") for number in range(100)]
    near.wait_for(lambda: len(near.closings()) >= 20)

    def became_the_leader(server):
        lines = (server.folder / "log").read_text().splitlines()
        return max(
            (line.partition(" ")[2] for line in lines if "new stream leader for '$G > HEARTBEAT_WORK'" in line),
            default="",
        )

    leader, began = max(cluster, key=became_the_leader), time.monotonic()
    assert became_the_leader(leader)
    leader.kill()
    near.wait_for(lambda: len(near.closings()) >= 30)
    print(f"\nWork went on after {time.monotonic() - began:.1f} s")
    near.wait_for(lambda: len(near.closings()) == len(ids))
    assert near.closings() == Counter(ids) and len(far.runs("take 0.1")) == len(ids)
