"""What a form of `repair` does. `commands/repair.py` does the rest, and verifies what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from reducer.graph.case import Case
from reducer.inputs.sets import Example
from reducer.oracle.checker import Checker
from reducer.report.repair import Change, Conversion, RunTimes, Switch


@dataclass(frozen=True)
class Repair:
    case: Case
    """The whole model, changed. Which inputs it is fed does not matter."""
    changes: Sequence[Change]
    before: str
    """What is wrong without the changes. Empty if nothing is."""
    notes: Sequence[str] = ()
    fixes_sizes: bool = False
    """Its inputs and outputs are declared with fixed sizes, as the user allowed."""
    conversion: Conversion | None = None
    stopped: str = ""
    """The limit that was reached, if a longer search might find a smaller repair."""
    switch: Switch | None = None
    run_times: RunTimes | None = None


@dataclass(frozen=True)
class NoRepair:
    reason: str
    tried: Sequence[str] = ()
    notes: Sequence[str] = ()
    switch: Switch | None = None


@dataclass(frozen=True)
class Grade:
    """How a repaired model does on one set of inputs."""

    passed: bool
    summary: str
    excess: float = 0.0
    """The largest error over the tolerance, where that is measured. The report quotes the worst."""


class Form(Protocol):
    @property
    def goal(self) -> str:
        """It completes "The model works ...", as in "in float16" or "on iree"."""

    def search(self, examples: Sequence[Example]) -> Repair | NoRepair:
        """A repair that holds on all the examples, which share one model.

        It is asked again, with more examples, if its answer fails on others. A resumed run starts
        it anew with the earlier checks in the cache, so it must go the same way each time.
        """

    def grade(self, checker: Checker, example: Example, repaired: Case) -> Grade | None:
        """None if the example cannot be judged. `repaired` is the written file on its inputs.

        `checker` has an empty cache and newly started processes, and must make every run.
        """
