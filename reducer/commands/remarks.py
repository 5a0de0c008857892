"""What there is to say about a model besides a failure: what was tried, and what was noticed."""

from collections.abc import Iterator

import numpy as np

from reducer.commands.session import Session
from reducer.explain.faint import find_faint
from reducer.explain.zero_sign import differs_in_zero_sign
from reducer.graph.case import Case
from reducer.graph.dtypes import is_string
from reducer.graph.store import Value, arrays_in
from reducer.oracle.by_design import overflow_once_converted
from reducer.oracle.compare import flattened, is_inexact, typical_size, widened
from reducer.oracle.cure import precision_settings
from reducer.oracle.distance import largest_error
from reducer.oracle.finding import Finding
from reducer.oracle.overflow import find_overflow
from reducer.oracle.precision import describe
from reducer.oracle.verdict import checker_complaint
from reducer.report.spelling import counted


def remarks_on(session: Session, finding: Finding) -> list[str]:
    checker, signature = session.checker, finding.signature
    gives_values = not (checker.traits.judges or finding.all_random)
    found: list[str] = []
    if finding.status != "fails" and gives_values:
        found += _on_values(session, finding)
    if (overflow := finding.overflow) and overflow.hidden:
        found.append(
            f"On a GPU the model would overflow: {overflow}. This backend hides that, as it "
            "computes float16 in a wider type."
        )
    elif overflow and signature:
        found.append(f"The model also overflows, which is its own fault: {overflow}.")
    if gives_values and not (signature and signature.failure.fault) and not session.sides.in_bulk:
        found += _on_precision(session, finding)
    if session.sides.backend.transforms and not signature:
        found += _on_transforms(session, finding)
    return [*found, *_what_was_tried(finding)]


def _on_values(session: Session, finding: Finding) -> Iterator[str]:
    checker, case = session.checker, finding.case
    expected, got = checker.expected(case), next(checker.runs(case)).values
    names = session.settings.only_outputs or finding.example.case.output_names
    pairs = {name: flattened(expected[name], got[name]) for name in names if name in got}
    errors = {name: largest_error(*pair) for name, pair in pairs.items()}
    worst = max(errors, key=lambda name: errors[name] or 0.0, default=None)
    if worst and (error := errors[worst]):
        size = typical_size(*pairs[worst])
        said = (
            f"The largest error is {error:.2g}, in {worst}, whose values are typically {size:.2g}."
        )
        yield said if np.isfinite(error) else f"In {worst}, only one side has NaN or infinity."
    elif signed := [name for name, pair in pairs.items() if differs_in_zero_sign(*pair)]:
        yield f"The outputs are equal. Only the sign of some zeros differs, in {signed[0]}."
    elif errors and None not in errors.values():
        yield "The outputs are equal in every element."
    shared_nan = _shared_nan(session, finding)
    is_off = finding.status == "rounding" or shared_nan
    may_underflow = is_off and not (finding.overflow or finding.example.extreme)
    if may_underflow and (underflow := find_overflow(checker, case, names, under=True)):
        where = "On a GPU the model would underflow" if underflow.hidden else "The model underflows"
        yield f"{where}, which changes its outputs: {underflow}. Keep that node in float32."
    elif finding.status == "rounding" and (loss := checker.loss(case)):
        yield from [str(finding.amplifier)] if finding.amplifier and not loss.quantized else []
    elif finding.status == "rounding":
        yield str(
            finding.amplifier
            or "The reference's own outputs change as much when only its rounding changes."
        )
    elif any(errors.values()) and not session.sides.in_bulk:
        yield from map(str, filter(None, [find_faint(checker, case, tuple(names))]))
    yield from filter(None, [shared_nan])


def _on_transforms(session: Session, finding: Finding) -> Iterator[str]:
    checker, case = session.checker, finding.case
    if not isinstance(made := checker.transformed(case), Case):
        return
    yield f"The rewrite took the model from {counted(case.nodes, 'node')} to {made.nodes:,}."
    if loss := checker.loss(case):
        yield f"It {loss} on purpose, and what that explains counts as rounding."
    if overflow := overflow_once_converted(checker, case, case.output_names):
        yield f"On a GPU it would overflow: {overflow}. Keep that node in float32."
    if session.sides.checker_accepts and (complaint := checker_complaint(made)):
        yield f"Its output runs, but onnx.checker rejects it, and other backends may: {complaint}"


def _on_precision(session: Session, finding: Finding) -> Iterator[str]:
    checker, case = session.checker, finding.case
    if case.is_large and checker.precision.is_usual(case):  # that takes no recording
        return
    if not (lower := checker.precision.of_backend(checker.recorder.record(case))):
        return
    yield (
        f"Probes show that {session.sides.backend.label} {' and '.join(describe(lower))}. "
        "That is by design, and what it explains counts as rounding."
    )
    for setting in precision_settings(checker, case) if finding.status == "rounding" else ():
        if not checker.check(case, off=(setting,), filtered=False).failure:
            yield f"With the option {setting}, the model was run again, and agrees."
            break


def _what_was_tried(finding: Finding) -> Iterator[str]:
    if others := [each.description or each.origin for each in finding.others]:
        more = f"; and {len(others) - 6} more" if others[6:] else ""
        yield f"These other inputs showed no failure either: {'; '.join(others[:6])}{more}."
    if finding.earlier and finding.status != "fails":
        yield "The result also held when the compiled model had run on other inputs first."
    if (tally := finding.tally) and tally.trials:
        yield (
            f"It held in {counted(tally.runs, 'more run')}, in {tally.trials} new processes. To "
            "look for a failure that is rarer than that, give a larger --repeat."
        )


def _shared_nan(session: Session, finding: Finding) -> str | None:
    outputs = session.checker.expected(finding.case)
    with_nan = [name for name, value in outputs.items() if _has_nan(value)]
    if not with_nan:
        return None
    recording = session.checker.recorder.record(finding.case)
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
    return any(is_inexact(a) and np.isnan(a).any() for a in arrays_in(value))


def _range(value: Value) -> str:
    arrays = [widened(a).real for a in arrays_in(value) if a.size and not is_string(a.dtype)]
    if not arrays:
        return "(no numbers)"
    low, high = min(a.min() for a in arrays), max(a.max() for a in arrays)
    return f"= {low:.4g}" if low == high else f"in [{low:.4g}, {high:.4g}]"
