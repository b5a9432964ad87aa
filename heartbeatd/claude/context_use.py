"""How full a session's context is. No I/O."""

from collections.abc import Mapping

from heartbeatd.claude.configuration import is_on
from heartbeatd.claude.past import number

# Claude Code's window is this size, unless the first request alone would half fill it.
_USUAL_WINDOW = 400_000
_LEAST_WINDOW = 100_000
_RESERVE = 32_000
_SMALLEST_MODEL = 200_000


def percent_used(tokens: int, reported: Mapping[str, object], env: Mapping[str, str], opening: int = 0) -> int:
    """Per cent of the window near whose end Claude Code compacts. `opening` is the size of the first request.

    `reported` is the `context_window` of hooks and of the status line. The status line has the figure itself, but
    late, and never in print mode. So it is used where it is current, and otherwise shows the window's size.
    """
    seen, percent, size = (
        number(reported, key) for key in ("total_input_tokens", "used_percentage", "context_window_size")
    )
    if percent and (not tokens or tokens == seen):
        return percent
    window: float = _window(size or _SMALLEST_MODEL, opening, env)
    if seen and 10 <= percent < 100 and abs(100 * seen / window - percent) > 1:
        window = 100 * seen / percent  # A setting that we do not know of has changed it.
    return min(100, int(100 * tokens / window + 0.5))


def _window(size: int, opening: int, env: Mapping[str, str]) -> int:
    if is_on(env, "DISABLE_COMPACT") or is_on(env, "DISABLE_AUTO_COMPACT"):
        return size
    chosen = env.get("CLAUDE_CODE_AUTO_COMPACT_WINDOW", "")
    if chosen.isdecimal() and int(chosen):
        return min(size, max(_LEAST_WINDOW, int(chosen)))
    return min(size, max(_USUAL_WINDOW, 2 * opening + _RESERVE))
