"""One case's way through its four runs, and what it comes to. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from heartbeatd.evaluation import verdicts
from heartbeatd.evaluation.cases import Case
from heartbeatd.evaluation.journal import Result, digest
from heartbeatd.mail.history import Usage

TREATMENT, CONTROL, JUDGE = "treatment", "control", "judge"
RUNS_OF_A_CASE = 4


class Step(NamedTuple):
    """One run: who is asked what."""

    key: str
    who: str
    text: str


class Judgement(msgspec.Struct, frozen=True):
    """A verdict, with the sides' names in place of the letters."""

    first: str  # The side that was A.
    winner: str  # A side, "tie", or "" if there is no verdict.
    reason: str
    scores: dict[str, dict[str, float]] = {}
    usage: Usage = Usage()


class Judged(msgspec.Struct, frozen=True):
    """A case, and how it went for the treatment."""

    prompt: str
    expect: str
    tags: tuple[str, ...]
    outcome: str  # "win", "loss", "tie" or "unjudged".
    note: str
    treatment: Result
    control: Result
    judgements: list[Judgement]


@dataclass(frozen=True)
class Trial:
    """`keys` tell both sides and the judge from any others. `repeat` counts the earlier cases with this prompt."""

    case: Case
    repeat: int
    seed: int
    keys: Mapping[str, str]

    def steps(self, results: Mapping[str, Result]) -> list[Step]:
        """As far as they are known: the judge's need both answers."""
        # The sides run in the drawn order too, so neither always finds the prompt cache warm.
        answers = [self._step(side, self.case.prompt) for side in self._order]
        if not all(step.key in results and not results[step.key].failure for step in answers):
            return answers
        a, b = (results[step.key].text for step in answers)
        questions = verdicts.question(self.case, a, b), verdicts.question(self.case, b, a)
        return [*answers, *(self._step(JUDGE, text, first) for text, first in zip(questions, self._order, strict=True))]

    def next_step(self, results: Mapping[str, Result]) -> Step | None:
        return next((step for step in self.steps(results) if step.key not in results), None)

    def runs_left(self, results: Mapping[str, Result]) -> int:
        done = sum(step.key in results for step in self.steps(results))
        return RUNS_OF_A_CASE - done if self.next_step(results) else 0

    def judged(self, results: Mapping[str, Result]) -> Judged:
        found = [results[step.key] for step in self.steps(results)]
        answers = dict(zip(self._order, found, strict=False))
        judgements = list(map(_judgement, found[2:], (self._order, self._order[::-1])))
        outcome, note = _outcome(answers, judgements)
        case = self.case
        return Judged(
            case.prompt, case.expect, case.tags, outcome, note, answers[TREATMENT], answers[CONTROL], judgements
        )

    @property
    def _order(self) -> tuple[str, str]:
        return (TREATMENT, CONTROL) if verdicts.treatment_goes_first(self.seed, self.case) else (CONTROL, TREATMENT)

    def _step(self, who: str, text: str, first: str = "") -> Step:
        return Step(digest(self.keys[who], who, text, first, self.repeat), who, text)


def trials_of(cases: Sequence[Case], seed: int, keys: Mapping[str, str]) -> list[Trial]:
    trials, seen = [], Counter[str]()
    for case in cases:
        trials.append(Trial(case, seen[case.prompt], seed, keys))
        seen[case.prompt] += 1
    return trials


def _judgement(result: Result, order: tuple[str, str]) -> Judgement:
    if not (verdict := verdicts.verdict_in(result.text)):
        why = f"The judge failed: {result.failure}" if result.failure else f"No verdict in: {result.text[:300]}"
        return Judgement(order[0], "", why, usage=result.usage)
    sides = {"A": order[0], "B": order[1], "tie": "tie"}
    scores = {sides[letter]: given for letter, given in verdict.scores.items()}
    return Judgement(order[0], sides[verdict.winner], verdict.reason, scores, result.usage)


def _outcome(answers: Mapping[str, Result], judgements: Sequence[Judgement]) -> tuple[str, str]:
    troubles = [f"The {side}'s run failed: {answer.failure}" for side, answer in answers.items() if answer.failure]
    if troubles := troubles + [each.reason for each in judgements if not each.winner]:
        return "unjudged", troubles[0]
    first, second = (each.winner for each in judgements)
    if first != second:
        return "tie", "The judge changed its mind when the order changed."
    return {TREATMENT: "win", CONTROL: "loss", "tie": "tie"}[first], ""
