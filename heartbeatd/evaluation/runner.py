"""Does the runs that the journal lacks, a few at once. Each has a forked process, which spares it the imports."""

import multiprocessing
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.paths import AgentPaths
from heartbeatd.evaluation import judge, scratch, throwaway
from heartbeatd.evaluation.journal import Journal, Result
from heartbeatd.evaluation.sides import Comparison
from heartbeatd.evaluation.trial import CONTROL, JUDGE, TREATMENT, Step, Trial

_TIME_TO_FINISH = 3  # After Ctrl-C, for a run that is nearly paid for.
_TIME_TO_STOP = 30
_FORK = multiprocessing.get_context("fork")


class _Running(NamedTuple):
    """A run under way."""

    process: BaseProcess
    trial: Trial
    step: Step
    slot: Path


class Runner:
    """Runs take turns in a few folders, since a path that stays the same lets the prompt cache work."""

    def __init__(self, live: AgentPaths, comparison: Comparison, judge: str, journal: Journal, folder: Path) -> None:
        self._live, self._judge_model, self._journal, self._folder = live, judge, journal, folder
        self._sides = {TREATMENT: comparison.treatment, CONTROL: comparison.control}
        self._running: dict[int, _Running] = {}
        self._errors = _FORK.SimpleQueue()

    def prepare(self) -> list[str]:
        """Call it first. Returns warnings."""
        found = {who: throwaway.prepare(side, self._live, self._folder / who) for who, side in self._sides.items()}
        return [f"For the {who}, {warning}." for who, warning in found.items() if warning]

    def run(self, trials: Sequence[Trial], at_once: int, on_progress: Callable[[], None]) -> None:
        """Raises HeartbeatError when the agent or the judge is blocked."""
        waiting, slots = deque(trials), [self._folder / f"{number:02}" for number in range(at_once)]
        try:
            while waiting or self._running:
                if not (waiting and slots):
                    ended = self._wait_for_one()
                    slots.append(ended.slot)
                    waiting.appendleft(ended.trial)
                    on_progress()
                elif step := (trial := waiting.popleft()).next_step(self._journal.results):
                    self._start(trial, step, slots.pop())
        finally:
            self._stop_all()
            self._journal.read()

    def _start(self, trial: Trial, step: Step, slot: Path) -> None:
        process = _FORK.Process(target=self._in_its_own_process, args=(step, slot))
        process.start()
        self._running[process.sentinel] = _Running(process, trial, step, slot)

    def _wait_for_one(self) -> _Running:
        ready = wait(list(self._running))
        ended = self._running.pop(next(sentinel for sentinel in self._running if sentinel in ready))
        ended.process.join()
        self._journal.read()
        if ended.step.key not in self._journal.results:
            died = f"a run ended with status {ended.process.exitcode}, and no result"
            raise HeartbeatError(f"cannot go on: {died if self._errors.empty() else self._errors.get()}")
        return ended

    def _stop_all(self) -> None:
        processes = [each.process for each in self._running.values()]
        with suppress(KeyboardInterrupt):
            _join(processes, _TIME_TO_FINISH)
        for process in processes:
            process.terminate()
        _join(processes, _TIME_TO_STOP)
        for process in processes:
            process.kill()

    def _in_its_own_process(self, step: Step, slot: Path) -> None:
        throwaway.detach()
        try:
            result = self._perform(step, slot)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            self._journal.add(step.key, result)
        except (HeartbeatError, OSError) as error:
            self._errors.put(describe(error))
        except KeyboardInterrupt:
            pass
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            scratch.clear(slot, self._live, self._sides.get(step.who, self._sides[CONTROL]).settings)

    def _perform(self, step: Step, slot: Path) -> Result:
        if step.who == JUDGE:
            return judge.ask(step.text, self._judge_model, self._sides[CONTROL].settings, self._live, slot)
        return throwaway.answer(step.text, self._sides[step.who], self._live, self._folder / step.who, slot)


def _join(processes: Sequence[BaseProcess], seconds: float) -> None:
    give_up = time.monotonic() + seconds
    for process in processes:
        process.join(max(give_up - time.monotonic(), 0))
