"""Keeps glibc from holding on to memory that a long-lived process has freed. With another libc it does nothing."""

import ctypes

_LIBC = ctypes.CDLL(None)
_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Call before any thread starts. Else each gets a heap of its own, which stays as large as its largest job."""
    if set_option := getattr(_LIBC, "mallopt", None):
        set_option(_M_ARENA_MAX, 1)


def give_back_memory() -> None:
    if trim := getattr(_LIBC, "malloc_trim", None):
        trim(0)
