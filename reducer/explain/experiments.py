"""Where experiments are made: each within an allowance of runs, and each written down."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from reducer.errors import InputError
from reducer.graph.case import Case
from reducer.graph.recording import Recording
from reducer.oracle.budget import BudgetSpent
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Observation
from reducer.oracle.fallback import moved_off_device
from reducer.oracle.runs import Values
from reducer.oracle.signature import Signature
from reducer.workers.limits import HANG_SEARCH_SHARE
from reducer.workers.runner import Traits

Finding = TypeVar("Finding")

FEW_RUNS = 2
"""For each experiment, after an early stop or where a failing run takes the whole time limit."""
OWN_FAULT = "onnx-reduce failed in this experiment"


class NotFound(Exception):
    """An experiment showed nothing, or could not be made. The message says why."""


@dataclass(frozen=True)
class Experiment:
    claim: str
    """The key of `Cause` that rests on it."""
    method: str
    found: bool
    outcome: str


@dataclass
class Experiments:
    checker: Checker
    recording: Recording
    signature: Signature
    brief: bool = False
    log: list[Experiment] = field(default_factory=list)

    @property
    def case(self) -> Case:
        return self.recording.case

    @property
    def traits(self) -> Traits:
        return self.checker.traits

    @property
    def hangs(self) -> bool:
        return self.signature.failure.symptom == "hang"

    @cached_property
    def got(self) -> Values:
        """The backend's outputs in a run that is wrong; empty if there is none."""
        runs = self.checker.runs(self.case, self.signature.plan)
        return next((run.values for run in runs if run.wrong), {})

    def check(self, case: Case, off: tuple[str, ...] = ()) -> Observation:
        """With the repeats that the failure needs. What hangs is not waited for to the end."""
        limits = replace(self.checker.sides.limits, share=HANG_SEARCH_SHARE)
        checker = self.checker.with_sides(limits=limits) if self.hangs else self.checker
        seen = checker.check(case, self.signature.plan, off)
        moved = "" if off else moved_off_device(self.signature.failure, seen)
        return replace(seen, obstacle=seen.obstacle or moved)

    def attempt(
        self, claim: str, method: str, runs: int, work: Callable[[], tuple[Finding, str]]
    ) -> Finding | None:
        """`work` gives its finding and the outcome in words, using the backend `runs` times."""
        try:
            if self.traits.asks:
                raise NotFound("each run would be a question to a person")
            with self._allowance(runs):
                finding, outcome = work()
        except BudgetSpent:
            reason = "the runs allowed for it were used up"
        except (NotFound, InputError) as obstacle:  # the latter: the backend no longer starts
            reason = str(obstacle)
        except Exception as error:  # a reproducer without its cause is still worth handing over
            reason = f"{OWN_FAULT} ({type(error).__name__}: {error})"
        else:
            self.log.append(Experiment(claim, method, True, outcome))
            return finding
        self.log.append(Experiment(claim, method, False, f"not found: {reason}"))
        return None

    def _allowance(self, runs: int) -> AbstractContextManager[None]:
        few = self.brief or self.hangs
        runs = min(runs, FEW_RUNS) if few else runs * self.signature.plan.trials
        return self.checker.budget.limited(self.checker.budget.checks + runs)
