"""How long to wait before trying again."""

_MOST_STEPS = 100  # Far past any limit, and short of an overflow.


def back_off(first: float, steps: int, longest: float, growth: float = 2) -> float:
    """`first`, grown `steps` times."""
    return float(min(first * growth ** min(max(steps, 0), _MOST_STEPS), longest))
