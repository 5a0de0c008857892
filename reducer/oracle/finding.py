"""What the first look at a user's model finds."""

from dataclasses import dataclass, field, replace
from typing import Literal

from reducer.graph.case import Case
from reducer.graph.dataflow import Dataflow
from reducer.inputs.sets import Example
from reducer.oracle.amplifiers import Amplifier
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Observation, Tally
from reducer.oracle.flakiness import changing_part
from reducer.oracle.overflow import Overflow
from reducer.oracle.runs import Values
from reducer.oracle.signature import Signature
from reducer.workers.runner import Fallback


@dataclass(frozen=True)
class Finding:
    checker: Checker = field(repr=False)
    """With the sides under which this was found."""
    example: Example
    case: Case
    """What was judged: the example's case, with random draws frozen or noise cut off if need be."""
    status: Literal["fails", "agrees", "rounding"] = "agrees"
    signature: Signature | None = None
    to_reduce: bool = False
    """A search follows, which finds out the rest on a smaller case."""
    amplifier: Amplifier | None = None
    tally: Tally | None = None
    """For a model that agrees: how hard we tried."""
    notes: tuple[str, ...] = ()
    all_random: bool = False
    """Every node draws random numbers or is undefined, so no value can be judged."""
    partly: bool = False
    """Nodes that are undefined on the example's inputs were cut out of `case`."""
    expected: Values = field(default_factory=dict, repr=False)
    """For a model that fails: the reference's outputs for `case`."""
    overflow: Overflow | None = None
    """A model that fails with no `signature` fails by this."""
    others: tuple[Example, ...] = ()
    """For a model that does not fail: the other examples that it passed."""
    earlier: Example | None = None
    """What one compiled model was given first: to no effect, or else to make it fail."""
    fallback: Fallback | None = None

    def with_sides(self, **changes: object) -> "Finding":
        return replace(self, checker=self.checker.with_sides(**changes))

    def failing(self, case: Case, signature: Signature, *notes: str) -> "Finding":
        if signature.failure.flaky:
            signature = replace(signature, failure=changing_part(signature.failure))
        found = replace(self, case=case, status="fails", signature=signature, amplifier=None)
        return replace(found, notes=(*self.notes, *notes), tally=None, others=(), earlier=None)

    def restricted(self, seen: Observation) -> Observation:
        """Without the outputs that the user did not ask about."""
        example = self.example
        if not example.only_outputs:
            return seen
        flow = Dataflow(example.case.model.graph)
        behind = {name for node in flow.cone(example.only_outputs) for name in flow.writes[node]}
        judged = {*example.only_outputs, *(behind - set(example.case.output_names))}
        failure = seen.failure
        if failure and not failure.fault:
            wrong = tuple(each for each in failure.wrong if each.name in judged)
            failure = replace(failure, wrong=wrong) if wrong else None
        rounding = tuple(name for name in seen.rounding if name in judged)
        return replace(seen, failure=failure, rounding=rounding)

    def check(self, case: Case) -> Observation:
        return self.restricted(self.checker.check(case))
