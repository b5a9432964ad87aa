"""What to do about an ending. Pure functions."""

from datetime import datetime, timedelta, tzinfo
from enum import Enum, auto

from heartbeatd.base.back_off import back_off
from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.config.agent import Limits
from heartbeatd.mail.history import Usage
from heartbeatd.mail.ledger import Block, Entry


class Decision(Enum):
    """What becomes of an entry after a run."""

    ANSWER = auto()
    CARRY_ON = auto()  # In a fork, with the message that steered it. That is no new attempt.
    REQUEUE = auto()  # The attempt is refunded.
    BLOCK = auto()  # So is this one.
    DEFER = auto()  # And this: only the entry's own model is out of reach, so the others go on.
    PUT_OFF = auto()  # And this: a chore met an outage, and its source brings it up again later.
    RETRY = auto()
    GIVE_UP = auto()
    REFUSE = auto()


_ENVIRONMENTS = {Cause.LOGIN, Cause.CLOUD_LOGIN, Cause.ACCOUNT, Cause.BILLING, Cause.USAGE_LIMIT}
_UNCLEAR = {Cause.OUTAGE, Cause.REFUSAL, Cause.MODEL, Cause.STALL, Cause.BRIEF}
_HOPELESS = {Cause.REFUSAL, Cause.HOOK_REFUSAL, Cause.MODEL}
_NOBODYS_FAULT = {Cause.UNUSED, Cause.INTERRUPTED, Cause.FOLDER_DELETED}
_MISBEHAVIOUR = {Cause.CRASH, Cause.STALL, Cause.NO_REPLY, Cause.UNREADABLE}
_MOST_REFUNDS = 5
_MOST_IDLE_REFUNDS = 1000  # Enough to wait out a weekly limit on one model.
_LONGEST_BACK_OFF = 30
_LONGEST_WAIT_FOR_RESET = 90
_SHORTEST_PACE = 0.2
_STALE_AFTER = 3600
_CLOCK_SLACK = 60

REFUNDED = {Decision.REQUEUE, Decision.BLOCK, Decision.DEFER, Decision.PUT_OFF}
OF_ONE_MODEL = {Cause.USAGE_LIMIT, Cause.OUTAGE, Cause.MODEL}
# Only a request to the model shows that these have ended.
PROBED = {"login", "cloud_login", "account", "billing", "usage_limit", "outage", "model", "brief"}


def needs_probe(ending: Ending, entry: Entry) -> bool:
    """A plain sign of the environment is believed once. The second time, it may be this message that draws it."""
    return ending.cause in _UNCLEAR or (ending.cause in _ENVIRONMENTS and entry.caused_block and not ending.resets_at)


def outage_shown_by(probe: Ending) -> Ending | None:
    """The trouble that a probe ran into, if it is the kind that would stop any message."""
    if probe.cause in (*_ENVIRONMENTS, Cause.MODEL, Cause.BRIEF, Cause.DISK):
        return probe
    if probe.cause in (Cause.OUTAGE, Cause.REFUSAL):
        return Ending(Cause.OUTAGE, probe.text)
    if probe.cause in (Cause.STALL, Cause.DEADLINE):
        return Ending(Cause.OUTAGE, "a probe got no answer")
    return None


def judge(ending: Ending, probe: Ending | None, attempts: int, limits: Limits) -> Decision:
    if ending.cause is Cause.REPLIED:
        return Decision.ANSWER
    if ending.cause is Cause.STEERED:
        return Decision.CARRY_ON
    if ending.cause in _NOBODYS_FAULT or (probe and probe.cause is Cause.INTERRUPTED):
        return Decision.REQUEUE
    if outage_shown_by(probe) if probe else ending.cause in (*_ENVIRONMENTS, Cause.DISK):
        return Decision.BLOCK
    if ending.cause in _HOPELESS:
        return Decision.REFUSE
    return Decision.RETRY if attempts < limits.attempts else Decision.GIVE_UP


def may_blame_version(ending: Ending, decision: Decision) -> bool:
    """Only for a message that would be lost, so an old Claude Code that mostly works is never held up."""
    return decision is Decision.GIVE_UP and ending.cause in _MISBEHAVIOUR


def judge_chore(ending: Ending, attempts: int, limits: Limits) -> Decision:
    """A chore is worth neither a probe nor a block, since a message would have to wait for those."""
    decision = judge(ending, None, attempts, limits)
    return Decision.PUT_OFF if decision is Decision.BLOCK or ending.cause is Cause.OUTAGE else decision


def may_refund(entry: Entry, did_work: bool) -> bool:
    """A run that the model answered has cost tokens, and may have changed things. Any other is nearly free."""
    return entry.refunds < _MOST_REFUNDS if did_work else entry.idle_refunds < _MOST_IDLE_REFUNDS


def retry_delay(limits: Limits, failures: int) -> float:
    return back_off(limits.retry_delay, failures - 1, _LONGEST_BACK_OFF * limits.retry_delay)


def pace(limits: Limits, failures: int = 1) -> float:
    return max(retry_delay(limits, failures), _SHORTEST_PACE)


def next_check(block: Block, limits: Limits, failures: int, now: float) -> float:
    """Seconds until a block is tested again. A reset time is not trusted for long: it can be wrong, or lifted early."""
    if block.until > now:
        return min(block.until - now + 1, longest_wait(limits))
    # This probe is answered, and so costs tokens each time.
    return pace(limits, _LONGEST_BACK_OFF if block.cause == "brief" else failures)


def fresh_for(launched: float, now: float, zone: tzinfo | None) -> float:
    """Seconds until a parked session is an hour old, or the date that it told the model is past."""
    if now < launched - _CLOCK_SLACK:
        return 0
    return max(min(launched + _STALE_AFTER, next_midnight(launched, zone)) - now, 0)


def next_midnight(now: float, zone: tzinfo | None) -> float:
    tomorrow = datetime.fromtimestamp(now, zone).date() + timedelta(days=1)
    return datetime.combine(tomorrow, datetime.min.time(), zone).timestamp()


def over_budget(spent: Usage, limits: Limits) -> str:
    if 0 < limits.runs_per_day <= spent.runs:
        return f"{spent.runs:,} runs today, and runs_per_day is {limits.runs_per_day:,}"
    if 0 < limits.tokens_per_day <= spent.tokens:
        return f"{spent.tokens:,} tokens today, and tokens_per_day is {limits.tokens_per_day:,}"
    return ""


def longest_wait(limits: Limits) -> float:
    return _LONGEST_WAIT_FOR_RESET * pace(limits)
