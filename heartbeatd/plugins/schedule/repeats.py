"""Whether a call of `schedule` asks again for a job that an earlier run of the same message made. No I/O.

A model that is run again words its call afresh, and `in` has moved on with the clock, so calls are compared loosely.
"""

import re
from collections.abc import Collection, Sequence

from heartbeatd.plugins.schedule.added import AddedJob, Receipt

_FILLERS = {"a", "an", "and", "the", "to", "of", "for", "in", "on", "at", "is", "it", "s", "t", "me", "my", "you"}
_FILLERS |= {"your", "user", "please", "remind", "reminder", "remember", "don", "forget", "time", "now"}
_SAME_MOMENT = 90
_MOSTLY_ALIKE = 0.5  # "Call the bank" and "Call the dentist" reach just this.


def repeated(job: AddedJob, run: str, same_request: Collection[str], receipts: Sequence[Receipt]) -> AddedJob | None:
    """`receipts` are of this run and those before it. `same_request` has the ids under which its last message ran.

    Each earlier job stands for one call only, so a second call that is merely like it makes a job of its own.
    """
    own = [receipt.job for receipt in receipts if receipt.run == run]
    for other in own:
        if (other.words, other.when.asked) == (job.words, job.when.asked):
            return other
    taken = {other.id for other in own}
    found = [
        receipt.job
        for receipt in receipts
        if receipt.job.id not in taken and _is_repeat(job, receipt.job, receipt.message in same_request)
    ]
    return max(found, key=lambda other: (_is_same_time(job, other), _likeness(job, other)), default=None)


def _is_repeat(job: AddedJob, earlier: AddedJob, is_same_request: bool) -> bool:
    """A message that has steered the run since may well ask for a second job, so then more has to agree."""
    likeness, is_same_time = _likeness(job, earlier), _is_same_time(job, earlier)
    if not is_same_request:
        return is_same_time and _words(job.words) == _words(earlier.words)
    if is_same_time:
        return likeness > _MOSTLY_ALIKE
    return likeness == 1 and bool(job.when.at) == bool(earlier.when.at)


def _is_same_time(job: AddedJob, other: AddedJob) -> bool:
    is_same_moment = bool(job.when.at) and abs(job.when.at - other.when.at) <= _SAME_MOMENT
    return is_same_moment or job.when.asked == other.when.asked


def _likeness(job: AddedJob, other: AddedJob) -> float:
    """From 0 to 1: how much of the shorter wording is in the longer."""
    if job.name == other.name or job.words == other.words:
        return 1
    ours, theirs = _stems(job.words), _stems(other.words)
    return len(ours & theirs) / max(1, min(len(ours), len(theirs)))


def _stems(text: str) -> set[str]:
    return {word[:4] if word.isalpha() else word for word in _words(text)}


def _words(text: str) -> set[str]:
    """In scripts that have no spaces, each character counts as a word."""
    words = re.findall(r"[\u2e80-\u9fff]|[^\W_\u2e80-\u9fff]+", text.casefold())
    return set(words) - _FILLERS or {text}
