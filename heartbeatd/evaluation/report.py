"""The report of an evaluation, and the tables that the terminal and the page share. No I/O."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import msgspec

from heartbeatd.base.text import count
from heartbeatd.evaluation import statistics
from heartbeatd.evaluation.trial import CONTROL, JUDGE, TREATMENT, Judged
from heartbeatd.evaluation.verdicts import CRITERIA
from heartbeatd.mail.history import Usage

Table = tuple[Sequence[str], Sequence[Sequence[object]]]


class Tally(msgspec.Struct, frozen=True):
    """How some cases went for the treatment."""

    wins: int
    losses: int
    ties: int
    unjudged: int
    p_value: float
    interval: tuple[float, float]


class Report(Tally, frozen=True):
    """What `--json` prints."""

    verdict: str
    agent: str
    subject: str
    judge: str
    seed: int
    html: str
    by_tag: dict[str, Tally]
    tokens: dict[str, int]  # Input, output and cache writes: of each side, and of the judge.
    usage: dict[str, Usage]
    scores: dict[str, dict[str, float]]  # The judge's means, by side.
    cases: list[Judged]


def tally(cases: Sequence[Judged]) -> Tally:
    counts = Counter(case.outcome for case in cases)
    split = counts["win"], counts["loss"]
    return Tally(*split, counts["tie"], counts["unjudged"], statistics.sign_test(*split), statistics.interval(*split))


def report_of(cases: list[Judged], agent: str, subject: str, judge: str, seed: int, html: str) -> Report:
    whole = tally(cases)
    judgements = [each for case in cases for each in case.judgements]
    usage = {
        TREATMENT: sum((case.treatment.usage for case in cases), Usage()),
        CONTROL: sum((case.control.usage for case in cases), Usage()),
        JUDGE: sum((each.usage for each in judgements), Usage()),
    }
    scored = [each.scores for each in judgements if each.scores]
    sides = (TREATMENT, CONTROL) if scored else ()
    tags = sorted({tag for case in cases for tag in case.tags})
    return Report(
        **msgspec.structs.asdict(whole),
        verdict=statistics.verdict(whole.wins, whole.losses, whole.ties, subject),
        agent=agent,
        subject=subject,
        judge=judge,
        seed=seed,
        html=html,
        by_tag={tag: tally([case for case in cases if tag in case.tags]) for tag in tags},
        tokens={who: spent.tokens for who, spent in usage.items()},
        usage=usage,
        scores={side: {name: fmean(each[side][name] for each in scored) for name in CRITERIA} for side in sides},
        cases=cases,
    )


def summary(report: Report) -> list[tuple[str, str]]:
    low, high = report.interval
    decided = report.wins + report.losses
    share = f"{report.wins / decided:.0%} of those decided" if decided else "no case was decided"
    extra = report.usage[TREATMENT] - report.usage[CONTROL]
    losses = "1 loss" if report.losses == 1 else f"{report.losses:,} losses"
    return [
        ("Treatment", f"with {report.subject}"),
        ("Result", f"{count(report.wins, 'win')}, {losses}, {count(report.ties, 'tie')}, {report.unjudged} unjudged"),
        ("Sign test", f"{statistics.spell_p(report.p_value)}, exact and two-sided"),
        ("Win rate", f"{share}; 95% interval {low:.0%} to {high:.0%}"),
        ("Its cost", f"{(extra.tokens + extra.cache_read) / len(report.cases):+,.0f} tokens a case, with cache reads"),
    ]


def tables(report: Report) -> list[Table]:
    """Those that have rows."""
    by_tag = [
        (tag, each.wins, each.losses, each.ties, each.unjudged, f"{each.p_value:.3f}")
        for tag, each in report.by_tag.items()
    ]
    spent = [
        (who, each.runs, f"{each.tokens:,}", f"{each.cache_read:,}", f"${each.cost:.2f}" if each.cost else "-")
        for who, each in report.usage.items()
    ]
    scores = [(side, *(f"{mean:.1f}" for mean in means.values())) for side, means in report.scores.items()]
    found: list[Table] = [
        (("Tag", "Wins", "Losses", "Ties", "Unjudged", "p"), by_tag),
        (("Scores", *(name.capitalize() for name in CRITERIA)), scores),
        (("Spent by", "Runs", "Tokens", "Cache reads", "Cost"), spent),
    ]
    return [(header, rows) for header, rows in found if rows]
