"""How full a session's context is. No I/O."""

from collections.abc import Mapping

# Claude Code compacts at this size, until a conversation outgrows it; then it uses the model's whole window.
_FIRST_WINDOW = 400_000
_SMALLEST_MODEL = 200_000


def percent_used(tokens: int, reported: Mapping[str, object], env: Mapping[str, str]) -> int:
    """Per cent of the window at which Claude Code compacts.

    `reported` is the `context_window` of hooks and of the status line. The status line has the figure itself, but
    late, and never in print mode. So it is used where it is current, and otherwise shows the window's size.
    """
    seen, percent, size = (
        _number(reported, key) for key in ("total_input_tokens", "used_percentage", "context_window_size")
    )
    if percent and (not tokens or tokens == seen):
        return percent
    size = size or _SMALLEST_MODEL
    chosen = env.get("CLAUDE_CODE_AUTO_COMPACT_WINDOW", "")
    if chosen.isdecimal() and int(chosen):
        window = min(size, int(chosen))
    elif tokens > _FIRST_WINDOW:
        window = size
    else:
        window = min(size, _FIRST_WINDOW)
    disagrees = (
        10 <= percent < 100 and abs(100 * seen / window - percent) > 1 and seen <= tokens <= 100 * seen / percent
    )
    return min(100, round(tokens * percent / seen if disagrees else 100 * tokens / window))


def _number(table: Mapping[str, object], key: str) -> int:
    return int(value) if isinstance(value := table.get(key), int | float) else 0
