"""--anonymize: the final case under new names."""

from dataclasses import dataclass, replace

import numpy as np

from reducer.graph.anonymize import anonymize
from reducer.graph.dtypes import is_float, is_string
from reducer.graph.recording import Recording
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure
from reducer.oracle.flakiness import changing_part
from reducer.oracle.history import with_earlier_inputs
from reducer.search.state import State


@dataclass(frozen=True)
class Anonymized:
    state: State
    nodes: dict[str, str]
    """The new name of each node; likewise of each tensor."""
    tensors: dict[str, str]
    checker: Checker


def disguise(checker: Checker, state: State) -> Anonymized | None:
    """None if the case does not fail in the same way under its new names."""
    case, nodes, tensors = anonymize(state.case)
    if earlier := checker.sides.earlier:  # its values are the user's too, and its shapes will do
        feeds = with_earlier_inputs(state.case, earlier).feeds().items()
        numbers = {n: x for n, x in feeds if isinstance(x, np.ndarray) and not is_string(x.dtype)}
        plain = {tensors[n]: np.full_like(x, 2 * is_float(x.dtype)) for n, x in numbers.items()}
        checker = checker.with_sides(earlier=Recording(case, plain))
    failure: Failure | None = state.signature.failure
    # A hang has no words to rename, and verifying the files will wait it out.
    if state.signature.failure.symptom != "hang" or not checker.sides.backend.spec:
        seen = checker.check(case, state.signature.plan).failure
        failure = seen and _same_part(state.signature.failure, seen, tensors)
    if failure is None:
        return None
    signature = replace(state.signature, failure=failure, suspects=())
    return Anonymized(replace(state, case=case, signature=signature), nodes, tensors, checker)


def _same_part(kept: Failure, seen: Failure, tensors: dict[str, str]) -> Failure | None:
    if seen.symptom != kept.symptom:
        return None
    if seen.fault and kept.fault:
        # A backend's message may differ by names that its signature could not tell from words.
        before, after = (
            (fault.stage, fault.signal, fault.unsupported, fault.kind == "check" and fault.headline)
            for fault in (kept.fault, seen.fault)
        )
        if before != after and not kept.flaky:
            return None
        if seen.fault.kind == "check":  # the rest is the user's script, which knows the old names
            seen = replace(seen, fault=replace(seen.fault, message=seen.fault.headline))
    else:
        names = {tensors[name] for name in kept.outputs}
        seen = replace(seen, wrong=tuple(each for each in seen.wrong if each.name in names))
        if not seen.wrong:
            return None
    return changing_part(seen) if kept.flaky else seen
