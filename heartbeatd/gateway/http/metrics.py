"""`GET /metrics`: every agent, and the gateway itself, for Prometheus."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from heartbeatd.client.agent import Client
from heartbeatd.client.fleet import Fleet, read_fleet
from heartbeatd.gateway.status import report
from heartbeatd.mail.status import State, Status

_OF_AGENTS: dict[str, tuple[str, Callable[[Status], float | None]]] = {
    "up": ("Whether the agent's daemon runs.", lambda status: status.state != "stopped"),
    "queued_messages": ("Messages that wait.", lambda status: status.queued),
    "failed_messages": ("Failed messages that need a person.", lambda status: status.failed),
    "waiting_approvals": ("Permission requests that wait.", lambda status: len(status.approvals)),
    "runs_today": ("Runs since midnight in the agent's zone.", lambda status: status.today.runs),
    "tokens_today": ("Tokens since then, without cache reads.", lambda status: status.today.tokens),
    "cost_today_dollars": ("Their cost at API prices.", lambda status: status.today.cost),
    "last_beat_timestamp_seconds": ("When the last beat ran.", lambda status: status.last_beat),
    "run_start_timestamp_seconds": ("When the run began.", lambda status: getattr(status.current, "started", None)),
}
_COUNTED = {
    "received": "Messages put in an inbox.",
    "ignored": "Messages from strangers, and events that were filtered out or repeated.",
    "refused": "Requests that were refused.",
    "delivered": "Deliveries that arrived.",
    "retried": "Chunks that had to be tried again.",
    "set_aside": "Deliveries that were set aside.",
}


class Metrics(Collector):
    """The figures for one scrape."""

    def __init__(self, clients: list[Client], counts: Counter[tuple[str, str]]) -> None:
        self._clients = clients
        self._counts = counts

    def collect(self) -> Iterator[Metric]:
        yield from _of_agents("heartbeat_agent", [], [([], client.status()) for client in self._clients])
        yield from _of_gateway(self._counts)
        if fleet := read_fleet():
            yield from _of_fleet(fleet)

    def encode(self, accept: str) -> tuple[bytes, str]:
        """The body and its content type, in the format that this Accept header asks for."""
        encoder, content_type = choose_encoder(accept)
        return encoder(self), content_type


def _of_agents(prefix: str, labels: list[str], agents: list[tuple[list[str], Status]]) -> Iterator[Metric]:
    """Each status comes with its values for `labels`."""
    for name, (text, value_of) in _OF_AGENTS.items():
        family = GaugeMetricFamily(f"{prefix}_{name}", text, labels=[*labels, "agent"])
        for values, status in agents:
            if (value := value_of(status)) is not None:
                family.add_metric([*values, status.agent], value)
        yield family
    states = GaugeMetricFamily(f"{prefix}_state", "1 for the agent's state.", labels=[*labels, "agent", "state"])
    for values, status in agents:
        for state in get_args(State):
            states.add_metric([*values, status.agent, state], status.state == state)
    yield states


def _of_fleet(fleet: Fleet) -> Iterator[Metric]:
    """The other hosts, in families of their own, so that scraping every host counts no agent twice."""
    yield GaugeMetricFamily("heartbeat_fleet_connected", "Whether this gateway reaches NATS.", not fleet.trouble)
    hosts = GaugeMetricFamily("heartbeat_fleet_host_up", "Whether the host holds its lease.", labels=["host"])
    hosts.add_metric([fleet.host], 1)
    for host in fleet.others:
        hosts.add_metric([host.name], not host.is_silent)
    yield hosts
    agents = [([host.name], status) for host in fleet.others if not host.is_silent for status in host.agents]
    yield from _of_agents("heartbeat_fleet_agent", ["host"], agents)


def _of_gateway(counts: Counter[tuple[str, str]]) -> Iterator[Metric]:
    for name, text in _COUNTED.items():
        family = CounterMetricFamily(f"heartbeat_gateway_{name}", text, labels=["channel"])
        for (what, channel), number in sorted(counts.items()):
            if what == name:
                family.add_metric([channel], number)
        yield family
    if now := report(None):
        yield GaugeMetricFamily("heartbeat_gateway_queued_deliveries", "Deliveries that wait.", now.queued)
        yield GaugeMetricFamily("heartbeat_gateway_undelivered", "Deliveries that are set aside.", now.set_aside_count)
        yield GaugeMetricFamily("heartbeat_gateway_failing", "Connections and routes that fail.", len(now.failing))
