"""The geometry of a chart of stacked bars, in per cent of its box, so that it fits any width. No I/O."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_MOST_HEADROOM = 8


class Bar(NamedTuple):
    """One series' part of a column."""

    series: int
    x: float
    y: float
    height: float


class Chart(NamedTuple):
    """`top` is the value at the upper edge, and `width` that of each bar."""

    top: float
    width: float
    bars: list[Bar]


def stacked(columns: Sequence[Mapping[str, float]], series: Sequence[str], limit: float) -> Chart:
    """It reaches up to the `limit`, unless that would flatten the bars."""
    highest = max(sum(column.values()) for column in columns)
    top = _round_up(max(highest, limit if limit <= _MOST_HEADROOM * highest else 0) or 2)
    step, bars = 100 / len(columns), []
    for at, column in enumerate(columns):
        y = 100.0
        for number, name in enumerate(series):
            if height := 100 * column.get(name, 0) / top:
                y -= height
                bars.append(Bar(number, round((at + 0.15) * step, 2), round(y, 2), round(height, 2)))
    return Chart(top, round(0.7 * step, 2), bars)


def _round_up(value: float) -> float:
    """To one whose half is round too."""
    unit = 10.0 ** math.floor(math.log10(value))
    return next(each * unit for each in (2, 4, 6, 8, 10, 20) if each * unit >= value)
