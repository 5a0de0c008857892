"""Checks the next candidates on other cores. The driver still takes every answer in order."""

import queue
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import filterfalse, islice

from reducer.graph.case import Case
from reducer.oracle.failure import Observation
from reducer.oracle.observer import LastRuns, Observer, observation_key
from reducer.oracle.repeats import ONCE
from reducer.oracle.rig import Setup

WORTHWHILE_SECONDS = 0.005  # a quicker check is mostly our own work, which threads do not share


class Lookahead:
    def __init__(self, setup: Setup, lanes: int) -> None:
        self._lanes = lanes
        self._setup = setup
        self._pool = ThreadPoolExecutor(lanes, "lookahead")
        self._observers = [Observer(setup) for _ in range(lanes)]
        self._idle: queue.LifoQueue[Observer] = queue.LifoQueue()
        for observer in self._observers:
            self._idle.put(observer)
        self._pending: dict[str, Future[tuple[Observation, LastRuns | None]]] = {}

    def begin(self, case: Case, following: Iterator[Case], observer: Observer) -> None:
        """`observer` starts on the case, and the lanes on those that follow if it is refused."""
        if self._has(case):  # then this round is already under way
            return
        observer.begin(case)
        # Even with no lane, the next candidate is built while the processes work on this one.
        worthwhile = min(observer.durations, default=0) >= WORTHWHILE_SECONDS
        unseen = filterfalse(self._has, following) if worthwhile else following
        for each in islice(unseen, self._lanes if worthwhile else 1):
            if worthwhile and each.digest != case.digest:
                self._pending[observation_key(each, ONCE)] = self._pool.submit(self._look, each)

    def collect(self, case: Case, observer: Observer) -> None:
        """Put in the ledger what a lane saw of the case, or what `observer` sees beside them."""
        key, ledger = observation_key(case, ONCE), self._setup.ledger
        future = self._pending.pop(key, None)
        if key in ledger.observations or not (future or self._pending):
            return
        seen, runs = future.result() if future else (observer.look(case), None)
        if runs:
            observer.take_over(case, runs)
        # A loaded machine must not make a hang: such a case is run again, alone.
        if "no answer" in seen.obstacle or (seen.failure and seen.failure.symptom == "hang"):
            wait(self._pending.values())
            observer.forget_runs()
        else:
            ledger.remember(key, seen)

    def abandon(self) -> None:
        """The best case has changed, so what was started from the old one is of no use."""
        self._pending = {
            key: each for key, each in self._pending.items() if not (each.cancel() or each.done())
        }

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        for observer in self._observers:
            observer.rig.close()

    def _has(self, case: Case) -> bool:
        """Whether the case was started or seen already."""
        key = observation_key(case, ONCE)
        return key in self._pending or key in self._setup.ledger.observations

    def _look(self, case: Case) -> tuple[Observation, LastRuns | None]:
        observer = self._idle.get()
        try:
            seen = observer.look(case)
            return seen, observer.last_runs(case) if seen.failure else None
        finally:
            self._idle.put(observer)
