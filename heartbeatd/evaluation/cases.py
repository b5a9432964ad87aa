"""The cases of an evaluation: from a file, or from an agent's history."""

from pathlib import Path

from heartbeatd.base.errors import HeartbeatError, SettingsError
from heartbeatd.config.files import Section, load_layers
from heartbeatd.mail.history import History
from heartbeatd.mail.ledger import PEOPLE
from heartbeatd.mail.message import SUMMARY

_FORM = 'Each case is a line [[cases]], and under it prompt = "…"'


class Case(Section, frozen=True):
    """One message to try. Only the judge sees `expect`."""

    prompt: str
    expect: str = ""
    tags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.prompt.strip():
            raise ValueError("its prompt is empty")


class CasesFile(Section, frozen=True):
    """The whole of a cases file."""

    cases: tuple[Case, ...] = ()


def from_file(path: Path) -> list[Case]:
    if not path.exists():
        raise HeartbeatError(f"cannot read the cases in {path}: there is no such file. {_FORM}")
    try:
        cases = load_layers(CasesFile, [path]).cases
    except SettingsError as error:
        raise SettingsError(str(error).replace("the settings in", "the cases in", 1)) from None
    if not cases:
        raise SettingsError(f"cannot use the cases in {path}: it has none. {_FORM}")
    return list(cases)


def from_history(history: History, most: int) -> list[Case]:
    """The newest different messages that a person wrote and the model answered. History cuts a long one short."""
    prompts: dict[str, Case] = {}
    for record in history.newest():
        message = record.message
        was_answered = record.source == PEOPLE and record.outcome == "reply" and record.runs
        is_whole = message.content.strip() and len(message.content) < SUMMARY and not message.outside
        if was_answered and is_whole and message.is_a_persons:
            prompts[message.content] = Case(prompt=message.content)
        if len(prompts) == most:
            break
    if not prompts:
        raise HeartbeatError("cannot take cases from history: it has no answered message. Give a cases file")
    return list(reversed(prompts.values()))
