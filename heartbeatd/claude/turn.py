"""The life of one session as a table, and the clocks that drive it. No I/O."""

from dataclasses import dataclass, field
from enum import StrEnum, auto


class State(StrEnum):
    """Where a session stands. Those in the second group are endings."""

    STARTING = auto()
    PARKED = auto()
    RELEASED = auto()  # The brief is written, and the prompt is on its way.
    WORKING = auto()
    BACKGROUND = auto()  # It has answered, but its background tasks will bring another turn.
    SETTLING = auto()  # It has answered, but a project's Stop hook may send it back to work.
    HALTING = auto()  # It was told to make no further request.

    REPLIED = auto()
    STEERED = auto()  # It halted, and a fork of it can carry on.
    UNUSED = auto()  # It ended before the model saw the message.
    API_ERROR = auto()
    SILENT = auto()  # The turn ended with neither a reply nor an error.
    CRASHED = auto()
    STALLED = auto()
    OVERDUE = auto()
    INTERRUPTED = auto()


class Trigger(StrEnum):
    """What can move a session to another state."""

    START = auto()
    RELEASE = auto()
    PROMPT = auto()
    GUARD = auto()  # Our guard stopped a prompt that had no brief.
    WORK = auto()
    STOP = auto()
    STOP_WITH_TASKS = auto()
    API_ERROR = auto()
    HALT = auto()
    IDLE = auto()
    EXIT = auto()
    STALL = auto()
    DEADLINE = auto()
    INTERRUPT = auto()


S, T = State, Trigger
_UNRELEASED = {T.GUARD: S.UNUSED, T.PROMPT: S.UNUSED, T.EXIT: S.UNUSED, T.INTERRUPT: S.UNUSED}
_ANSWERS = {T.STOP: S.SETTLING, T.STOP_WITH_TASKS: S.BACKGROUND, T.API_ERROR: S.API_ERROR, T.INTERRUPT: S.INTERRUPTED}
_CUT_SHORT = {T.STALL: S.STALLED, T.DEADLINE: S.OVERDUE}
_REPLY_STANDS = {T.STALL: S.REPLIED, T.DEADLINE: S.REPLIED}

# A trigger that a state does not list leaves it as it is. A state with no row is an ending.
TRANSITIONS: dict[State, dict[Trigger, State]] = {
    S.STARTING: {**_UNRELEASED, T.START: S.PARKED},
    S.PARKED: {**_UNRELEASED, T.RELEASE: S.RELEASED},
    S.RELEASED: {**_ANSWERS, **_CUT_SHORT, T.PROMPT: S.WORKING, T.WORK: S.WORKING, T.GUARD: S.UNUSED, T.EXIT: S.UNUSED},
    S.WORKING: {**_ANSWERS, **_CUT_SHORT, T.IDLE: S.SILENT, T.EXIT: S.CRASHED, T.HALT: S.HALTING},
    S.HALTING: {**_ANSWERS, **dict.fromkeys((T.IDLE, T.EXIT, T.STALL, T.DEADLINE), S.STEERED)},
    S.BACKGROUND: {**_ANSWERS, **_REPLY_STANDS, T.PROMPT: S.WORKING, T.IDLE: S.REPLIED, T.EXIT: S.CRASHED},
    S.SETTLING: {
        **_ANSWERS,
        **_REPLY_STANDS,
        T.PROMPT: S.WORKING,
        T.WORK: S.WORKING,
        T.IDLE: S.REPLIED,
        T.EXIT: S.REPLIED,
    },
}


def advance(state: State, trigger: Trigger) -> State:
    return TRANSITIONS.get(state, {}).get(trigger, state)


def has_ended(state: State) -> bool:
    return state not in TRANSITIONS


@dataclass
class Clocks:
    """When a released session has stalled, or is overdue. Time spent waiting for a person counts toward neither."""

    stall: float
    deadline: float
    released: float
    progressed: float = 0
    tools: dict[str, float] = field(default_factory=dict)  # When each running tool call times out.
    _asking: int = 0
    _asking_since: float = 0

    def progress(self, now: float) -> None:
        self.progressed = now

    def tool_started(self, id: str, timeout: float, now: float) -> None:
        self.tools[id] = now + timeout

    def tool_ended(self, id: str) -> None:
        self.tools.pop(id, None)

    def question_asked(self, now: float) -> None:
        if not self._asking:
            self._asking_since = now
        self._asking += 1

    def question_answered(self, now: float) -> None:
        self._asking -= 1
        if not self._asking:
            waited = now - self._asking_since
            self.released += waited
            self.tools = {id: timeout + waited for id, timeout in self.tools.items()}
            self.progress(now)

    def due(self, now: float) -> Trigger | None:
        if self._asking:
            return None
        if now >= self.released + self.deadline:
            return Trigger.DEADLINE
        return Trigger.STALL if now >= max(self.released, self.progressed, *self.tools.values()) + self.stall else None
