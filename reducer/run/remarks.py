"""What there is to say about a model besides a failure: what was tried, and what was noticed."""

from collections.abc import Iterator, Mapping

import numpy as np

from reducer.backends.backend import label
from reducer.explain.faint import find_faint
from reducer.explain.zero_sign import differs_in_zero_sign
from reducer.files.inputs import read_expected
from reducer.graph.dtypes import is_string
from reducer.graph.store import Value, arrays_in
from reducer.oracle.compare import compare, flattened, typical_size, widened
from reducer.oracle.cure import precision_settings
from reducer.oracle.diagnosis import Diagnosis
from reducer.oracle.distance import largest_error
from reducer.oracle.precision import describe
from reducer.report.spelling import counted
from reducer.run.session import Session


def remarks_on(session: Session, diagnosis: Diagnosis) -> list[str]:
    observer, target = session.observer, diagnosis.target
    gives_values = not (observer.rig.traits.judges or diagnosis.all_random)
    found = [_which_side(session, diagnosis)] if session.settings.expected is not None else []
    if diagnosis.status != "fails" and gives_values:
        found += _on_values(session, diagnosis)
    if (overflow := diagnosis.overflow) and overflow.hidden:
        found.append(
            f"On a GPU the model would overflow: {overflow}. This backend hides that, as it "
            "computes float16 in a wider type."
        )
    elif overflow and target:
        found.append(f"The model also overflows, which is its own fault: {overflow}.")
    if gives_values and not (target and target.failure.fault) and not session.setup.pool:
        found += _on_precision(session, diagnosis)
    return [*found, *_what_was_tried(diagnosis)]


def _on_values(session: Session, diagnosis: Diagnosis) -> Iterator[str]:
    observer, case = session.observer, diagnosis.case
    expected, got = observer.expected(case), next(observer.runs(case)).values
    names = session.settings.only_outputs or diagnosis.trial.case.output_names
    pairs = {name: flattened(expected[name], got[name]) for name in names if name in got}
    errors = {name: largest_error(*pair) for name, pair in pairs.items()}
    worst = max(errors, key=lambda name: errors[name] or 0.0, default=None)
    if worst and (error := errors[worst]):
        size = typical_size(*map(widened, pairs[worst]))
        what = f"{error:.2g}" if np.isfinite(error) else "infinite"
        yield f"The largest error is {what}, in {worst}, whose values are typically {size:.2g}."
    elif signed := [name for name, pair in pairs.items() if differs_in_zero_sign(*pair)]:
        yield f"The outputs are equal. Only the sign of some zeros differs, in {signed[0]}."
    elif errors and None not in errors.values():
        yield "The outputs are equal in every element."
    if diagnosis.status == "rounding":
        yield str(
            diagnosis.amplifier
            or "The reference's own outputs change as much when only its rounding changes."
        )
    elif any(errors.values()) and not session.setup.pool:
        yield from map(str, filter(None, [find_faint(observer, case, tuple(names))]))
    yield from filter(None, [_shared_nan(session, diagnosis)])


def _on_precision(session: Session, diagnosis: Diagnosis) -> Iterator[str]:
    observer, case = session.observer, diagnosis.case
    if not (lower := observer.precision.of_backend(observer.recorder.record(case))):
        return
    yield (
        f"Probes show that {label(session.setup.backend)} {' and '.join(describe(lower))}. "
        "That is by design, and what it explains counts as rounding."
    )
    for setting in precision_settings(observer, case) if diagnosis.status == "rounding" else ():
        if not observer.observe(case, off=(setting,), filtered=False).failure:
            yield f"With the option {setting}, the model was run again, and agrees."
            break


def _what_was_tried(diagnosis: Diagnosis) -> Iterator[str]:
    if others := [each.description or each.origin for each in diagnosis.others]:
        more = f"; and {len(others) - 6} more" if others[6:] else ""
        yield f"These other inputs showed no failure either: {'; '.join(others[:6])}{more}."
    if diagnosis.earlier and diagnosis.status != "fails":
        yield "The result also held when the compiled model had run on other inputs first."
    if (tally := diagnosis.tally) and tally.trials:
        yield (
            f"It held in {counted(tally.runs, 'more run')}, in {tally.trials} new processes. To "
            "look for a failure that is rarer than that, give a larger --repeat."
        )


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
