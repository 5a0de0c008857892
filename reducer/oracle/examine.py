"""Judges the user's model on one set of inputs."""

from collections.abc import Sequence
from dataclasses import replace

from reducer.graph.case import LARGE_BYTES, Case
from reducer.graph.cut import cut
from reducer.graph.float16 import has_halves
from reducer.graph.operands import structural_operands
from reducer.graph.recording import Recording
from reducer.inputs.sets import Example
from reducer.oracle.amplifiers import find_amplifiers, without_noise
from reducer.oracle.checker import Checker
from reducer.oracle.defined import Defined, without_free_choices, without_hazards
from reducer.oracle.failure import Failure, Observation
from reducer.oracle.faithful import Faithful
from reducer.oracle.finding import Finding
from reducer.oracle.overflow import find_overflow
from reducer.oracle.parts import failing_part, spoils
from reducer.oracle.signature import Signature


def examine(checker: Checker, example: Example, *, to_reduce: bool = False) -> Finding:
    start = Finding(checker, example, example.case, to_reduce=to_reduce)
    if (defined := without_free_choices(example.case, checker.recorder)) is None:
        return _judge_what_is_defined(start)
    if defined.case and defined.case.inputs.keys() - example.case.inputs.keys():
        defined = _with_steady_sizes(checker, defined.case, defined.notes) or defined
    found = _judge_what_is_defined(_instead(start, defined))
    if defined.plainer and found.signature and not found.partly:
        plainer = _judge_what_is_defined(replace(start, case=defined.plainer, notes=defined.notes))
        found = plainer if plainer.signature or found.signature.failure.fault else found
    if found.status != "fails" and not checker.traits.asks:
        live = checker.check(example.case, filtered=False).failure
        if live and live.fault:
            return start.failing(example.case, Signature(live))
    return found


def judge_whole(found: Finding) -> Finding:
    """How `found.case` fails, as it is."""
    found = _with_overflow(found)
    (seen, part), checker = _checked(found), found.checker
    found = replace(found, fallback=seen.fallback)
    if seen.failure and seen.failure.unsupported and checker.traits.constant_shapes:
        folded = _with_constant_shapes(checker.recorder.record(found.case))
        behind = folded and found.check(folded).failure
        if folded and behind and not behind.unsupported:
            note = "The backend needs constant shapes, so the computed ones were frozen."
            return found.failing(folded, Signature(behind), note)
    if seen.failure:
        return found.failing(found.case, Signature(seen.failure, part=part))
    if found.overflow and not found.overflow.hidden:
        return replace(found, status="fails")
    return _look_behind_rounding(found, seen.rounding) if seen.rounding else found


def _judge_what_is_defined(start: Finding) -> Finding:
    """Undefined behaviour from inputs of our own making is no finding."""
    found = start if start.all_random else judge_whole(start)
    if not (start.example.generated and found.signature):
        return found
    rest = without_hazards(found.case, found.signature.failure, found.checker.recorder)
    if rest is None:
        return found
    return _judge_what_is_defined(replace(_instead(start, rest), partly=True))


def _with_steady_sizes(checker: Checker, frozen: Case, notes: Sequence[str]) -> Defined | None:
    """Frozen draws have a size. Where rounding makes the model want another, they do not fit."""
    if not (failure := checker.check(frozen, filtered=False).failure):
        return None
    draws = checker.draws(frozen)
    if failure.fault:
        suspect = failure.fault.stage == "run"
    else:  # with few bits so many draws would be lost that the rest understate the noise
        suspect = has_halves(frozen) or bool(checker.precision.of_both_sides(draws.recording))
    cases = [*without_noise(draws.recording, ())] if suspect and draws.change_a_size() else []
    note = (
        "Rounding can change how many of them the model needs. So each node that rounds to whole "
        "numbers is compared by itself, and passes on the reference's result."
    )
    return Defined(cases[-1], (*notes, note)) if cases else None


def _instead(found: Finding, defined: Defined) -> Finding:
    case, notes = defined.case or found.case, (*found.notes, *defined.notes)
    return replace(found, case=case, notes=notes, all_random=defined.case is None)


def _with_overflow(found: Finding) -> Finding:
    checker, example, recorder = found.checker, found.example, found.checker.sides.recorder
    if checker.traits.judges or example.extreme:
        return found
    overflow = find_overflow(checker, found.case, example.only_outputs or found.case.output_names)
    if overflow and overflow.hidden and recorder and checker.sides.reference == recorder:
        # All that an overflow reaches counts as noise, which would hide the backend's own bugs.
        limitless = replace(recorder, emulation=Faithful(overflows=False))
        found = found.with_sides(reference=limitless, recorder=limitless)
    return replace(found, overflow=overflow)


def _checked(found: Finding) -> tuple[Observation, tuple[str, ...]]:
    """What the case shows, and the part that has shown as much if one was asked."""
    pending = found.checker.submit(found.case)  # it keeps this run, which another may not repeat
    plain = found.restricted(found.checker.check(found.case, filtered=False))
    if plain.failure and (shown := _shown_by_a_part(found, plain.failure)):
        pending.cancel()
        return replace(plain, failure=shown.failure), shown.part
    return found.restricted(pending.result()), ()


def _shown_by_a_part(found: Finding, failure: Failure) -> Signature | None:
    """Spares a large model its draws: a part that fails beyond its own noise shows as much."""
    checker, case = found.checker, found.case
    if failure.fault or checker.sides.accept_rounding:
        return None
    recording = checker.recorder.record(case)
    if not (case.is_large or recording.bytes > LARGE_BYTES):
        return None
    if not found.to_reduce:  # each output gets a verdict, and the model is likely to be healthy
        got = next(checker.with_sides(closely=False).runs(case)).values
        left = checker.comparer.not_soon_explained(case, checker.expected(case), got)
        failure = replace(failure, wrong=tuple(w for w in failure.wrong if w.name in left))
    part = failing_part(checker, recording, Signature(failure)) if failure.wrong else ()
    signature = Signature(failure, part=part)
    speaks = part and (found.to_reduce or spoils(checker, recording, signature))
    return signature if speaks else None


def _look_behind_rounding(found: Finding, outputs: Sequence[str]) -> Finding:
    """Give every amplifier the same bits on both sides, and see if a difference remains."""
    draws = found.checker.draws(found.case)
    amplifiers = find_amplifiers(draws, outputs)
    plainly = found.with_sides(closely=False)  # what that lets pass, the noise hides anyway
    for quiet in without_noise(draws.recording, amplifiers):
        found.checker.recorder.carry_over(draws.recording, quiet)
        seen, part = _checked(replace(plainly, case=quiet, to_reduce=False))
        if seen.failure and not seen.failure.fault:
            note = "The model amplifies rounding; this failure shows with that cut off."
            return found.failing(quiet, Signature(seen.failure, part=part), note)
    return replace(found, status="rounding", amplifier=next(iter(amplifiers), None))


def _with_constant_shapes(recording: Recording) -> Case | None:
    flow = recording.flow
    shapes = {name for node in flow.nodes.values() for name in structural_operands(node)}
    keep = flow.cone(recording.case.output_names, stop_at=shapes.__contains__)
    if keep.issuperset(flow.operations):
        return None
    return cut(recording, keep, outputs=recording.case.output_names)
