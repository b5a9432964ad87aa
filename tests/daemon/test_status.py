from heartbeatd.daemon import status
from heartbeatd.mail.status import live_status
from heartbeatd.store import durable
from heartbeatd.store.watch import Bell


class UnheardBell(Bell):
    """As when the loop that writes the status is behind."""

    def ring(self, *_):
        pass


def test_whoever_sees_a_reply_finds_it_counted_in_the_status(fake, monkeypatch):
    seen, append = [], durable.append

    def look_and_append(path, *arguments, **options):
        if path.name == "outbox.jsonl":
            seen.append(live_status(fake.paths.status))
        append(path, *arguments, **options)

    monkeypatch.setattr(durable, "append", look_and_append)
    monkeypatch.setattr(status, "Bell", UnheardBell)
    fake.start().ask("hello")
    assert (seen[-1].today.runs, seen[-1].queued) == (1, 0)
