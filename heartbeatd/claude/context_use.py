"""How full a session's context is. No I/O."""

from collections.abc import Mapping

# Claude Code's window is this size, unless the first request alone would half fill it.
_USUAL_WINDOW = 400_000
_RESERVE = 32_000
_SMALLEST_MODEL = 200_000


def percent_used(tokens: int, reported: Mapping[str, object], env: Mapping[str, str], opening: int = 0) -> int:
    """Per cent of the window near whose end Claude Code compacts. `opening` is the size of the first request.

    `reported` is the `context_window` of hooks and of the status line. The status line has the figure itself, but
    late, and never in print mode. So it is used where it is current, and otherwise shows the window's size.
    """
    seen, percent, size = (
        _number(reported, key) for key in ("total_input_tokens", "used_percentage", "context_window_size")
    )
    if percent and (not tokens or tokens == seen):
        return percent
    chosen = env.get("CLAUDE_CODE_AUTO_COMPACT_WINDOW", "")
    wanted = (chosen.isdecimal() and int(chosen)) or max(_USUAL_WINDOW, 2 * opening + _RESERVE)
    window: float = min(size or _SMALLEST_MODEL, wanted)
    if seen and 10 <= percent < 100 and abs(100 * seen / window - percent) > 1:
        window = 100 * seen / percent  # A setting that we do not know of has changed it.
    return min(100, int(100 * tokens / window + 0.5))


def _number(table: Mapping[str, object], key: str) -> int:
    return int(value) if isinstance(value := table.get(key), int | float) else 0
