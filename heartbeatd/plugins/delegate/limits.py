"""When work may not be handed on. No I/O."""

from collections.abc import Sequence


def limit_met(chain: Sequence[str], agent: str, hops: int, most_hops: int, calls: int, most_calls: int) -> str:
    """Why the last of the chain may not delegate to `agent`, or "". `hops` and `calls` include this delegation."""
    if agent in chain:
        return f"the work would go round in a circle ({' to '.join([*chain, agent])})"
    if hops > most_hops:
        return f"the work has reached the limit of {most_hops} hops between agents ([limits] hops)"
    if calls > most_calls:
        return f"{chain[-1]} has reached its limit of {most_calls} for one piece of work ([tools] max_delegations)"
    return ""
