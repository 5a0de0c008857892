"""The verdict on a candidate: all that must hold before it may replace the best case."""

import enum
from dataclasses import dataclass, replace

import numpy as np
import onnx

from reducer.graph.case import Case
from reducer.graph.recording import Recording
from reducer.graph.types import INFERENCE_ERRORS, conforms
from reducer.oracle.checker import Checker
from reducer.oracle.compare import compare
from reducer.oracle.cure import is_cured
from reducer.oracle.failure import Failure
from reducer.oracle.faithful import ONNX_REFERENCE
from reducer.oracle.fallback import moved_off_device
from reducer.oracle.flakiness import changing_part, flaky_signature
from reducer.oracle.hazards import nonfinite_tensors, undefined_behaviour
from reducer.oracle.repeats import TWICE
from reducer.oracle.signature import Signature, same_failure
from reducer.oracle.unsorted import showing_order
from reducer.workers.model_file import model_file
from reducer.workers.runner import Outputs
from reducer.workers.workers import Trial

PLAIN_MARGIN = 50.0  # about 5% of the value: a rewrite may not make a difference fainter than this


class Answer(enum.Enum):
    REPRODUCES = "reproduces"
    AGREES = "agrees"
    FAILS_DIFFERENTLY = "fails differently"
    CANNOT_TELL = "cannot tell"


@dataclass(frozen=True)
class Verdict:
    answer: Answer
    reason: str = ""
    signature: Signature | None = None
    """Where it reproduces: the signature as the candidate shows it."""
    other: Failure | None = None
    """Where it fails differently: how."""

    def __str__(self) -> str:
        return self.answer.value + (f": {self.reason}" if self.reason else "")


def checker_complaint(case: Case) -> str:
    with model_file(case) as path:
        try:
            onnx.checker.check_model(path, full_check=True)
        except INFERENCE_ERRORS as error:
            return next(iter(str(error).strip().splitlines()), type(error).__name__)
    return ""


def judge(
    checker: Checker, best: Recording, signature: Signature, candidate: Case, *, exact: bool
) -> Verdict:
    """`exact` says that the candidate's tensors hold the values that they have in `best`."""
    seen = checker.check(candidate, signature.plan)
    if obstacle := seen.obstacle or moved_off_device(signature.failure, seen):
        return Verdict(Answer.CANNOT_TELL, obstacle)
    if seen.failure is None:
        return Verdict(Answer.AGREES, "it differs only by rounding" if seen.rounding else "")
    if seen.failure.unsupported and not signature.failure.unsupported:
        return Verdict(Answer.CANNOT_TELL, str(seen.failure))
    failure = same_failure(signature, best.flow, candidate, seen.failure, exact=exact)
    if failure is None:
        return Verdict(Answer.FAILS_DIFFERENTLY, str(seen.failure), other=seen.failure)
    if signature.failure.flaky:
        if not failure.flaky:
            return Verdict(Answer.FAILS_DIFFERENTLY, "it no longer changes between runs")
        failure = changing_part(failure)
    if _too_faint(signature.failure, failure, exact=exact):
        return Verdict(Answer.AGREES, "the difference would be too faint to see")
    if failure.wrong and (unsorted := showing_order(candidate)):
        return Verdict(Answer.CANNOT_TELL, f"{unsorted[0]} may give its results in any order")
    return _confirm(checker, best, replace(signature, failure=failure), candidate, exact=exact)


def _too_faint(before: Failure, after: Failure, *, exact: bool) -> bool:
    if before.flaky or before.fault:
        return False
    if before.margin > 0.99 >= after.margin - 0.01:  # numpy.allclose must go on failing
        return True
    return not exact and after.margin < 0.9 * min(before.margin, PLAIN_MARGIN)


def _flaw(checker: Checker, best: Recording, candidate: Case, *, exact: bool) -> str:
    """Why a maintainer could dismiss the candidate, whatever the backend does with it."""
    if checker.sides.checker_accepts and (complaint := checker_complaint(candidate)):
        return f"the checker rejects it ({complaint})"
    if exact:
        return ""
    if (name := _misdeclared(checker, candidate)) and not _misdeclared(checker, best.case):
        return f"its output {name} is not of the declared shape"
    recording = checker.recorder.record(candidate)
    if recording.made_up and not best.made_up:
        return "its values cannot be recorded"
    known = undefined_behaviour(best, checker.recorder.evaluate)
    for node, hazard in undefined_behaviour(recording, checker.recorder.evaluate).items():
        if known.get(node) != hazard:
            return f"it brings in {hazard} at {node}"
    if any(nonfinite_tensors(recording)) and not any(nonfinite_tensors(best)):
        return "it brings in NaN or infinity"
    if _reference_wavers(checker, candidate) and not _reference_wavers(checker, best.case):
        return "the reference's own outputs change between runs"
    return ""


def _brings_zeros(checker: Checker, best: Case, candidate: Case, failure: Failure) -> bool:
    """We fill new memory, so that reading it shows. A maintainer's plain script does not."""

    def expects_zeros(case: Case) -> bool:
        expected = checker.expected(case)
        values = [expected[name] for name in failure.outputs if name in expected]
        return bool(values) and all(isinstance(x, np.ndarray) and not x.any() for x in values)

    return expects_zeros(candidate) and not expects_zeros(best)


def _misdeclared(checker: Checker, case: Case) -> str | None:
    expected = checker.expected(case)
    outputs = (info for info in case.model.graph.output if info.name in expected)
    return next((o.name for o in outputs if not conforms(expected[o.name], o.type)), None)


def _reference_wavers(checker: Checker, case: Case) -> bool:
    """The reference has bugs too, and an output that it never wrote differs from any backend."""
    reference = checker.sides.reference
    if reference is None or reference.name in ("", ONNX_REFERENCE.name):  # these run in Python
        return False
    again = checker.run(reference, case, Trial(heap=1))
    if not isinstance(again, Outputs):
        return True
    tolerances = checker.sides.tolerances.for_outputs(case)
    expected = checker.expected(case).items()
    return any(compare(value, again.runs[0][name], tolerances[name]) for name, value in expected)


def _confirm(
    checker: Checker, best: Recording, signature: Signature, candidate: Case, *, exact: bool
) -> Verdict:
    """See a steady failure again in another process, and see that its cure still works."""
    failure, plan = signature.failure, replace(signature.plan, exhaustive=False)
    steady = not (failure.flaky or failure.symptom == "hang" or checker.traits.asks)
    repeat = checker.submit(candidate, TWICE) if steady else None
    cure = checker.submit(candidate, plan, signature.cure) if signature.cure else None
    try:
        if flaw := _flaw(checker, best, candidate, exact=exact):
            return Verdict(Answer.CANNOT_TELL, flaw)
        if failure.flaky and not exact and _brings_zeros(checker, best.case, candidate, failure):
            return Verdict(Answer.CANNOT_TELL, "unwritten memory often holds the zeros it expects")
        again = repeat.result().failure if repeat else failure
        if repeat and (again is None or again.fault_varies or _varies(again, failure)):
            if not exact:
                return Verdict(Answer.FAILS_DIFFERENTLY, "it changes between runs", other=again)
            flaky = flaky_signature(checker, candidate, failure)
            signature = replace(signature, failure=flaky.failure, plan=flaky.plan)
        needs_earlier = checker.sides.earlier and not failure.flaky
        if needs_earlier and (alone := checker.with_sides(earlier=None).check(candidate).failure):
            return Verdict(Answer.FAILS_DIFFERENTLY, "it needs no earlier run", other=alone)
        if cure and not is_cured(cure.result(), signature):
            reason = f"turning off {', '.join(signature.cure)} no longer cures it"
            return Verdict(Answer.FAILS_DIFFERENTLY, reason, other=failure)
        return Verdict(Answer.REPRODUCES, signature=signature)
    finally:
        for pending in filter(None, (repeat, cure)):
            pending.cancel()


def _varies(again: Failure, failure: Failure) -> bool:
    return any(output.varies and output.name in failure.outputs for output in again.wrong)
