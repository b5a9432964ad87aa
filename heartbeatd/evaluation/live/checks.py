"""The three messages of a live check, and what their answers show. No I/O."""

import secrets
from collections.abc import Iterator
from typing import NamedTuple

from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import clip, count, one_line
from heartbeatd.config.agent import Settings
from heartbeatd.mail.history import Record, Usage
from heartbeatd.mail.ledger import Block
from heartbeatd.setup.doctor.finding import Finding
from heartbeatd.store.records import Versioned
from heartbeatd.supervisor.remedies import describe_block

BRIEF, TOOL, THREAD = "brief", "tool", "thread"
OWN_TOOL, WORD_FILE = "test_word", "word.txt"
_PASSED = {
    BRIEF: "the model did what the message asked",
    TOOL: "the model called a tool and used its result",
    THREAD: "the conversation was resumed, and the model knew what had been said",
}


class Check(NamedTuple):
    """A message, and the word that its reply must hold. No message holds its own word, so an echo fails."""

    name: str
    text: str
    word: str
    thread: str = ""


class Seen(Versioned):
    """What the throwaway daemon saw. A record's id is the name of its check."""

    records: dict[str, Record] = {}
    block: Block | None = None
    error: str = ""  # Why it ended early, if it was not blocked.
    spent: Usage | None = None  # Unknown if it had to be killed.


def fresh_checks(settings: Settings) -> list[Check]:
    first, second, hidden = _word(), _word(), _word()
    joined, opening = f"{first}-{second}", "This is a test of your setup."
    joining = f"{opening} Join the words {first} and {second} with a hyphen, and reply with only the result."
    fetch = f"Call the tool {OWN_TOOL}" if settings.tools.enabled else f"Read {WORD_FILE} in your working folder"
    return [
        Check(BRIEF, joining, joined, "live"),
        Check(TOOL, f"{opening} {fetch}, and reply with only the word that you get.", hidden),
        Check(THREAD, "Reply once more with exactly what you replied last time.", joined, "live"),
    ]


def is_passed(check: Check, record: Record) -> bool:
    # Without a fork, the word could have come from the recap.
    is_resumed = check.name != THREAD or bool(record.runs and record.runs[-1].forked)
    return record.outcome == "reply" and check.word in record.reply.lower() and is_resumed


def findings(checks: list[Check], seen: Seen, live: AgentPaths, settings: Settings) -> Iterator[Finding]:
    for check in checks:
        name, record = f"live {check.name}", seen.records.get(check.name)
        if record and is_passed(check, record):
            yield Finding("ok", name, _PASSED[check.name])
        elif record or _is_next(check, checks, seen):
            text, fix = _fault(check, record, live, settings) if record else _cut_short(seen, live)
            is_unused = check.name == THREAD and (settings.threads.context, settings.threads.busy) == ("recap", "queue")
            yield Finding("warning" if is_unused else "problem", name, text, fix)
        else:
            yield Finding("warning", name, "not checked, because of the problem above", "mend that first")
    if spent := seen.spent:
        tokens = count(spent.tokens + spent.cache_read, "token")
        yield Finding("ok", "live cost", f"{tokens}, which Claude Code puts at ${spent.cost:.3f}")
    else:
        yield Finding("warning", "live cost", "unknown, since the check did not end in order", "see your account")


def _is_next(check: Check, checks: list[Check], seen: Seen) -> bool:
    """Whether it was under way when the daemon ended."""
    return bool(seen.block or seen.error) and checks.index(check) == len(seen.records)


def _cut_short(seen: Seen, live: AgentPaths) -> tuple[str, str]:
    if seen.block:  # Its own remedy would name the throwaway's folders.
        return seen.block.reason, describe_block(live, seen.block.cause, "").remedy
    return seen.error, "see whether `claude -p hello` answers, and try again"


def _fault(check: Check, record: Record, live: AgentPaths, settings: Settings) -> tuple[str, str]:
    """The cause, and its fix."""
    run, model = record.runs[-1] if record.runs else None, settings.claude.model
    if record.outcome != "reply" or not run:
        why = (run.detail or run.result) if run else record.reply
        return f"the run failed: {why}", f"see whether `claude --model {model}` answers; check your hooks and its args"
    said = f"It said: {clip(one_line(record.reply), 300)}" if record.reply.strip() else "It said nothing"
    other_model = f"try another [claude] model in {live.settings}, and check your own CLAUDE.md and hooks"
    if check.name == BRIEF:
        return f"the message reached {model}, which did not do as it asked. {said}", other_model
    if check.name == TOOL and run.denied:
        fix = "remove the rule that denies it, from [claude] deny or Claude Code's settings"
        return f"the call was not permitted: {', '.join(run.denied)}", fix
    if check.name == TOOL and not run.tools:
        return f"{model} called no tool. {said}", f"see that no rule denies the tool; else {other_model}"
    if check.name == TOOL:
        return f"{model} called {', '.join(run.tools)}, but did not give the word. {said}", other_model
    if not run.forked:
        fix = 'see that Claude Code keeps its transcripts, or set [threads] context = "recap" and busy = "queue"'
        return "Claude Code did not resume the conversation, so the run started afresh", fix
    return f"the conversation was resumed, but {model} did not repeat its answer. {said}", other_model


def _word() -> str:
    """One of 24 million, which reads as a word: a model may balk at what looks like a key."""
    return "".join(secrets.choice("bdfgklmnprstvz") + secrets.choice("aeiou") for _ in range(4))
