"""What a count of wins and losses shows. No I/O."""

import math

SIGNIFICANT = 0.05
FEWEST_CASES = 6  # Five wins out of five still give p = 0.0625.


def sign_test(wins: int, losses: int) -> float:
    """Exact and two-sided: how often a fair coin would give a split at least this uneven."""
    decided = wins + losses
    as_uneven = 2 * sum(math.comb(decided, each) for each in range(min(wins, losses) + 1))
    return min(1.0, as_uneven / (1 << decided))


def interval(wins: int, losses: int) -> tuple[float, float]:
    """For the share of decided cases that are wins. Clopper-Pearson's leaves out a half just when the test does."""
    return _lowest_share(wins, losses), 1 - _lowest_share(losses, wins)


def verdict(wins: int, losses: int, ties: int, subject: str) -> str:
    p, judged = sign_test(wins, losses), wins + losses + ties
    if judged < FEWEST_CASES:
        return f"There are too few cases to tell: {judged} judged, and it takes at least {FEWEST_CASES}."
    figures = f"{wins} won, {losses} lost, {ties} tied, {spell_p(p)}"
    if p >= SIGNIFICANT:
        return f"With {subject} there is no measurable difference ({figures})."
    return f"The answers are {'better' if wins > losses else 'worse'} with {subject} ({figures})."


def spell_p(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def _lowest_share(wins: int, losses: int) -> float:
    if not wins:
        return 0.0
    low, high = 0.0, 1.0
    for _ in range(40):
        share = (low + high) / 2
        is_too_low = _chance_of_at_least(wins, wins + losses, share) < SIGNIFICANT / 2
        low, high = (share, high) if is_too_low else (low, share)
    return low


def _chance_of_at_least(wins: int, decided: int, share: float) -> float:
    """In logarithms, since the number of ways soon outgrows a float."""
    return sum(
        math.exp(math.log(math.comb(decided, each)) + each * math.log(share) + (decided - each) * math.log1p(-share))
        for each in range(wins, decided + 1)
    )
