"""Why a session ended, in the terms that the supervisor decides by. No I/O."""

from dataclasses import dataclass
from enum import StrEnum, auto

from heartbeatd.base.text import clip
from heartbeatd.claude.transcript import Transcript
from heartbeatd.claude.turn import State


class Cause(StrEnum):
    """Why a session ended. It is stored as a run's `result`."""

    REPLIED = auto()
    UNUSED = auto()
    STEERED = auto()
    INTERRUPTED = auto()
    FOLDER_DELETED = auto()
    # The message's own, as far as we know:
    CRASH = auto()
    STALL = auto()
    TOOL_STALL = auto()
    DEADLINE = auto()
    NO_REPLY = auto()
    HOOK_REFUSAL = auto()
    UNREADABLE = auto()
    # Either the message's or the environment's; a probe tells:
    REFUSAL = auto()
    OUTAGE = auto()
    MODEL = auto()
    BRIEF = auto()
    # The environment's:
    LOGIN = auto()
    BILLING = auto()
    ACCOUNT = auto()
    CLOUD_LOGIN = auto()
    USAGE_LIMIT = auto()
    DISK = auto()


@dataclass(frozen=True)
class Ending:
    """How a session ended."""

    cause: Cause
    text: str = ""  # The reply, or what went wrong.
    resets_at: float = 0


_API_ERRORS = {
    "authentication_failed": Cause.LOGIN,
    "oauth_org_not_allowed": Cause.LOGIN,
    "account_on_hold": Cause.ACCOUNT,
    "verification_required": Cause.ACCOUNT,
    "cloud_credential_error": Cause.CLOUD_LOGIN,
    "billing_error": Cause.BILLING,
    "rate_limit": Cause.USAGE_LIMIT,
    "invalid_request": Cause.REFUSAL,
    "model_not_found": Cause.MODEL,
    "max_output_tokens": Cause.NO_REPLY,
}


def explain(
    state: State, reply: str | None, api_error: tuple[str, str] | None, transcript: Transcript, in_tool: bool, exit: str
) -> Ending:
    """`reply` is from the last Stop, and `api_error` from StopFailure. Some turns end with neither."""
    if state in (State.SILENT, State.CRASHED, State.STALLED):
        api_error = transcript.api_error
    if api_error:
        gist = clip(api_error[1].strip().partition("\n\n")[0], 500)  # The rest tells a person which keys to press.
        return Ending(_API_ERRORS.get(api_error[0], Cause.OUTAGE), gist, transcript.resets_at)
    if state is State.REPLIED or (state is State.SILENT and reply is not None):
        # A transcript that shows no answer at all is one that we cannot read, and proves nothing.
        if transcript.model_answered and not transcript.brief_arrived:
            return Ending(Cause.BRIEF, "the file with the message was neither attached nor read")
        return Ending(Cause.REPLIED, reply or "")
    if state in (State.SILENT, State.CRASHED) and transcript.refusal:
        return Ending(Cause.HOOK_REFUSAL, clip(transcript.refusal, 500))
    return {
        State.STEERED: Ending(Cause.STEERED),
        State.UNUSED: Ending(Cause.UNUSED, exit),
        State.SILENT: Ending(Cause.NO_REPLY, "the turn ended without a reply"),
        State.CRASHED: Ending(Cause.CRASH, exit),
        State.STALLED: Ending(Cause.TOOL_STALL if in_tool else Cause.STALL, "it stalled, making no progress"),
        State.OVERDUE: Ending(Cause.DEADLINE, "it ran past its deadline"),
    }.get(state, Ending(Cause.INTERRUPTED))
