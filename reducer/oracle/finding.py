"""The first look at a user's model: whether it fails, how, and on which inputs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal

from reducer.errors import InputError
from reducer.graph.case import Case
from reducer.graph.cut import cut
from reducer.graph.operands import structural_operands
from reducer.graph.recording import Recording
from reducer.oracle.amplifiers import Amplifier, find_amplifiers, without_noise
from reducer.oracle.by_design import with_design_cure
from reducer.oracle.checker import Checker
from reducer.oracle.defined import Defined, without_free_choices, without_hazards
from reducer.oracle.failure import Failure, Observation, Tally
from reducer.oracle.flakiness import changing_part, flaky_signature, provoke, unmeasured_signature
from reducer.oracle.overflow import Overflow, find_overflow
from reducer.oracle.probe import begin_locating
from reducer.oracle.recorder import plain_onnxruntime
from reducer.oracle.signature import Signature
from reducer.oracle.verdict import checker_complaint
from reducer.workers.backend import label
from reducer.workers.runner import Fault, Outcome, Outputs
from reducer.workers.spec import Spec, parse_spec


@dataclass(frozen=True)
class Trial:
    """The user's model with one set of inputs."""

    case: Case
    origin: str
    generated: bool = False
    notes: tuple[str, ...] = ()
    position: int = 0
    """Which of the user's sets of inputs this is."""
    description: str = ""
    """Of what was generated."""
    extreme: bool = False
    """It was generated to be tiny or large, as the model's real inputs may never be."""


@dataclass(frozen=True)
class Finding:
    status: Literal["fails", "agrees", "rounding"]
    trial: Trial
    case: Case
    """What was judged: the trial's case, with random draws frozen or noise cut off if need be."""
    signature: Signature | None = None
    amplifier: Amplifier | None = None
    tally: Tally | None = None
    """For a model that agrees: how hard we tried."""
    notes: tuple[str, ...] = ()
    all_random: bool = False
    """Every node draws random numbers or is undefined, so no value can be judged."""
    partly: bool = False
    """Nodes that are undefined on the trial's inputs were cut out of `case`."""
    expected: Outcome | None = field(default=None, repr=False)
    """For a model that fails: the reference's answer for `case`."""
    overflow: Overflow | None = None
    """A model that fails with no `signature` fails by this."""
    others: tuple[Trial, ...] = ()
    """For a model that does not fail: the other trials that it passed."""
    earlier: Trial | None = None
    """What one compiled model was given before `trial`: to no effect, or else to make it fail."""


class Doctor:
    def __init__(
        self,
        checker: Checker,
        only_outputs: Sequence[str],
        warn: Callable[[str], None],
        *,
        to_reduce: bool = False,
    ) -> None:
        """With `to_reduce`, a search follows: its first probe is begun, and work is left to it."""
        self._to_reduce = to_reduce
        self._checker, self._setup = checker, checker.setup
        self._only, self._warn = tuple(only_outputs), warn

    def diagnose(self, trials: Iterable[Trial], spare: Iterable[Trial] = ()) -> Finding:
        """The first trial that fails. Failing that, one that differs by rounding, or agrees.

        `spare` has other inputs, to run a compiled model on first if there is only one trial.
        """
        self._setup.closely = True
        return self._settled(self._first_failing(trials, spare))

    def diagnose_rest(self, earlier: Finding) -> Finding:
        """How `earlier.case` fails, where that is a part of a model that was diagnosed before."""
        self._setup.closely = True
        found = self._judge(Finding("agrees", earlier.trial, earlier.case, notes=earlier.notes))
        return self._settled(found if found.signature else self._try_harder(found))

    def _settled(self, found: Finding) -> Finding:
        """A failure that the plain tolerance sees is searched for with that, which is cheaper."""
        self._setup.closely = bool(found.signature and found.signature.failure.subtle)
        if found.signature is None:
            return found
        return replace(
            found, signature=with_design_cure(self._checker, found.case, found.signature)
        )

    def _first_failing(self, trials: Iterable[Trial], spare: Iterable[Trial]) -> Finding:
        refused: list[tuple[Trial, Fault]] = []
        seen: list[Finding] = []
        for trial in trials:
            self._checker.hold_to_range(True)
            if not trial.generated:  # the reference may well refuse those
                self._checker.begin(trial.case)
            expected = self._checker.rig.expected(trial.case)
            if isinstance(expected, Fault):
                refused.append((trial, expected))
                self._checker.rig.abandon()
                continue
            self._checker.begin(trial.case)
            if not seen:
                self._calibrate(trial.case, expected)
                self._begin_what_follows_a_mismatch(trial.case)
            seen.append(found := self._examine(trial))
            if not (found.signature and found.signature.failure.wrong):
                self._checker.rig.abandon()
            if found.status == "fails":
                return found
        if not seen:
            tried = [trial for trial, _ in refused]
            stood_in = self._with_stand_in(tried, spare, refused[0][1])
            return stood_in or self._without_reference(*refused[0])
        for trial, fault in refused:
            if not trial.generated:
                self._warn(f"{trial.origin} was passed over: the reference gives {fault}.")
        sound = [each for each in seen if not each.partly]
        sound = sound or [each for each in seen if not each.all_random]
        if not sound:
            raise _no_inputs(seen[0].notes[-1][0].lower() + seen[0].notes[-1][1:-1])
        # What is shown is what says most, about inputs that the model may really get.
        chosen = max(sound, key=lambda d: (not d.trial.extreme, bool(d.overflow), d.status))
        self._heed(chosen.overflow)
        others = [each for each in sound if each is not chosen]
        found = self._try_harder(replace(chosen, others=tuple(each.trial for each in others)))
        return found if found.signature else self._in_either_order(found, others, spare)

    def _calibrate(self, case: Case, expected: Outputs | None) -> None:
        self._checker.recorder.choose(case)
        seconds = expected.seconds if expected else 0.0
        self._setup.limits = replace(self._setup.limits, reference_seconds=seconds)
        complaint = checker_complaint(case)
        self._setup.checker_accepts = not complaint
        if complaint:
            self._warn(f"onnx.checker rejects the model, and may reject the result: {complaint}")

    def _begin_what_follows_a_mismatch(self, case: Case) -> None:
        if self._to_reduce and self._setup.jobs > 1 and not self._setup.ledger.resumed_checks:
            recording = self._checker.recorder.record(case)
            if not self._setup.accept_rounding:
                self._checker.draws(case).begin()
            begin_locating(self._checker, recording)

    def _examine(self, trial: Trial) -> Finding:
        checker, start = self._checker, Finding("agrees", trial, trial.case)
        if (defined := without_free_choices(trial.case, checker.recorder)) is None:
            return self._judge_what_is_defined(start)
        found = self._judge_what_is_defined(_instead(start, defined))
        if defined.plainer and found.signature and not found.partly:
            plainer = replace(start, case=defined.plainer, notes=defined.notes)
            plainer = self._judge_what_is_defined(plainer)
            found = plainer if plainer.signature or found.signature.failure.fault else found
        if found.status != "fails" and not checker.rig.traits.asks:
            live = checker.observe(trial.case, filtered=False).failure
            if live and live.fault:
                return Finding("fails", trial, trial.case, Signature(live))
        return found

    def _judge_what_is_defined(self, start: Finding) -> Finding:
        """Undefined behaviour from inputs of our own making is no finding."""
        found = start if start.all_random else self._judge(start)
        if not (start.trial.generated and found.signature):
            return found
        rest = without_hazards(found.case, found.signature.failure, self._checker.recorder)
        if rest is None:
            return found
        return self._judge_what_is_defined(replace(_instead(start, rest), partly=True))

    def _judge(self, found: Finding) -> Finding:
        overflow = None if self._checker.rig.traits.judges else self._overflow(found)
        found = replace(found, overflow=overflow)
        self._heed(overflow)
        seen = self._observe(found, found.case)
        if seen.failure and seen.failure.unsupported and self._checker.rig.traits.constant_shapes:
            folded = _with_constant_shapes(self._checker.recorder.record(found.case))
            behind = folded and self._observe(found, folded).failure
            if folded and behind and not behind.unsupported:
                note = "The backend needs constant shapes, so the computed ones were frozen."
                return _failing(found, folded, Signature(behind), note)
        if seen.failure:
            return _failing(found, found.case, Signature(seen.failure))
        if overflow and not overflow.hidden:
            return replace(found, status="fails")
        return self._look_behind_rounding(found, seen.rounding) if seen.rounding else found

    def _overflow(self, found: Finding) -> Overflow | None:
        outputs = self._only or found.case.output_names
        return None if found.trial.extreme else find_overflow(self._checker, found.case, outputs)

    def _heed(self, overflow: Overflow | None) -> None:
        """All that an overflow reaches counts as noise, so it must not stand in a backend's way."""
        is_ours = self._setup.reference == self._setup.recorder
        self._checker.hold_to_range(not (overflow and overflow.hidden and is_ours))

    def _look_behind_rounding(self, found: Finding, outputs: Sequence[str]) -> Finding:
        """Give every amplifier the same bits on both sides, and see if a difference remains."""
        draws = self._checker.draws(found.case)
        amplifiers = find_amplifiers(draws, outputs)
        self._setup.closely = False  # what these many inner tensors hide, the noise hides anyway
        for quiet in without_noise(draws.recording, amplifiers):
            if (failure := self._observe(found, quiet).failure) and not failure.fault:
                note = "The model amplifies rounding; this failure shows with that cut off."
                return _failing(found, quiet, Signature(failure), note)
        self._setup.closely = True
        return replace(found, status="rounding", amplifier=next(iter(amplifiers), None))

    def _in_either_order(
        self, found: Finding, others: Sequence[Finding], spare: Iterable[Trial]
    ) -> Finding:
        """A compiled model may keep something of an earlier run: a buffer, a shape, a result."""
        traits, is_spec = self._checker.rig.traits, isinstance(self._setup.backend, Spec)
        if not is_spec or traits.compiles_in_run or found.all_random or not found.case.inputs:
            return found
        rig = self._checker.rig
        usable = [each.trial for each in others] or [
            each for each in islice(spare, 2) if isinstance(rig.expected(each.case), Outputs)
        ]
        if not usable:
            return found
        other = max(usable, key=lambda each: _shapes(each.case) != _shapes(found.trial.case))
        if (after := self._after(found, other)).signature:
            return after
        for each in others:
            if each.trial is other and not (each.overflow or found.overflow):
                before = self._after(each, found.trial)
                return before if before.signature else after
        return after

    def _after(self, found: Finding, other: Trial) -> Finding:
        checker, case = self._checker, found.case
        checker.run_after(Recording(other.case, {}))
        seen = self._observe(found, case)
        checker.run_after(None)
        # Inputs of our own making may be the cause by themselves, and were not asked about.
        alone = seen.failure and seen.failure.fault and checker.observe(other.case).failure
        if seen.obstacle or (alone and alone.fault):
            return found
        if seen.failure is None:
            return replace(found, earlier=other)
        checker.run_after(checker.recorder.record(other.case))
        note = (
            "The failure needs an earlier run: the compiled model is right on these inputs, unless "
            f"it was given others first ({other.origin})."
        )
        return replace(_failing(found, case, Signature(seen.failure), note), earlier=other)

    def _try_harder(self, found: Finding) -> Finding:
        if self._checker.rig.traits.asks or self._setup.repeat == 1 or found.all_random:
            return found
        seen = self._restrict(provoke(self._checker, found.case), found)
        if seen.failure is None:
            return replace(found, tally=seen.tally)
        if self._to_reduce and seen.failure.wrong:
            return _failing(found, found.case, unmeasured_signature(seen.failure))
        return _failing(found, found.case, flaky_signature(self._checker, found.case, seen.failure))

    def _with_stand_in(
        self, trials: Sequence[Trial], spare: Iterable[Trial], refusal: Fault
    ) -> Finding | None:
        """Where ONNX Runtime merely lacks a kernel, ask onnx.reference."""
        setup, rig = self._setup, self._checker.rig
        default, stand_in = plain_onnxruntime(setup.backend), parse_spec("onnx-reference")
        if not refusal.unsupported or setup.reference != default or setup.backend == stand_in:
            return None
        if isinstance(rig.run_helper(stand_in, trials[0].case), Fault):
            return None
        setup.reference = stand_in
        rig.forget_expected()
        found = self._first_failing(trials, spare)
        note = (
            f"As the reference {label(default)} cannot run the model ({refusal}), "
            f"{label(stand_in)} stands in for it."
        )
        return replace(found, notes=(note, *found.notes))

    def _without_reference(self, trial: Trial, refusal: Fault) -> Finding:
        """Only a fault can be told without the reference. Another runtime may stand in."""
        setup, case = self._setup, trial.case
        assert setup.reference is not None
        refused = f"the reference {label(setup.reference)} cannot run the model ({refusal})"
        if trial.generated and (refusal.kind, refusal.stage) == ("error", "run"):
            raise _no_inputs(refused)
        setup.reference = None
        self._checker.rig.forget_expected()
        failure = self._checker.observe(case).failure
        if failure is None or failure.fault is None:
            raise InputError(
                f"Nothing to compare with: {refused}. Name another with --reference, such as "
                "onnx-reference" + (", or give real inputs with --inputs." * trial.generated or ".")
            )
        self._calibrate(case, None)
        if setup.recorder is not None and setup.recorder != setup.backend:
            setup.reference = setup.recorder
            self._checker.rig.forget_expected()
            note = f"As {refused}, {label(setup.recorder)} stands in for it."
        else:
            _require_plausible(failure, trial, checker_complaint(case), refused)
            note = f"Nothing else runs this model: {refused}. No expected outputs are written."
        return Finding("fails", trial, case, Signature(failure), notes=(note,))

    def _observe(self, found: Finding, case: Case) -> Observation:
        return self._restrict(self._checker.observe(case), found)

    def _restrict(self, seen: Observation, found: Finding) -> Observation:
        """Leave out the outputs that the user did not ask about."""
        if not self._only:
            return seen
        flow = self._checker.recorder.record(found.trial.case).flow
        behind = {name for node in flow.cone(self._only) for name in flow.writes[node]}
        judged = {*self._only, *(behind - set(found.trial.case.output_names))}
        failure = seen.failure
        if failure and not failure.fault:
            wrong = tuple(each for each in failure.wrong if each.name in judged)
            failure = replace(failure, wrong=wrong) if wrong else None
        rounding = tuple(name for name in seen.rounding if name in judged)
        return replace(seen, failure=failure, rounding=rounding)


def _instead(found: Finding, defined: Defined) -> Finding:
    case, notes = defined.case or found.case, (*found.notes, *defined.notes)
    return replace(found, case=case, notes=notes, all_random=defined.case is None)


def _failing(found: Finding, case: Case, signature: Signature, *notes: str) -> Finding:
    if signature.failure.flaky:
        signature = replace(signature, failure=changing_part(signature.failure))
    notes = (*found.notes, *notes)
    failing = Finding("fails", found.trial, case, signature, notes=notes, overflow=found.overflow)
    return replace(failing, partly=found.partly)


def _shapes(case: Case) -> list[object]:
    return [getattr(handle, "dims", None) for handle in case.inputs.values()]


def _require_plausible(failure: Failure, trial: Trial, complaint: str, refused: str) -> None:
    """An error from everything that tries a model is more likely the model's than a backend's."""
    assert failure.fault is not None
    if failure.symptom != "error":
        return
    if complaint:
        raise InputError(f"The model is invalid, and nothing runs it: {complaint}")
    if trial.generated and failure.fault.stage == "run" and not failure.unsupported:
        raise _no_inputs(refused)


def _no_inputs(refused: str) -> InputError:
    return InputError(
        f"No inputs were found that suit the model: {refused}. "
        "Give real ones with --inputs, or steer them with --shape and --range."
    )


def _with_constant_shapes(recording: Recording) -> Case | None:
    flow = recording.flow
    shapes = {name for node in flow.nodes.values() for name in structural_operands(node)}
    keep = flow.cone(recording.case.output_names, stop_at=shapes.__contains__)
    if keep.issuperset(flow.operations):
        return None
    return cut(recording, keep, outputs=recording.case.output_names)
