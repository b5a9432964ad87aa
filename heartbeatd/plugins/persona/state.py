"""What the persona remembers between runs.

Invariant: a chat day is written after the reply that it follows from, so after a crash it can be one reply behind
history; `last_run` shows that, and the daemon catches up.
"""

import logging

import msgspec

from heartbeatd.plugins.memory.state import RecallState
from heartbeatd.plugins.persona.chat_days import ChatDay
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.state_file import BestEffortFile, put

log = logging.getLogger(__name__)

_TROUBLES_KEPT = 50


class PersonaState(RecallState):
    """The whole of persona.json."""

    last_run: str = msgspec.field(default="", name="last")  # That of the last reply that the chat days know of.
    messages: int = 0  # Toward `tidy_every`.
    chat_days: dict[str, ChatDay] = msgspec.field(default_factory=dict, name="sittings")  # The latest of each chat.
    told: dict[str, str] = {}  # For each trouble with a file, the day of its last notice.


def tell_once_a_day(services: Services, file: BestEffortFile[PersonaState], troubles: dict[str, str]) -> None:
    """`troubles` has each notice by what it is about."""
    for about, text in troubles.items():
        if file.value.told.get(about) != services.today:
            log.warning("%s", text)
            services.notify(text)
            put(file.value.told, about, services.today, _TROUBLES_KEPT)
            file.save()
