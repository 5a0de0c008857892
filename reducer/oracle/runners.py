"""The processes that run cases: the backend under test, the reference and the recorder."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from functools import cached_property

from reducer.oracle.sides import Setup
from reducer.workers.backend import Backend, start
from reducer.workers.environment import FILL_BYTES, WARM_FILLS
from reducer.workers.runner import Runner
from reducer.workers.spec import Spec
from reducer.workers.standby import Standby
from reducer.workers.worker import Worker

WARM_WORKERS = len(WARM_FILLS)


class Runners:
    """Each is started when first needed, and then kept warm."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._warm: dict[int, Runner] = {}
        self._helpers: list[tuple[tuple[Backend, bool], Runner]] = []  # a Spec has no hash
        self._fresh: list[Runner] = []
        self._spares: dict[Worker, list[Worker]] = {}
        self._fills = itertools.cycle(FILL_BYTES[WARM_WORKERS - 1 :] + FILL_BYTES)
        self._closing = contextlib.ExitStack()

    @cached_property
    def standby(self) -> Standby:
        """For a backend that is a SPEC."""
        assert isinstance(self.setup.backend, Spec)
        return self._closing.enter_context(
            contextlib.closing(Standby(self.setup.backend, self.setup.host))
        )

    def warm(self, turn: int) -> Runner:
        slot = turn % WARM_WORKERS if isinstance(self.setup.backend, Spec) else 0
        if slot not in self._warm:
            self._warm[slot] = self._lasting(self.setup.backend, WARM_FILLS[slot])
        return self._warm[slot]

    def helper(self, backend: Backend, *, filled: bool = False) -> Runner:
        """A runner for something that is not under test: the reference, or a recorder."""
        for key, runner in self._helpers:
            if key == (backend, filled):
                return runner
        runner = self._lasting(backend, WARM_FILLS[filled])
        self._helpers.append(((backend, filled), runner))
        return runner

    @contextlib.contextmanager
    def for_trial(self, turn: int, fresh: bool) -> Iterator[Runner]:
        if not (fresh and isinstance(self.setup.backend, Spec)):
            yield self.warm(turn)
            return
        while len(self._fresh) < 2:  # the next one starts while this one works
            fill = next(self._fills)
            self._fresh.append(start(self.setup.backend, self.setup.host, fill, fresh=True))
        try:
            yield self._fresh[0]
        finally:
            self._fresh.pop(0).close()

    def least_busy(self, first: Worker, backend: Backend, load: Callable[[Worker], bool]) -> Worker:
        """It, or another with a plain heap. There are at most as many as jobs."""
        assert isinstance(backend, Spec)
        workers = self._spares.setdefault(first, [first])
        if chosen := next((each for each in workers if each.is_free), None):
            return chosen
        if len(workers) < self.setup.jobs:
            workers.append(Worker(backend, self.setup.host))
            return workers[-1]
        return min(workers, key=load)

    def has_room(self, load: Callable[[Worker], bool]) -> bool:
        """Whether a first trial could begin without waiting for another."""
        first = self.warm(0)
        workers = self._spares.get(first, []) if isinstance(first, Worker) else []
        return len(workers) < self.setup.jobs or not all(map(load, workers))

    def warm_up(self) -> None:
        """Start the workers that confirm a success, so that they are ready for the first."""
        for turn in range(1, WARM_WORKERS):
            self.warm(turn)
        if reference := self.native_reference:
            self.helper(reference, filled=True)

    @property
    def native_reference(self) -> Spec | None:
        """The reference, if it is a program that could leave memory unwritten."""
        reference = self.setup.reference
        return (
            reference
            if isinstance(reference, Spec) and reference.name != "onnx-reference"
            else None
        )

    def close(self) -> None:
        spares = itertools.chain.from_iterable(self._spares.values())
        helpers = (runner for _, runner in self._helpers)
        for runner in (*self._warm.values(), *helpers, *self._fresh, *spares):
            runner.close()
        self._closing.close()

    def _lasting(self, backend: Backend, fill: int) -> Runner:
        if self.setup.pool and isinstance(backend, Spec):
            return self.setup.pool.lend(backend, fill)
        return start(backend, self.setup.host, fill)
