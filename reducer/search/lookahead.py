"""Checks the next candidates on other cores. The driver still takes every answer in order."""

import queue
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from reducer.graph.case import Case
from reducer.oracle.failure import Observation
from reducer.oracle.observer import Observer, observation_key
from reducer.oracle.repeats import ONCE
from reducer.oracle.rig import Setup

WORTHWHILE_SECONDS = 0.03  # a quicker check is over before more workers have started


class Lookahead:
    def __init__(self, setup: Setup, lanes: int) -> None:
        self.lanes = lanes
        self._setup = setup
        self._pool = ThreadPoolExecutor(lanes, "lookahead")
        self._observers = [Observer(setup) for _ in range(lanes)]
        self._idle: queue.LifoQueue[Observer] = queue.LifoQueue()
        for observer in self._observers:
            self._idle.put(observer)
        self._pending: dict[str, Future[Observation]] = {}
        self._slow_checks = 0

    @property
    def worthwhile(self) -> bool:
        return self._slow_checks >= 6

    def note_check(self, seconds: float) -> None:
        slow = seconds >= WORTHWHILE_SECONDS
        self._slow_checks = (
            min(self._slow_checks + 1, 12) if slow else max(self._slow_checks - 1, 0)
        )

    def has(self, case: Case) -> bool:
        """Whether the case was started or seen already."""
        key = observation_key(case, ONCE)
        return key in self._pending or key in self._setup.ledger.observations

    def start(self, cases: Iterable[Case]) -> None:
        for case in cases:
            if not self.has(case):
                self._pending[observation_key(case, ONCE)] = self._pool.submit(self._look, case)

    def collect(self, case: Case, observer: Observer) -> None:
        """Put in the ledger what a lane saw of the case, or what `observer` sees beside them."""
        key, ledger = observation_key(case, ONCE), self._setup.ledger
        future = self._pending.pop(key, None)
        if key in ledger.observations or not (future or self._pending):
            return
        seen = future.result() if future else observer.look(case)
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

    def _look(self, case: Case) -> Observation:
        observer = self._idle.get()
        try:
            return observer.look(case)
        finally:
            self._idle.put(observer)
