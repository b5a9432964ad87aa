"""Tying a process to the life of its parent. It imports little, since a process calls it as it starts."""

import ctypes
import signal

_SET_PARENT_DEATH_SIGNAL = 1


def signal_at_parents_death(number: signal.Signals) -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, number, 0, 0, 0)
