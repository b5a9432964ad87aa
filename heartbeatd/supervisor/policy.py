"""What to do about an ending. Pure functions."""

from datetime import datetime, timedelta, tzinfo
from enum import Enum, auto

from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.config.agent import Limits
from heartbeatd.mail.history import Usage
from heartbeatd.mail.ledger import Block, Entry


class Verdict(Enum):
    ANSWER = auto()
    REQUEUE = auto()  # The attempt is refunded.
    BLOCK = auto()  # So is this one.
    DEFER = auto()  # And this: only the entry's own model is out of reach, so the others go on.
    RETRY = auto()
    GIVE_UP = auto()
    REFUSE = auto()


_ENVIRONMENTS = {Cause.LOGIN, Cause.CLOUD_LOGIN, Cause.ACCOUNT, Cause.BILLING, Cause.USAGE_LIMIT}
_UNCLEAR = {Cause.OUTAGE, Cause.REFUSAL, Cause.MODEL, Cause.STALL, Cause.BRIEF}
_HOPELESS = {Cause.REFUSAL, Cause.HOOK_REFUSAL, Cause.MODEL}
_NOBODYS_FAULT = {Cause.UNUSED, Cause.INTERRUPTED, Cause.FOLDER_DELETED}
_MOST_REFUNDS = 5
_MOST_IDLE_REFUNDS = 1000  # Enough to wait out a weekly limit on one model.
_LONGEST_BACK_OFF = 30
_LONGEST_WAIT_FOR_RESET = 90
_SHORTEST_PACE = 0.2
_STALE_AFTER = 3600
_CLOCK_SLACK = 60

# For each cause of a block: the reason, and the remedy.
BLOCKS = {
    "login": (
        "Claude Code's login failed",
        "Sign in by running `claude`, or replace the token that [claude] env names (`claude setup-token` makes one)",
    ),
    "cloud_login": (
        "The cloud provider's credentials failed",
        "Sign in to AWS, Google Cloud or Azure again, and see that [claude] env or pass_env gives the session its keys",
    ),
    "account": (
        "The account is on hold, or has to be verified",
        "Sign in to the account at claude.ai or in the Console, and do what it asks, or write to Anthropic's support",
    ),
    "billing": ("The account has a billing problem", "Add credit to the account"),
    "usage_limit": ("A usage or rate limit was reached", "Wait, or raise the limit"),
    "outage": ("The API is failing or cannot be reached", "Wait, or check the network and any proxy"),
    "model": ("The model is not available", "Correct [claude] model and reload the agent"),
    "brief": (
        "Messages are not reaching the model",
        "Remove the deny rule that covers reading {runtime}, or unset CLAUDE_CODE_DISABLE_ATTACHMENTS",
    ),
    "dialog": (
        "Claude Code is waiting at a start-up dialog",
        "Answer it with `heartbeatctl attach {name} --write`, or find the cause with `heartbeatctl doctor {name}`",
    ),
    "startup": ("Claude Code does not start", "Run `heartbeatctl doctor {name}`"),
    "binary": (
        "The claude binary cannot be run",
        "Install Claude Code or set [claude] command; or record your PATH with `heartbeatctl install`, and restart",
    ),
    "hooks": ("Claude Code's hooks are switched off", "Remove that setting: heartbeatd works through hooks"),
    "secret": (
        "A secret in [claude] env is missing",
        "Put it in place; a variable needs a restart, and a file does not",
    ),
    "workspace": (
        "The workspace is missing or cannot be read",
        "Create it, give this user permission to enter and list it, or correct the workspace setting",
    ),
    "file_name": (
        "Claude Code does not start beside a file that is named like one of its options",
        "Rename or remove that file",
    ),
    "inbox": (
        "The inbox cannot be read",
        "Make it a regular file that the agent may read, or a link to one; or remove it, and a new one is made",
    ),
    "outbox": (
        "The outbox cannot be written",
        "Make it a regular file that the agent may write, or remove it. `lslocks` shows who holds a lock on it",
    ),
    "state_file": (
        "One of the agent's own files is locked, or something else is in its place",
        "Move away what is in its place. `lslocks` shows who holds a lock on it",
    ),
    "disk": ("The disk is full or cannot be written", "Free some space, or mend the permissions"),
    "budget": ("The daily budget is spent", "Wait for the next day, or raise it under [limits] and reload the agent"),
}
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


def judge(ending: Ending, probe: Ending | None, attempts: int, limits: Limits) -> Verdict:
    if ending.cause is Cause.REPLIED:
        return Verdict.ANSWER
    if ending.cause in _NOBODYS_FAULT or (probe and probe.cause is Cause.INTERRUPTED):
        return Verdict.REQUEUE
    if outage_shown_by(probe) if probe else ending.cause in (*_ENVIRONMENTS, Cause.DISK):
        return Verdict.BLOCK
    if ending.cause in _HOPELESS:
        return Verdict.REFUSE
    return Verdict.RETRY if attempts < limits.attempts else Verdict.GIVE_UP


def may_refund(entry: Entry, did_work: bool) -> bool:
    """A run that the model answered has cost tokens, and may have changed things. Any other is nearly free."""
    return entry.refunds < _MOST_REFUNDS if did_work else entry.idle_refunds < _MOST_IDLE_REFUNDS


def back_off(limits: Limits, failures: int) -> float:
    return float(limits.retry_delay * min(2 ** min(max(failures - 1, 0), 16), _LONGEST_BACK_OFF))


def pace(limits: Limits, failures: int = 1) -> float:
    return max(back_off(limits, failures), _SHORTEST_PACE)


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
    tomorrow = datetime.fromtimestamp(launched, zone).date() + timedelta(days=1)
    midnight = datetime.combine(tomorrow, datetime.min.time(), zone).timestamp()
    return max(min(launched + _STALE_AFTER, midnight) - now, 0)


def over_budget(spent: Usage, limits: Limits) -> str:
    if 0 < limits.runs_per_day <= spent.runs:
        return f"{spent.runs:,} runs today, and runs_per_day is {limits.runs_per_day:,}"
    if 0 < limits.tokens_per_day <= spent.tokens:
        return f"{spent.tokens:,} tokens today, and tokens_per_day is {limits.tokens_per_day:,}"
    return ""


def longest_wait(limits: Limits) -> float:
    return _LONGEST_WAIT_FOR_RESET * pace(limits)
