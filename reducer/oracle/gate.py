"""The verdict on a candidate: all that must hold before it may replace the best case."""

import enum
from collections.abc import Callable
from dataclasses import replace

import onnx

from reducer.backends.runner import Outputs
from reducer.graph.case import Case
from reducer.graph.recording import Recording
from reducer.graph.types import INFERENCE_ERRORS
from reducer.immutable import immutable
from reducer.oracle.compare import compare
from reducer.oracle.cure import cures
from reducer.oracle.failure import Failure
from reducer.oracle.flakiness import changing_part, flaky_target
from reducer.oracle.hazards import nonfinite_tensors, undefined_behaviour
from reducer.oracle.identity import Target, same_failure
from reducer.oracle.model_file import model_file
from reducer.oracle.observer import Observer
from reducer.oracle.repeats import ONCE, TWICE
from reducer.oracle.unsorted import showing_order

PLAIN_MARGIN = 50.0  # about 5% of the value: a rewrite may not make a difference fainter than this

Meanwhile = Callable[[Case, Target], None]
"""Is told of a sound candidate that fails, while the runs that must confirm it are under way."""


class Answer(enum.Enum):
    REPRODUCES = "reproduces"
    AGREES = "agrees"
    FAILS_DIFFERENTLY = "fails differently"
    CANNOT_TELL = "cannot tell"


@immutable
class Verdict:
    answer: Answer
    reason: str = ""
    target: Target | None = None
    """Where it reproduces: the target as the candidate shows it."""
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
    observer: Observer,
    best: Recording,
    target: Target,
    candidate: Case,
    *,
    exact: bool,
    meanwhile: Meanwhile | None = None,
) -> Verdict:
    """`exact` says that the candidate's tensors hold the values that they have in `best`."""

    def begin_confirming(difference: Failure) -> None:
        same = same_failure(target, best.flow, candidate, difference, exact=exact)
        if same and not _too_faint(target.failure, same, exact=exact):
            observer.begin(candidate, TWICE)

    quiet = target.plan == ONCE and not target.failure.noisy  # so a difference is seldom rounding
    seen = observer.observe(candidate, target.plan, forewarn=begin_confirming if quiet else None)
    if seen.obstacle:
        return Verdict(Answer.CANNOT_TELL, seen.obstacle)
    if seen.failure is None:
        return Verdict(Answer.AGREES, "it differs only by rounding" if seen.rounding else "")
    if seen.failure.unsupported and not target.failure.unsupported:
        return Verdict(Answer.CANNOT_TELL, str(seen.failure))
    failure = same_failure(target, best.flow, candidate, seen.failure, exact=exact)
    if failure is None:
        return Verdict(Answer.FAILS_DIFFERENTLY, str(seen.failure), other=seen.failure)
    if target.failure.flaky:
        if not failure.flaky:
            return Verdict(Answer.FAILS_DIFFERENTLY, "it no longer changes between runs")
        failure = changing_part(failure)
    if _too_faint(target.failure, failure, exact=exact):
        return Verdict(Answer.AGREES, "the difference would be too faint to see")
    target = replace(target, failure=failure)
    _begin_repeats(observer, candidate, target, exact=exact)
    if failure.wrong and (unsorted := showing_order(candidate)):
        return Verdict(Answer.CANNOT_TELL, f"{unsorted[0]} may give its results in any order")
    if flaw := _flaw(observer, best, candidate, exact=exact):
        return Verdict(Answer.CANNOT_TELL, flaw)
    if meanwhile:
        meanwhile(candidate, target)
    wavers = not exact and _reference_wavers(observer, candidate)
    if wavers and not _reference_wavers(observer, best.case):
        return Verdict(Answer.CANNOT_TELL, "the reference's own outputs change between runs")
    return _confirm(observer, candidate, target, exact=exact)


def _too_faint(before: Failure, after: Failure, *, exact: bool) -> bool:
    if before.flaky or before.fault:
        return False
    if before.margin > 0.99 >= after.margin - 0.01:  # numpy.allclose must go on failing
        return True
    return not exact and after.margin < 0.9 * min(before.margin, PLAIN_MARGIN)


def _begin_repeats(observer: Observer, candidate: Case, target: Target, *, exact: bool) -> None:
    """What `_reference_wavers` and `_confirm` will ask of three processes, all at once."""
    if not target.failure.flaky:
        observer.begin(candidate, TWICE)
        if target.cure:
            observer.begin(candidate, target.plan, target.cure)
        if observer.rig.runners.native_reference and not exact:
            observer.rig.begin_reference(candidate, filled=True)


def _flaw(observer: Observer, best: Recording, candidate: Case, *, exact: bool) -> str:
    """Why a maintainer could dismiss the candidate, whatever the backend does with it."""
    if observer.setup.checker_accepts and (complaint := checker_complaint(candidate)):
        return f"the checker rejects it ({complaint})"
    if exact:
        return ""
    if (name := observer.misdeclared_output(candidate)) and not observer.misdeclared_output(
        best.case
    ):
        return f"its output {name} is not of the declared shape"
    recording = observer.recorder.record(candidate)
    if recording.made_up and not best.made_up:
        return "its values cannot be recorded"
    known = undefined_behaviour(best, observer.recorder.evaluate)
    for node, hazard in undefined_behaviour(recording, observer.recorder.evaluate).items():
        if known.get(node) != hazard:
            return f"it brings in {hazard} at {node}"
    if any(nonfinite_tensors(recording)) and not any(nonfinite_tensors(best)):
        return "it brings in NaN or infinity"
    return ""


def _reference_wavers(observer: Observer, case: Case) -> bool:
    """The reference has bugs too, and an output that it never wrote differs from any backend."""
    reference = observer.rig.runners.native_reference
    if reference is None:
        return False
    again = observer.rig.run_helper(reference, case, filled=True)
    if not isinstance(again, Outputs):
        return True
    tolerances = observer.setup.tolerances.for_outputs(case)
    expected = observer.expected(case).items()
    return any(compare(value, again.runs[0][name], tolerances[name]) for name, value in expected)


def _confirm(observer: Observer, candidate: Case, target: Target, *, exact: bool) -> Verdict:
    """See a steady failure again in another process, and see that its cure still works."""
    failure = target.failure
    if not (failure.flaky or failure.symptom == "hang" or observer.rig.traits.asks):
        again = observer.observe(candidate, TWICE).failure
        if again is None or again.fault_varies or _varies(again, failure):
            if not exact:
                return Verdict(Answer.FAILS_DIFFERENTLY, "it changes between runs", other=again)
            flaky = flaky_target(observer, candidate, failure)
            target = replace(target, failure=flaky.failure, plan=flaky.plan)
    if (earlier := observer.setup.earlier) and not failure.flaky:
        observer.run_after(None)
        try:
            alone = observer.observe(candidate).failure
        finally:
            observer.run_after(earlier)
        if alone:
            return Verdict(Answer.FAILS_DIFFERENTLY, "it needs no earlier run", other=alone)
    if target.cure and not cures(observer, candidate, target, target.cure):
        reason = f"turning off {', '.join(target.cure)} no longer cures it"
        return Verdict(Answer.FAILS_DIFFERENTLY, reason, other=failure)
    return Verdict(Answer.REPRODUCES, target=target)


def _varies(again: Failure, failure: Failure) -> bool:
    return any(output.varies and output.name in failure.outputs for output in again.wrong)
