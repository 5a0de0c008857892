"""A whole `check`: compare the two sides, and write nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

from reducer.backends.backend import label
from reducer.explain.layers import Layer, layer_errors
from reducer.explain.zero_sign import differs_in_zero_sign, find_zero_sign
from reducer.graph.recording import Recording
from reducer.oracle.by_design import by_design
from reducer.oracle.diagnosis import Diagnosis
from reducer.oracle.distance import largest_error
from reducer.oracle.identity import Target
from reducer.oracle.observer import Observer, Run
from reducer.oracle.probe import first_wrong
from reducer.oracle.repeats import ONCE
from reducer.oracle.within import wrong_within
from reducer.report.wording import type_text
from reducer.run.overflowing import KIND, finding
from reducer.run.remarks import remarks_on
from reducer.run.session import Session, open_session
from reducer.run.settings import Settings
from reducer.search.events import Listener, Phase


@dataclass(frozen=True)
class OutputComparison:
    name: str
    type: str
    """Such as "float32[1,16]", on the reference."""
    verdict: str
    """"agrees", "differs", "rounding" or "overflows"."""
    max_error: float | None
    """The largest absolute difference, where the two sides can be compared element by element."""
    detail: str


@dataclass(frozen=True)
class Comparison:
    status: str
    """"fails", "agrees" or "rounding"."""
    kind: str | None
    failure: str | None
    """What goes wrong, in a line."""
    outputs: tuple[OutputComparison, ...]
    first_wrong_node: str | None
    """A hint: looking at tensors can change what a backend does."""
    backend: str
    reference: str | None
    inputs: str
    notes: tuple[str, ...]
    layers: tuple[Layer, ...]

    @property
    def agrees(self) -> bool:
        """True also where the only difference is amplified rounding."""
        return self.status != "fails"


def compare_backends(settings: Settings, listener: Listener) -> Comparison:
    with open_session(settings, listener) as session:
        observer, diagnosis = session.observer, session.diagnose()
        target, setup = diagnosis.target, session.setup
        outputs = _compare_outputs(session, diagnosis)
        recording = observer.recorder.record(diagnosis.case)
        kind, failure, node, notes = None, None, None, [*diagnosis.notes]
        if target:
            kind, failure = target.failure.kind, str(target.failure)
        elif diagnosis.status == "fails" and (overflow := diagnosis.overflow):
            kind, failure, node = KIND, finding(overflow), overflow.node
        if target and target.failure.wrong:
            listener(Phase("locate"))
            location = first_wrong(observer, recording, target)
            node = location.node if location else None
            notes += _on_mismatch(observer, recording, target, node)
            if node and (inner := wrong_within(observer, recording, target, node)):
                notes.append(f"{inner} is inside {node}.")
                node = inner
        return Comparison(
            diagnosis.status,
            kind,
            failure,
            outputs,
            node,
            label(setup.backend),
            label(setup.reference) if setup.reference else None,
            diagnosis.trial.origin,
            (*notes, *remarks_on(session, diagnosis)),
            layer_errors(observer, recording) if settings.layers else (),
        )


def _on_mismatch(
    observer: Observer, recording: Recording, target: Target, node: str | None
) -> Iterator[str]:
    if reason := by_design(observer, recording, target):
        yield f"This is lower precision by design, not a bug: {reason}."
        if target.cure:
            options = " and ".join(target.cure)
            yield f"With the option {options}, the model was run again, and agrees."
    elif node and (signed := find_zero_sign(observer, recording, target, node)):
        yield f"Before that, only the sign of a zero differs, first in the result of {signed}."


def _compare_outputs(session: Session, diagnosis: Diagnosis) -> tuple[OutputComparison, ...]:
    observer, target, case = session.observer, diagnosis.target, diagnosis.case
    if observer.rig.traits.judges or (target and target.failure.fault) or diagnosis.all_random:
        return ()
    run: Run | None = None
    for run in observer.runs(case, target.plan if target else ONCE):
        if run.wrong:
            break
    assert run is not None
    real = target.failure.outputs if target else ()
    shown = session.settings.only_outputs or diagnosis.trial.case.output_names
    overflow = diagnosis.overflow
    overflowing = overflow.effects if overflow and not overflow.hidden else {}
    rows = []
    for name, expected in observer.expected(case).items():
        if name in real or (name in shown and name in run.values):
            got, difference = run.values.get(name), run.wrong.get(name)
            verdict = "differs" if name in real else "rounding" if difference else "agrees"
            detail = difference.summary if difference else ""
            if name in overflowing and name not in real:
                verdict, detail = "overflows", f"without the overflow, {overflowing[name]}"
            elif name in real and target:
                detail = next(each.summary for each in target.failure.wrong if each.name == name)
            elif differs_in_zero_sign(expected, got):
                detail = "only the sign of some zeros differs"
            error = largest_error(expected, got)
            rows.append(OutputComparison(name, type_text(expected), verdict, error, detail))
    return tuple(rows)
