"""The figures of the health card."""

from heartbeatd.mail.history import History, Record, RunRecord
from heartbeatd.mail.ledger import PEOPLE, Entry, Ledger
from heartbeatd.mail.message import Message
from heartbeatd.plugins.handover.health import last_context


def test_a_chore_that_is_not_in_history_yet_does_not_give_the_context(tmp_path):
    def runs(started, context):
        return (RunRecord("run", started, "haiku", result="crash", context=context),)

    answered = Record("hi", 1, PEOPLE, "reply", Message("hi", ""), runs=runs(1, 80))
    closed = Record("notes", 2, "extraction", "ok", Message("notes", ""), runs=runs(2, 3), is_chore=True)
    waiting = Entry(Message("more", ""), runs=list(runs(3, 4)), is_chore=True)
    assert last_context(Ledger(entries=[waiting], unrecorded=[answered, closed]), History(tmp_path)) == 80
