"""Counts the work given to the backend under test, and remembers what it showed."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from reducer.oracle.failure import Observation


class BudgetSpent(Exception):
    """No further check is allowed. The message says which limit was reached."""


@dataclass
class Ledger:
    checks: int = 0
    nodes_checked: int = 0
    resumed_checks: int = 0
    """How many of the checks an earlier run made."""
    observations: dict[str, Observation] = field(default_factory=dict)
    """By the case's content hash and how it was run."""
    max_checks: int | None = None
    deadline: float | None = None
    """On the clock of `time.monotonic`."""
    on_remember: Callable[[str, Observation | None], None] = lambda key, observation: None
    """None stands for an observation that is forgotten."""

    def require_budget(self) -> None:
        if self.max_checks is not None and self.checks >= self.max_checks:
            raise BudgetSpent("the limit on checks was reached")
        if self.deadline is not None and time.monotonic() >= self.deadline:
            raise BudgetSpent("the time limit was reached")

    def charge(self, nodes: int) -> None:
        self.require_budget()
        self.checks += 1
        self.nodes_checked += nodes

    def remember(self, key: str, observation: Observation) -> None:
        self.observations[key] = observation
        self.on_remember(key, observation)

    def forget_after(self, count: int) -> None:
        """Keep only the first `count` observations, as when a person takes an answer back."""
        for key in list(self.observations)[count:]:
            del self.observations[key]
            self.on_remember(key, None)
