"""Checks the next candidates on other cores. The driver still takes every answer in order."""

import queue
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from reducer.graph.case import Case
from reducer.oracle.failure import Observation
from reducer.oracle.observer import Observer, observation_key
from reducer.oracle.repeats import ONCE
from reducer.oracle.rig import Setup

WORTHWHILE_SECONDS = 0.04  # a quicker check is over before more workers have started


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
        return self._slow_checks >= 4

    def note_check(self, seconds: float) -> None:
        slow = seconds >= WORTHWHILE_SECONDS
        self._slow_checks = min(self._slow_checks + 1, 8) if slow else max(self._slow_checks - 1, 0)

    def start(self, cases: Iterable[Case]) -> None:
        for case in cases:
            key = observation_key(case, ONCE)
            if key not in self._pending and key not in self._setup.ledger.observations:
                self._pending[key] = self._pool.submit(self._look, case)

    def collect(self, case: Case) -> None:
        """If the case was started, wait for it and put what was seen in the ledger."""
        key = observation_key(case, ONCE)
        if future := self._pending.pop(key, None):
            seen = future.result()
            # A loaded machine must not make a hang: such a case is run again, alone.
            if seen.obstacle or (seen.failure and seen.failure.symptom == "hang"):
                self.drain()
            else:
                self._setup.ledger.remember(key, seen)

    def drain(self) -> bool:
        """Wait until no lane is at work. Says whether any was."""
        return bool(wait(self._pending.values(), 0).not_done and wait(self._pending.values()))

    def abandon(self) -> None:
        """The best case has changed, so what was started from the old one is of no use."""
        self._pending = {key: each for key, each in self._pending.items() if not each.cancel()}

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
