"""The failure that a search keeps to, and whether another case shows the same one."""

from dataclasses import dataclass, replace

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.dataflow import Dataflow
from reducer.oracle.failure import Failure, WrongOutput
from reducer.oracle.repeats import ONCE, Plan
from reducer.run_cache import run_cache
from reducer.workers.faults import same_signature


@dataclass(frozen=True)
class Signature:
    failure: Failure
    """As the best case shows it."""
    plan: Plan = ONCE
    suspects: tuple[str, ...] = ()
    """If given, one of these nodes must stay behind the wrong output."""
    settled: bool = False
    """No node can simply be deleted any more, so each has a part in the failure."""
    cure: tuple[str, ...] = ()
    """Switches that cure the settled case, and so must cure all that follow."""
    rate_pending: bool = False
    """It is flaky, and `plan` is only good for probes. The rate is measured once it is located."""
    part: tuple[str, ...] = ()
    """Before a search: nodes that fail alone, and not by design, if such were found."""


def same_failure(
    signature: Signature, best: Dataflow, candidate: Case, seen: Failure, *, exact: bool
) -> Failure | None:
    """The part of `seen` that matches the signature, or None. `best` is the case it came from."""
    kept = signature.failure
    if seen.fault:
        return _with_blame(kept, seen, candidate) if _same_fault(kept, seen) else None
    if kept.fault:
        # Every node of a settled error is needed for it, so what is wrong among them is its cause.
        behind = signature.settled and exact and kept.symptom == "error" and not kept.unsupported
        return seen if behind and not seen.flaky else None
    upstream = _upstream(best, kept.outputs)
    flow = Dataflow(candidate.model.graph) if signature.suspects else None
    wrong = tuple(
        output
        for output in seen.wrong
        if (output.name not in best.producer or best.producer[output.name] in upstream)
        and _same_class(kept, output, exact=exact)
        and (flow is None or not flow.cone([output.name]).isdisjoint(signature.suspects))
    )
    return replace(seen, wrong=wrong) if wrong else None


@run_cache(1)
def _upstream(flow: Dataflow, outputs: tuple[str, ...]) -> set[str]:
    return flow.cone(outputs)


def _same_fault(kept: Failure, seen: Failure) -> bool:
    a, b = kept.fault, seen.fault
    if a is None or b is None or a.kind != b.kind or a.unsupported != b.unsupported:
        return False
    if kept.flaky and a.kind == "crash":  # a corrupted heap dies in many ways
        return True
    return (a.stage, a.tool, a.signal) == (b.stage, b.tool, b.signal) and same_signature(
        (kept.pattern, kept.blamed), (seen.pattern, seen.blamed)
    )


def _with_blame(kept: Failure, seen: Failure, candidate: Case) -> Failure | None:
    """A name that a tool made up blames no operator. The one blamed so far must still be there."""
    if seen.blamed or not kept.blamed or kept.flaky:
        return seen
    present = {node.op_type for node in walk.all_nodes(candidate.model)}.intersection(kept.blamed)
    named = any(operator in seen.pattern for operator in kept.blamed)  # a fusion makes it
    return replace(seen, blamed=tuple(sorted(present))) if present or named else None


def _same_class(kept: Failure, output: WrongOutput, *, exact: bool) -> bool:
    classes = {each.name: each.category for each in kept.wrong}
    if output.name not in classes and exact:
        return True  # the same values, seen further up: what is NaN below may be just wrong here
    allowed = {classes[output.name]} if output.name in classes else set(classes.values())
    if kept.flaky and allowed & {"values", "nonfinite"}:  # stray memory is either, by chance
        allowed |= {"values", "nonfinite"}
    return output.category in allowed
