"""Tries sets of kept nodes on every set of inputs, and finds the fewest that are enough."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache

from reducer.graph.case import Case
from reducer.graph.store import Value
from reducer.inputs.sets import Example
from reducer.oracle.budget import BudgetSpent
from reducer.oracle.failure import Observation
from reducer.repairs.precision.accuracy import Accuracy, in_words
from reducer.repairs.precision.selection import grow, prune
from reducer.report.spelling import counted
from reducer.search.events import Attempted, Listener
from reducer.workers.backend import Backend


@dataclass(frozen=True)
class Test:
    """One way to judge a set of kept nodes."""

    name: str
    """It tells this test's results from others in the cache."""
    backend: Backend
    limit: float
    """The share of the tolerance that the error may take."""
    build: Callable[[Set[str]], tuple[Case, Mapping[str, Value]]]
    """The model to run, and what it is fed beside an example's inputs."""
    doing: str = ""


class Trials:
    def __init__(self, accuracy: Accuracy, examples: Sequence[Example], listener: Listener) -> None:
        """Within `budget.limited(None)`, the limits that held before bound only the pruning."""
        self.accuracy, self._listener = accuracy, listener
        self.examples, self._order = examples, list(examples)
        self._budget = accuracy.checker.budget
        self._limits = self._budget.max_checks, self._budget.deadline
        self.stopped = ""

    def worst(self, test: Test, kept: Set[str], limit: float | None = None) -> Observation:
        """The first example beyond the limit ends it, and goes first the next time."""
        checker, build = self.accuracy.checker, cache(lambda: test.build(kept))
        digest, worst = hashlib.sha256(repr(sorted(kept)).encode()).hexdigest()[:32], Observation()
        for example in self._order:
            key = f"{test.name} {digest} {example.case.digest}"
            if (seen := checker.cache.observations.get(key)) is None:
                checker.budget.charge(example.case.nodes)
                case, more = build()
                seen = self.accuracy.observe(test.backend, case, example, more)
                checker.cache.remember(key, seen)
            worst = max(seen, worst, key=lambda each: each.excess)
            if seen.excess > (test.limit if limit is None else limit):
                self._order.sort(key=lambda each: each is not example)
                break
        return worst

    def largest(self, test: Test, kept: Set[str]) -> Observation:
        return self.worst(test, kept, math.inf)

    def fewest(
        self, test: Test, ranked: Sequence[str], floor: Set[str], dear: Set[str]
    ) -> set[str] | None:
        """`floor`, and as few of the ranked nodes as pass the test. None if all of them do not.

        Where any of several would do, it is the `dear` ones that go.
        """

        def enough(names: Sequence[str]) -> bool:
            kept = {*floor, *names}
            seen = self.worst(test, kept)
            passes, summary = seen.excess <= test.limit, f"keep {counted(len(kept), 'node')}"
            event = Attempted(summary + test.doing, in_words(seen), passes, self._budget.checks)
            self._listener(event)
            return passes

        if (found := grow([name for name in ranked if name not in floor], enough)) is None:
            return None
        try:
            with self._budget.limited(*self._limits):
                for fewer in prune(sorted(found, key=dear.__contains__), enough):
                    found = fewer
        except BudgetSpent as spent:
            self.stopped = str(spent)
        return {*floor, *found}
