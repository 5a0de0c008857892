"""--anonymize: the final case under new names, and a record that lets no old one through."""

from dataclasses import dataclass, replace

import numpy as np

from reducer.graph.anonymize import anonymize, original_values_left
from reducer.graph.case import Case
from reducer.graph.dtypes import is_float, is_string
from reducer.graph.recording import Recording
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure
from reducer.oracle.flakiness import changing_part
from reducer.oracle.history import with_earlier_inputs
from reducer.report.record import Record
from reducer.search.state import State


@dataclass(frozen=True)
class Anonymized:
    state: State
    nodes: dict[str, str]
    """The new name of each node; likewise of each tensor."""
    tensors: dict[str, str]
    checker: Checker

    def conceal(self, record: Record, original: Case, stopped: bool) -> Record:
        """What was said of the old names goes. All else in `record` is of the new case."""
        left = original_values_left(self.state.case, original)
        summary = "All names and metadata are replaced. " + (
            f"Values from the original's weights or inputs may be left in {', '.join(left[:20])}"
            f"{' and more' * (len(left) > 20)}."
            if left
            else "No original weight or input value is left, only shapes and small whole numbers."
        )
        summary += " What --resume keeps in the folder is not anonymized: share the zip." * stopped
        options = record["options"]
        return record | {
            "model": "model.onnx",
            "inputs": "withheld",
            "notes": [],
            "warnings": [],
            "options": options
            | {
                "only_outputs": [self.tensors.get(name) for name in options["only_outputs"]],
                "keep": [self.nodes.get(name) for name in options["keep"]],
            },
            "nodes": [node | {"original_name": None} for node in record["nodes"]],
            "other_failures": [each | {"summary": "withheld"} for each in record["other_failures"]],
            "steps": [step | {"summary": "withheld"} for step in record["steps"]],
            "anonymized": {"applied": True, "summary": summary, "original_values_left": left},
        }


def not_anonymized(reason: str) -> Record:
    summary = f"This folder is NOT anonymized: {reason}."
    return {"applied": False, "summary": summary, "original_values_left": None}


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
