"""The first look at a user's model: whether it fails, how, on which inputs and against what."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from reducer.errors import InputError
from reducer.graph.case import Case
from reducer.inputs.sets import Example
from reducer.oracle.by_design import with_design_cure
from reducer.oracle.checker import Checker
from reducer.oracle.examine import examine, judge_whole
from reducer.oracle.faithful import ONNX_REFERENCE, plain_onnxruntime
from reducer.oracle.fallback import require_device_used
from reducer.oracle.finding import Finding
from reducer.oracle.reruns import run_again
from reducer.oracle.signature import Signature
from reducer.oracle.verdict import checker_complaint
from reducer.workers.backend import Backend
from reducer.workers.runner import Fault, Outputs

Warn = Callable[[str], None]


def find_failure(
    checker: Checker,
    examples: Iterable[Example],
    warn: Warn,
    spare: Iterable[Example] = (),
    *,
    to_reduce: bool = False,
) -> Finding:
    """The first example that fails. Failing that, one that differs by rounding, or agrees.

    `spare` has other inputs, to run a compiled model on first if there is only one example.
    """
    checker = checker.with_sides(closely=True)
    refused: list[tuple[Example, Fault]] = []
    seen: list[Finding] = []
    for example in examples:
        # The reference may well refuse generated inputs.
        pending = None if example.generated else checker.submit(example.case)
        if isinstance(expected := checker.reference_outcome(example.case), Fault):
            refused.append((example, expected))
            if pending:
                pending.cancel()
            continue
        if seen and example.extreme and checker.loss(example.case).half:
            continue  # 16 bits were never meant to hold these
        if not seen:
            checker = calibrated(checker, example.case, expected.seconds if expected else 0, warn)
        seen.append(examine(checker, example, to_reduce=to_reduce))
        if not seen[-1].partly:
            require_device_used(checker.sides.backend.label, example.case, seen[-1].fallback)
        if seen[-1].status == "fails":
            return _settled(seen[-1])
    if not seen:
        (example, refusal), default = refused[0], checker.sides.reference
        if not _evaluator_stands_in(checker, example.case, refusal):
            return _settled(_without_reference(checker, example, refusal, warn))
        checker, tried = checker.with_sides(reference=ONNX_REFERENCE), [e for e, _ in refused]
        found = find_failure(checker, tried, warn, spare, to_reduce=to_reduce)
        note = f"As {_refused(default, refusal)}, {ONNX_REFERENCE.label} stands in for it."
        return replace(found, notes=(note, *found.notes))
    for example, fault in refused:
        if not example.generated:
            warn(f"{example.origin} was passed over: the reference gives {fault}.")
    sound = [each for each in seen if not each.partly]
    if not (sound := sound or [each for each in seen if not each.all_random]):
        raise _no_inputs(seen[0].notes[-1][0].lower() + seen[0].notes[-1][1:-1])
    # What is shown is what says most, about inputs that the model may really get.
    chosen = max(
        sound, key=lambda each: (not each.example.extreme, bool(each.overflow), each.status)
    )
    others = [each for each in sound if each is not chosen]
    chosen = replace(chosen, others=tuple(each.example for each in others))
    return _settled(run_again(chosen, others, spare))


def find_next_failure(earlier: Finding, rest: Case) -> Finding:
    """How `rest` fails, which is a part of the model of an earlier finding."""
    checker = earlier.checker.with_sides(closely=True)
    found = judge_whole(
        Finding(checker, earlier.example, rest, notes=earlier.notes, to_reduce=True)
    )
    return _settled(found if found.signature else run_again(found))


def _settled(found: Finding) -> Finding:
    """A failure that the plain tolerance sees is searched for with that, which is cheaper."""
    if (signature := found.signature) is None:
        return found.with_sides(closely=False)
    found = found.with_sides(closely=signature.failure.subtle)
    expected = found.checker.expected(found.case)
    if not signature.part:
        signature = with_design_cure(found.checker, found.case, signature)
    return replace(found, signature=signature, expected=expected)


def calibrated(checker: Checker, case: Case, seconds: float, warn: Warn) -> Checker:
    """`seconds` is how long the reference takes to run the case."""
    sides = checker.sides
    own = None if checker.traits.judges else sides.backend.alone
    usual = plain_onnxruntime(sides.reference, sides.backend), ONNX_REFERENCE
    recorders = [sides.recorder] if sides.recorder else [*usual, sides.reference, own]
    trying = (checker.with_sides(recorder=each) for each in dict.fromkeys(recorders) if each)
    chosen = next((each for each in trying if _can_record(each, case)), None)
    if complaint := checker_complaint(case):
        warn(f"onnx.checker rejects the model, and may reject the result: {complaint}")
    return checker.with_sides(
        recorder=chosen and chosen.sides.recorder,
        limits=replace(sides.limits, reference_seconds=seconds),
        checker_accepts=not complaint,
    )


def _can_record(checker: Checker, case: Case) -> bool:
    """A large model may never need its recording. ONNX Runtime can record what it can run."""
    sides = checker.sides
    has_run = sides.recorder == sides.reference == plain_onnxruntime(sides.reference)
    return (case.is_large and has_run) or not checker.recorder.record(case).made_up


def _evaluator_stands_in(checker: Checker, case: Case, refusal: Fault) -> bool:
    """Where ONNX Runtime merely lacks a kernel, onnx.reference is asked."""
    sides = checker.sides
    is_default = sides.reference == plain_onnxruntime(sides.backend)
    if not (refusal.unsupported and is_default) or sides.backend == ONNX_REFERENCE:
        return False
    return isinstance(checker.run(ONNX_REFERENCE, case), Outputs)


def _without_reference(checker: Checker, example: Example, refusal: Fault, warn: Warn) -> Finding:
    """Only a fault can be told without the reference. Another runtime may stand in."""
    case, refused = example.case, _refused(checker.sides.reference, refusal)
    if example.generated and (refusal.kind, refusal.stage) == ("error", "run"):
        raise _no_inputs(refused)
    checker = checker.with_sides(reference=None)
    failure = checker.check(case).failure
    if failure is None or failure.fault is None:
        raise InputError(
            f"Nothing to compare with: {refused}. Name another with --reference, such as "
            "onnx-reference" + (", or give real inputs with --inputs." * example.generated or ".")
        )
    checker = calibrated(checker, case, 0.0, warn)
    recorder = checker.sides.recorder
    if recorder and recorder.runtime != checker.sides.backend.runtime:
        checker = checker.with_sides(reference=recorder)
        note = f"As {refused}, {recorder.label} stands in for it."
    else:
        # An error from everything that tries a model is more likely the model's than a backend's.
        if failure.symptom == "error" and (complaint := checker_complaint(case)):
            raise InputError(f"The model is invalid, and nothing runs it: {complaint}")
        at_run_time = failure.fault.stage == "run" and not failure.unsupported
        if failure.symptom == "error" and example.generated and at_run_time:
            raise _no_inputs(refused)
        note = f"Nothing else runs this model: {refused}. No expected outputs are written."
    return Finding(checker, example, case).failing(case, Signature(failure), note)


def _refused(reference: Backend | None, refusal: Fault) -> str:
    return f"the reference {reference and reference.label} cannot run the model ({refusal})"


def _no_inputs(refused: str) -> InputError:
    return InputError(
        f"No inputs were found that suit the model: {refused}. "
        "Give real ones with --inputs, or steer them with --shape and --range."
    )
