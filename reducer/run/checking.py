"""A whole `check`: compare the two sides, and write nothing."""

from dataclasses import dataclass

import numpy as np

from reducer.backends.backend import label
from reducer.explain.layers import Layer, layer_errors
from reducer.graph.store import Value
from reducer.oracle.diagnosis import Diagnosis
from reducer.oracle.observer import Run
from reducer.oracle.probe import first_wrong
from reducer.oracle.repeats import ONCE
from reducer.oracle.rounding import distance
from reducer.report.wording import type_text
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
    """"agrees", "differs" or "rounding"."""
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
        recording, location = observer.recorder.record(diagnosis.case), None
        if target and target.failure.wrong:
            listener(Phase("locate"))
            location = first_wrong(observer, recording, target)
        return Comparison(
            diagnosis.status,
            target.failure.kind if target else None,
            str(target.failure) if target else None,
            outputs,
            location.node if location else None,
            label(setup.backend),
            label(setup.reference) if setup.reference else None,
            diagnosis.trial.origin,
            (*diagnosis.notes, *remarks_on(session, diagnosis)),
            layer_errors(observer, recording) if settings.layers else (),
        )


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
    rows = []
    for name, expected in observer.expected(case).items():
        if name in real or (name in shown and name in run.values):
            difference = run.wrong.get(name)
            verdict = "differs" if name in real else "rounding" if difference else "agrees"
            error = _max_error(expected, run.values.get(name))
            detail = difference.summary if difference else ""
            rows.append(OutputComparison(name, type_text(expected), verdict, error, detail))
    return tuple(rows)


def _max_error(expected: Value, got: Value) -> float | None:
    if not (isinstance(expected, np.ndarray) and isinstance(got, np.ndarray)):
        return None
    if expected.shape != got.shape or "O" in (expected.dtype.kind, got.dtype.kind):
        return None
    return float(distance(expected, got).max(initial=0.0))
