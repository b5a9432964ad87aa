"""One evaluation, from what its journal already holds to its report."""

from collections.abc import Callable, Sequence
from pathlib import Path

from heartbeatd.base.paths import AgentPaths
from heartbeatd.evaluation.cases import Case
from heartbeatd.evaluation.journal import Journal, digest
from heartbeatd.evaluation.page import page_of
from heartbeatd.evaluation.report import Report, report_of
from heartbeatd.evaluation.runner import Runner
from heartbeatd.evaluation.sides import Comparison
from heartbeatd.evaluation.trial import CONTROL, JUDGE, RUNS_OF_A_CASE, TREATMENT, trials_of
from heartbeatd.store import durable


class Evaluation:
    """The caller holds the agent's scratch folder, and so its journals."""

    def __init__(self, live: AgentPaths, comparison: Comparison, cases: Sequence[Case], judge: str, seed: int) -> None:
        self.comparison, self.judge = comparison, judge
        self.journal = Journal(live.evaluations / f"unfinished-{digest(comparison.subject)[:12]}.jsonl")
        keys = {TREATMENT: comparison.treatment.key, CONTROL: comparison.control.key, JUDGE: judge}
        self.trials = trials_of(cases, seed, keys)
        self.runs = RUNS_OF_A_CASE * len(cases)
        self._live, self._seed = live, seed

    @property
    def runs_left(self) -> int:
        return sum(trial.runs_left(self.journal.results) for trial in self.trials)

    def run(self, folder: Path, at_once: int, on_progress: Callable[[], None], warn: Callable[[str], None]) -> None:
        runner = Runner(self._live, self.comparison, self.judge, self.journal, folder)
        for warning in runner.prepare():
            warn(warning)
        runner.run(self.trials, at_once, on_progress)

    def finish(self, page: Path) -> Report:
        """Write the page. The journal goes, so that the same command is then a new measurement."""
        judged = [trial.judged(self.journal.results) for trial in self.trials]
        report = report_of(judged, self._live.name, self.comparison.subject, self.judge, self._seed, str(page))
        durable.edit(page, page_of(report).encode())
        self.journal.remove()
        return report
