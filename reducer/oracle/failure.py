"""How a case fails, and what repeated runs of it showed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.oracle.compare import Tolerance
from reducer.workers.faults import signature
from reducer.workers.runner import Fallback, Fault

_KEPT_CHARACTERS = 4000


@dataclass(frozen=True)
class WrongOutput:
    name: str
    category: str
    summary: str
    margin: float
    varies: bool = False
    tolerance: Tolerance | None = field(default=None, compare=False)
    """What it was held to, where the plain tolerance could not judge it."""


@dataclass(frozen=True)
class Failure:
    """Either wrong outputs or a fault."""

    wrong: tuple[WrongOutput, ...] = ()
    fault: Fault | None = None
    pattern: str = ""
    """The fault's message less all that changes as the model shrinks."""
    blamed: tuple[str, ...] = ()
    fault_varies: bool = False
    noisy: bool = False
    """The plain tolerance cannot judge this case: rounding alone exceeds it, or it is `subtle`."""
    subtle: bool = False
    """It passes the plain tolerance, and fails only by each element's own noise."""
    fallback: Fallback | None = field(default=None, compare=False)

    @classmethod
    def of_fault(cls, fault: Fault, case: Case) -> "Failure":
        short = replace(fault, message=fault.message[:_KEPT_CHARACTERS])
        if fault.kind in ("hang", "check"):
            return cls(fault=short, pattern=fault.headline if fault.kind == "check" else "")
        pattern, blamed = signature(fault.message, *names_of(case))
        return cls(fault=short, pattern=pattern, blamed=tuple(blamed))

    @property
    def flaky(self) -> bool:
        return self.fault_varies or any(output.varies for output in self.wrong)

    @property
    def symptom(self) -> str:
        """What one failing run looks like: mismatch, error, crash, hang or check."""
        return self.fault.kind if self.fault else "mismatch"

    @property
    def kind(self) -> str:
        return "flaky" if self.flaky else self.symptom

    @property
    def unsupported(self) -> bool:
        return self.fault is not None and self.fault.unsupported

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.wrong)

    @property
    def margin(self) -> float:
        return max((output.margin for output in self.wrong), default=float("inf"))

    def tolerances(self, plain: Mapping[str, Tolerance]) -> dict[str, Tolerance]:
        """What tells this failure from a right answer, for each output."""
        return {**plain, **{each.name: each.tolerance for each in self.wrong if each.tolerance}}

    def __str__(self) -> str:
        what = str(self.fault) if self.fault else f"{self.wrong[0].name}: {self.wrong[0].summary}"
        return f"changes between runs; {what}" if self.flaky else what


@dataclass(frozen=True)
class Tally:
    """A trial compiles the case once and runs it one or more times."""

    trials: int = 0
    failing_trials: int = 0
    odd_trials: int = 0
    """Those with a run unlike the first failing one."""
    runs: int = 0
    failing_runs: int = 0


@dataclass(frozen=True)
class Observation:
    failure: Failure | None = None
    obstacle: str = ""
    """Why the case cannot be judged, such as the reference's refusal."""
    rounding: tuple[str, ...] = ()
    """Outputs that differ, but no more than rounding explains."""
    tally: Tally = field(default_factory=Tally)
    fallback: Fallback | None = field(default=None, compare=False)
    excess: float = 0.0
    """For `repair --to`: the largest error, over the tolerance."""


def names_of(case: Case) -> tuple[dict[str, str], set[str]]:
    """What `signature` needs to know of a case."""
    operators = {node.name: node.op_type for node in walk.all_nodes(case.model)}
    return operators, walk.tensor_names(case.model)
