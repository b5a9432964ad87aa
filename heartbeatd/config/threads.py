"""The `[threads]` settings."""

from typing import Annotated, Literal

from heartbeatd.config.files import Section, about
from heartbeatd.config.values import DurationOrOff


class Threads(Section, frozen=True):
    """How a message relates to the others of its thread."""

    context: Annotated[
        Literal["recap", "resume"],
        about("`recap` repeats the last words; with `resume` a thread is one conversation. `init` writes `resume`."),
    ] = "recap"
    busy: Annotated[
        Literal["queue", "steer"],
        about("With `steer`, a message for the running thread joins that run. `init` writes `steer`."),
    ] = "queue"
    reset_after: Annotated[
        DurationOrOff, about("A resumed thread that was quiet this long starts afresh with the recap, and is told so.")
    ] = DurationOrOff(0)
