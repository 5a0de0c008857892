"""What there is to say about a model besides a failure: its NaNs, rounding and expected outputs."""

from collections.abc import Mapping

import numpy as np

from reducer.backends.backend import label
from reducer.files.inputs import read_expected
from reducer.graph.dtypes import is_string
from reducer.graph.store import Value, arrays_in
from reducer.oracle.compare import compare, widened
from reducer.oracle.diagnosis import Diagnosis
from reducer.oracle.repeats import CONFIDENCE, rate_excluded
from reducer.run.session import Session


def remarks_on(session: Session, diagnosis: Diagnosis) -> list[str]:
    found = [_which_side(session, diagnosis)] if session.settings.expected is not None else []
    if diagnosis.status == "rounding":
        amplifier = diagnosis.amplifier
        found.append(
            str(amplifier or "The reference moves as much when it is nudged by a few ulps.")
        )
    if diagnosis.status != "fails":
        found += filter(None, [_shared_nan(session, diagnosis)])
    if (tally := diagnosis.tally) and tally.trials:
        found.append(
            f"{tally.runs} more runs in {tally.trials} fresh processes showed no failure; one that "
            f"shows in {rate_excluded(tally.trials):.0%} of processes would have, with "
            f"{CONFIDENCE:.0%} confidence. --repeat tries more."
        )
    return found


def _shared_nan(session: Session, diagnosis: Diagnosis) -> str | None:
    recording = session.observer.recorder.record(diagnosis.case)
    outputs = session.observer.expected(diagnosis.case)
    with_nan = [name for name, value in outputs.items() if _has_nan(value)]
    if not with_nan or session.observer.rig.traits.judges:
        return None
    flow, said = recording.flow, f"Both sides give NaN in {with_nan[0]}, so they agree."

    def is_clean(name: str) -> bool:
        return not (recording.has(name) and _has_nan(recording.value(name)))

    for node in flow.in_order(flow.cone(with_nan[:1], stop_at=is_clean))[:1]:
        operands = [name for name in flow.reads[node] if recording.has(name)]
        if given := next((name for name in operands if not is_clean(name)), None):
            return f"{said} It is already in {given}, which {node} reads."
        ranges = ", ".join(f"{name} {_range(recording.value(name))}" for name in operands)
        return f"{said} {node} ({flow.nodes[node].op_type}) first made it, from {ranges}."
    return said


def _has_nan(value: Value) -> bool:
    return any(not is_string(a.dtype) and np.isnan(widened(a)).any() for a in arrays_in(value))


def _range(value: Value) -> str:
    arrays = [widened(a).real for a in arrays_in(value) if a.size and not is_string(a.dtype)]
    if not arrays:
        return "(no numbers)"
    low, high = min(a.min() for a in arrays), max(a.max() for a in arrays)
    return f"= {low:.4g}" if low == high else f"in [{low:.4g}, {high:.4g}]"


def _which_side(session: Session, diagnosis: Diagnosis) -> str:
    observer, setup, trial = session.observer, session.setup, diagnosis.trial
    assert session.settings.expected is not None
    wanted = read_expected(session.source, session.settings.expected, session.store, trial.position)
    tolerances = setup.tolerances.for_outputs(trial.case)

    def matches(values: Mapping[str, Value]) -> bool:
        return all(
            name in values and compare(value, values[name], tolerances[name]) is None
            for name, value in wanted.items()
        )

    sides = []
    if setup.reference and matches(observer.expected(trial.case)):
        sides.append(f"the reference ({label(setup.reference)})")
    if not observer.rig.traits.judges and matches(next(observer.runs(trial.case)).values):
        sides.append(f"the backend ({label(setup.backend)})")
    if not sides:
        session.warn("Your expected outputs match neither side: do they belong to these inputs?")
    return f"Your expected outputs match {' and '.join(sides) or 'neither side'}."
