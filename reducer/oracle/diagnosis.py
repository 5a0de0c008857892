"""The first look at a user's model: whether it fails, how, and on which inputs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field, replace
from typing import Literal

from reducer.backends.backend import label
from reducer.backends.runner import Fault, Outcome, Outputs
from reducer.backends.spec import parse_spec
from reducer.errors import InputError
from reducer.graph.case import Case
from reducer.graph.cut import cut, sever
from reducer.graph.operands import structural_operands
from reducer.graph.recording import Recording
from reducer.immutable import immutable
from reducer.oracle.failure import Failure, Observation, Tally
from reducer.oracle.flakiness import changing_part, flaky_target, provoke, unmeasured_target
from reducer.oracle.gate import checker_complaint
from reducer.oracle.hazards import undefined_behaviour
from reducer.oracle.identity import Target
from reducer.oracle.observer import Observer
from reducer.oracle.probe import begin_locating
from reducer.oracle.randomness import freeze, random_nodes, seeded
from reducer.oracle.recorder import plain_onnxruntime
from reducer.oracle.rounding import Amplifier, begin_measuring_noise, edges, find_amplifiers


@immutable
class Trial:
    """The user's model with one set of inputs."""

    case: Case
    origin: str
    generated: bool = False
    notes: tuple[str, ...] = ()
    position: int = 0
    """Which of the user's sets of inputs this is."""


@immutable
class Diagnosis:
    status: Literal["fails", "agrees", "rounding"]
    trial: Trial
    case: Case
    """What was judged: the trial's case, with random draws frozen or noise cut off if need be."""
    target: Target | None = None
    amplifier: Amplifier | None = None
    tally: Tally | None = None
    """For a model that agrees: how hard we tried."""
    notes: tuple[str, ...] = ()
    all_random: bool = False
    """Every node draws random numbers, so no value can be judged."""
    expected: Outcome | None = field(default=None, repr=False)
    """For a model that fails: the reference's answer for `case`."""


class Doctor:
    def __init__(
        self,
        observer: Observer,
        only_outputs: Sequence[str],
        warn: Callable[[str], None],
        *,
        to_reduce: bool = False,
    ) -> None:
        """With `to_reduce`, a search follows: its first probe is begun, and work is left to it."""
        self._to_reduce = to_reduce
        self._observer, self._setup = observer, observer.setup
        self._only, self._warn = tuple(only_outputs), warn

    def diagnose(self, trials: Iterable[Trial]) -> Diagnosis:
        """The first trial that fails. Failing that, one that differs by rounding, or agrees."""
        refused: list[tuple[Trial, Fault]] = []
        seen: list[Diagnosis] = []
        for trial in trials:
            if not trial.generated:  # the reference may well refuse those
                self._observer.begin(trial.case)
            expected = self._observer.rig.expected(trial.case)
            if isinstance(expected, Fault):
                refused.append((trial, expected))
                self._observer.rig.abandon()
                continue
            self._observer.begin(trial.case)
            if not seen:
                self._calibrate(trial.case, expected)
                self._begin_what_follows_a_mismatch(trial.case)
            seen.append(self._examine(trial))
            if not (seen[-1].target and seen[-1].target.failure.wrong):
                self._observer.rig.abandon()
            if seen[-1].target and not (trial.generated and self._hazard(seen[-1])):
                return seen[-1]
        if not seen:
            tried = [trial for trial, _ in refused]
            return self._with_stand_in(tried, refused[0][1]) or self._without_reference(*refused[0])
        for trial, fault in refused:
            if not trial.generated:
                self._warn(f"{trial.origin} was passed over: the reference gives {fault}.")
        # Undefined behaviour from inputs of our own making is no finding.
        sound = [each for each in seen if not each.target]
        if not sound:
            return seen[0]
        return self._try_harder(next((d for d in sound if d.status == "rounding"), sound[0]))

    def diagnose_rest(self, earlier: Diagnosis) -> Diagnosis:
        """How `earlier.case` fails, where that is a part of a model that was diagnosed before."""
        found = self._judge(Diagnosis("agrees", earlier.trial, earlier.case, notes=earlier.notes))
        return found if found.target else self._try_harder(found)

    def _calibrate(self, case: Case, expected: Outputs | None) -> None:
        self._observer.recorder.choose(case)
        seconds = expected.seconds if expected else 0.0
        self._setup.limits = replace(self._setup.limits, reference_seconds=seconds)
        complaint = checker_complaint(case)
        self._setup.checker_accepts = not complaint
        if complaint:
            self._warn(f"onnx.checker rejects the model, and may reject the result: {complaint}")

    def _begin_what_follows_a_mismatch(self, case: Case) -> None:
        if self._to_reduce and self._setup.jobs > 1 and not self._setup.ledger.resumed_checks:
            recording = self._observer.recorder.record(case)
            if not self._setup.accept_rounding:
                begin_measuring_noise(self._observer.rig, recording)
            begin_locating(self._observer, recording)

    def _examine(self, trial: Trial) -> Diagnosis:
        found = Diagnosis("agrees", trial, trial.case)
        recording = self._observer.recorder.record(trial.case)
        if drawing := random_nodes(recording):
            note = f"The model draws random numbers at {_some(drawing)}: they are frozen as inputs."
            frozen = freeze(self._observer.recorder.record(seeded(trial.case)), drawing)
            found = replace(found, case=frozen or trial.case, notes=(note,))
            found = self._judge(found) if frozen else found
            if found.target or self._observer.rig.traits.asks:
                return found
            live = self._observer.observe(trial.case, filtered=False).failure
            if live and live.fault:
                return Diagnosis("fails", trial, trial.case, Target(live))
            return found if frozen else replace(found, all_random=True)
        return self._judge(found)

    def _judge(self, found: Diagnosis) -> Diagnosis:
        seen = self._observe(found, found.case)
        if seen.failure and seen.failure.unsupported and self._observer.rig.traits.constant_shapes:
            folded = _with_constant_shapes(self._observer.recorder.record(found.case))
            behind = folded and self._observe(found, folded).failure
            if folded and behind and not behind.unsupported:
                note = "The backend needs constant shapes, so the computed ones were frozen."
                return _failing(found, folded, Target(behind), note)
        if seen.failure:
            return _failing(found, found.case, Target(seen.failure))
        return self._look_behind_rounding(found, seen.rounding) if seen.rounding else found

    def _look_behind_rounding(self, found: Diagnosis, outputs: Sequence[str]) -> Diagnosis:
        """Give every amplifier the same bits on both sides, and see if a difference remains."""
        recording = self._observer.recorder.record(found.case)
        amplifiers = find_amplifiers(self._observer.rig, recording, outputs)
        for quiet in _without_noise(recording, [each.node for each in amplifiers]):
            if (failure := self._observe(found, quiet).failure) and not failure.fault:
                note = "The model amplifies rounding; this failure shows with that cut off."
                return _failing(found, quiet, Target(failure), note)
        visible = [each for each in amplifiers if each.moved_out > 1e-3] or amplifiers
        return replace(found, status="rounding", amplifier=next(iter(visible), None))

    def _try_harder(self, found: Diagnosis) -> Diagnosis:
        if self._observer.rig.traits.asks or self._setup.repeat == 1 or found.all_random:
            return found
        seen = self._restrict(provoke(self._observer, found.case), found)
        if seen.failure is None:
            return replace(found, tally=seen.tally)
        if self._to_reduce and seen.failure.wrong:
            return _failing(found, found.case, unmeasured_target(seen.failure))
        return _failing(found, found.case, flaky_target(self._observer, found.case, seen.failure))

    def _with_stand_in(self, trials: Sequence[Trial], refusal: Fault) -> Diagnosis | None:
        """Where ONNX Runtime merely lacks a kernel, as for most of bfloat16, ask onnx.reference."""
        setup, rig = self._setup, self._observer.rig
        default, stand_in = plain_onnxruntime(setup.backend), parse_spec("onnx-reference")
        if not refusal.unsupported or setup.reference != default or setup.backend == stand_in:
            return None
        if isinstance(rig.run_helper(stand_in, trials[0].case), Fault):
            return None
        setup.reference = stand_in
        rig.forget_expected()
        found = self.diagnose(trials)
        note = (
            f"As the reference {label(default)} cannot run the model ({refusal}), "
            f"{label(stand_in)} stands in for it."
        )
        return replace(found, notes=(note, *found.notes))

    def _without_reference(self, trial: Trial, refusal: Fault) -> Diagnosis:
        """Only a fault can be told without the reference. Another runtime may stand in."""
        setup, case = self._setup, trial.case
        assert setup.reference is not None
        refused = f"the reference {label(setup.reference)} cannot run the model ({refusal})"
        setup.reference = None
        self._observer.rig.forget_expected()
        failure = self._observer.observe(case).failure
        if failure is None or failure.fault is None:
            raise InputError(
                f"Nothing to compare with: {refused}. Name another with --reference, such as "
                "onnx-reference" + (", or give real inputs with --inputs." * trial.generated or ".")
            )
        self._calibrate(case, None)
        if setup.recorder is not None and setup.recorder != setup.backend:
            setup.reference = setup.recorder
            self._observer.rig.forget_expected()
            note = f"As {refused}, {label(setup.recorder)} stands in for it."
        else:
            _require_plausible(failure, trial, checker_complaint(case), refused)
            note = f"Nothing else runs this model: {refused}. No expected outputs are written."
        return Diagnosis("fails", trial, case, Target(failure), notes=(note,))

    def _observe(self, found: Diagnosis, case: Case) -> Observation:
        return self._restrict(self._observer.observe(case), found)

    def _restrict(self, seen: Observation, found: Diagnosis) -> Observation:
        """Leave out the outputs that the user did not ask about."""
        if not self._only:
            return seen
        flow = self._observer.recorder.record(found.trial.case).flow
        behind = {name for node in flow.cone(self._only) for name in flow.writes[node]}
        judged = {*self._only, *(behind - set(found.trial.case.output_names))}
        failure = seen.failure
        if failure and not failure.fault:
            wrong = tuple(each for each in failure.wrong if each.name in judged)
            failure = replace(failure, wrong=wrong) if wrong else None
        rounding = tuple(name for name in seen.rounding if name in judged)
        return replace(seen, failure=failure, rounding=rounding)

    def _hazard(self, found: Diagnosis) -> bool:
        assert found.target is not None
        recording, failure = self._observer.recorder.record(found.case), found.target.failure
        behind = recording.flow.cone(failure.outputs)
        return not behind.isdisjoint(undefined_behaviour(recording))


def _failing(found: Diagnosis, case: Case, target: Target, *notes: str) -> Diagnosis:
    if target.failure.flaky:
        target = replace(target, failure=changing_part(target.failure))
    return Diagnosis("fails", found.trial, case, target, notes=(*found.notes, *notes))


def _require_plausible(failure: Failure, trial: Trial, complaint: str, refused: str) -> None:
    """An error from everything that tries a model is more likely the model's than a backend's."""
    assert failure.fault is not None
    if failure.symptom != "error":
        return
    if complaint:
        raise InputError(f"The model is invalid, and nothing runs it: {complaint}")
    if trial.generated and failure.fault.stage == "run" and not failure.unsupported:
        raise InputError(
            f"No inputs were found that suit the model: {refused}. "
            "Give real ones with --inputs, or steer them with --shape and --range."
        )


def _without_noise(recording: Recording, amplifiers: list[str]) -> Iterator[Case]:
    """The case cut before its amplifiers, then after them: either cut may break a faulty fusion."""
    flow = recording.flow
    nodes = {*amplifiers, *edges(recording)}
    for side in (flow.reads, flow.writes):
        tensors = {name for node in nodes for name in side[node] if name in flow.producer}
        if tensors := {name for name in tensors - recording.constants if name in flow.consumers}:
            yield sever(recording, tensors)


def _with_constant_shapes(recording: Recording) -> Case | None:
    flow = recording.flow
    shapes = {name for node in flow.nodes.values() for name in structural_operands(node)}
    keep = flow.cone(recording.case.output_names, stop_at=shapes.__contains__)
    if keep.issuperset(flow.operations):
        return None
    return cut(recording, keep, outputs=recording.case.output_names)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
