"""Counts the work that the backend under test is given, and sets limits on it."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass


class BudgetSpent(Exception):
    """No further check is allowed. The message says which limit was reached."""


@dataclass
class Budget:
    """A run counts when its answer is used, so the counts are the same for any number of jobs."""

    checks: int = 0
    nodes_checked: int = 0
    resumed_checks: int = 0
    """How many of the checks an earlier run made."""
    max_checks: int | None = None
    deadline: float | None = None
    """On the clock of `time.monotonic`."""

    def charge(self, nodes: int) -> None:
        if self.max_checks is not None and self.checks >= self.max_checks:
            raise BudgetSpent("the limit on checks was reached")
        if self.deadline is not None and time.monotonic() >= self.deadline:
            raise BudgetSpent("the time limit was reached")
        self.checks += 1
        self.nodes_checked += nodes

    @contextlib.contextmanager
    def limited(self, max_checks: int | None, deadline: float | None = None) -> Iterator[None]:
        outer = self.max_checks, self.deadline
        self.max_checks, self.deadline = max_checks, deadline
        try:
            yield
        finally:
            self.max_checks, self.deadline = outer
