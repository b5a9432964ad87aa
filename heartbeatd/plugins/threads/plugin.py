"""Gives a message in a thread a recap of what was said there before."""

from heartbeatd.base.text import quoted
from heartbeatd.mail import threads
from heartbeatd.supervisor.brief import Section
from heartbeatd.supervisor.plugin import Plugin, RunPlugin
from heartbeatd.supervisor.run import Run


class ThreadsPlugin(Plugin):
    """The queue keeps each thread's last exchanges, also while the daemon is down. This shows them to the model."""

    def begin(self, run: Run) -> RunPlugin | None:
        recap = threads.recap(self.services.paths.threads, run.message)
        return _Recap(recap) if recap else None


class _Recap(RunPlugin):
    """The recap for one run."""

    def __init__(self, text: str) -> None:
        self._text = text

    async def sections(self) -> list[Section]:
        return [Section("Earlier in this conversation", quoted("recap", self._text))]
