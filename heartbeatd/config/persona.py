"""The `[persona]` settings."""

from typing import Annotated

from heartbeatd.base.text import DAY
from heartbeatd.config.files import Section, about
from heartbeatd.config.values import Period, Size


class Persona(Section, frozen=True):
    """The limits of memory, recall and handovers."""

    enabled: Annotated[
        bool | None, about("Turn persona and memory on or off. Default: on when the workspace has a SOUL.md.")
    ] = None
    memory_size: Annotated[
        Size, about("Prune MEMORY.md once it is larger. The health card is yellow from here, and red from twice this.")
    ] = Size(4096)
    keep_entries: Annotated[Period, about("Pruning moves dated entries older than this to the archive.")] = Period(
        30 * DAY
    )
    keep_logs: Annotated[Period, about("Move daily logs older than this to the archive.")] = Period(90 * DAY)
    tidy_every: Annotated[
        int, about("Do housekeeping after this many messages. 0 leaves it to the cycle and `memory tidy`.", ge=0)
    ] = 10
    recall: Annotated[int, about("The most entries that are recalled for a message. 0 is none.", ge=0, le=20)] = 5
    extract: Annotated[
        bool,
        about("Note what lasts after a compaction, and when a resumed thread ends. `init --persona` writes `true`."),
    ] = False
    extract_model: Annotated[str, about("The model that takes those notes.", min_length=1)] = "haiku"
    extract_after: Annotated[
        Period, about("A thread has ended when it was quiet this long, unless `[threads] reset_after` is set.")
    ] = Period(30 * 60)
    embedding: Annotated[
        str,
        about(
            "The model by which recall finds meanings: an id on the Hugging Face hub, or a folder laid out as there. "
            "Needs the extra `recall`. Empty is words alone."
        ),
    ] = ""
    handovers: Annotated[
        int, about("How many times one message may move to a fresh session at 95% context.", ge=0, le=10)
    ] = 2
