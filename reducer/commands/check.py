"""A whole `check`: compare the two sides, and write nothing."""

from dataclasses import dataclass, replace

from reducer.align.place import Place, finite
from reducer.commands.expected import UNEXPECTED, Unexpected, hold_to_expected
from reducer.commands.remarks import remarks_on
from reducer.commands.session import Session, open_session
from reducer.commands.settings import Settings
from reducer.commands.two_files import Second, compare_files, open_second
from reducer.explain.blame import Blame, find_blame
from reducer.explain.layers import Layer, layer_errors
from reducer.explain.zero_sign import differs_in_zero_sign, find_zero_sign
from reducer.graph.recording import Recording
from reducer.oracle.by_design import by_design
from reducer.oracle.checker import Checker
from reducer.oracle.distance import largest_error
from reducer.oracle.failure import Failure, Observation
from reducer.oracle.finding import Finding
from reducer.oracle.overflow import KIND
from reducer.oracle.parts import alone
from reducer.oracle.probe import first_wrong
from reducer.oracle.repeats import ONCE
from reducer.oracle.runs import Run, Values
from reducer.oracle.signature import Signature
from reducer.oracle.within import wrong_within
from reducer.report.wording import type_text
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
    by_design: str | None = None
    """What the backend does on purpose, if that is the failure."""
    places: tuple[Place, ...] = ()
    """Where two models differ, or a model and saved activations."""
    models: tuple[str, ...] = ()
    """For two models: what to call the first and the second."""
    copy: str | None = None
    output_error: float | None = None
    transforms: tuple[str, ...] = ()
    blame: Blame | None = None

    @property
    def agrees(self) -> bool:
        """True also where the only difference is amplified rounding."""
        return self.status != "fails"


def compare_backends(settings: Settings, listener: Listener) -> Comparison:
    with open_session(settings, listener) as session:
        if second := open_second(session):
            return _of_two_files(session, second)
        finding = session.find_failure()
        checker = finding.checker
        signature, setup = finding.signature, session.sides
        expectation = hold_to_expected(session, finding)
        if expectation.unexpected:
            return _not_as_expected(session, expectation.unexpected, expectation.notes)
        outputs = _compare_outputs(session, finding)
        kind, failure, node, notes = None, None, None, [*finding.notes]
        reason = blame = None
        if signature:
            kind, failure = signature.failure.kind, str(_as_in(outputs, signature.failure))
            whole = checker.recorder.record(finding.case), signature
            recording, shown = alone(checker, *whole) or whole
            reason = by_design(checker, recording, shown)
            if reason and shown is not signature:  # the rest may have a bug all the same
                reason = by_design(checker, *whole)
            blame = None if reason else find_blame(checker, recording.case, shown)
            if shown.failure.wrong:
                listener(Phase("locate"))
                node, said = _first_wrong_node(checker, recording, shown, by_design=bool(reason))
                notes += said
        elif finding.status == "fails" and (overflow := finding.overflow):
            kind, failure, node = KIND, overflow.explanation, overflow.node
        return Comparison(
            finding.status,
            kind,
            failure,
            outputs,
            node,
            setup.backend.label,
            setup.reference.label if setup.reference else None,
            finding.example.origin,
            (*notes, *expectation.notes, *remarks_on(session, finding)),
            layer_errors(checker, checker.recorder.record(finding.case)) if settings.layers else (),
            reason,
            transforms=tuple(tool.label for tool in setup.backend.named_transforms),
            blame=blame,
        )


def _first_wrong_node(
    checker: Checker, recording: Recording, signature: Signature, *, by_design: bool
) -> tuple[str | None, list[str]]:
    """With the notes on what looking for it has shown."""
    location = first_wrong(checker, recording, signature)
    node, notes = location.node if location else None, []
    if by_design and signature.cure:
        options = " and ".join(signature.cure)
        notes.append(f"With the option {options}, the model was run again, and agrees.")
    elif node and (signed := find_zero_sign(checker, recording, signature, node)):
        notes.append(f"Before that, only a zero's sign differs, first in {signed}.")
    if node and (inner := wrong_within(checker, recording, signature, node)):
        return inner, [*notes, f"{inner} is inside {node}."]
    return node, notes


def _not_as_expected(session: Session, found: Unexpected, notes: tuple[str, ...]) -> Comparison:
    sides, places = session.sides, tuple(each.place for each in found.stretches)
    got = session.checker.expected(found.example.case)
    return Comparison(
        "fails",
        UNEXPECTED,
        str(found.failure),
        _against(found.expected, got, Observation(found.failure)),
        places[0].node if places else None,
        sides.backend.label,
        sides.reference.label if sides.reference else None,
        found.example.origin,
        notes,
        (),
        places=places,
        transforms=tuple(tool.label for tool in sides.backend.named_transforms),
    )


def _of_two_files(session: Session, second: Second) -> Comparison:
    compared = compare_files(session, second)
    checker, found, pair = session.checker, compared.differences, compared.pair
    failure = found.seen.failure or next((each.failure for each in found.shown), None)
    overflow = found.overflow
    kind, said, node = None, None, None
    if overflow and not overflow.hidden:
        kind, said, node = KIND, overflow.explanation, overflow.node
    elif failure and found.status == "fails":
        kind, said = failure.kind, str(failure)
        node = next((each.node for each in found.places if each.differs), None)
    seen = found.seen if kind else Observation(rounding=(*found.seen.rounding, *_wrong(found.seen)))
    got = next(checker.runs(pair.after)).values
    return Comparison(
        found.status,
        kind,
        said,
        _against(checker.expected(pair.before), got, seen) if got else (),
        node,
        checker.sides.backend.label,
        checker.sides.reference.label if checker.sides.reference else None,
        compared.example.origin,
        compared.notes,
        (),
        places=found.places,
        models=tuple(reversed(second.interface.names)),
        copy=found.copy or None,
        output_error=finite(found.error) if got else None,
    )


def _wrong(seen: Observation) -> dict[str, str]:
    return {each.name: each.summary for each in seen.failure.wrong} if seen.failure else {}


def _against(expected: Values, got: Values, seen: Observation) -> tuple[OutputComparison, ...]:
    wrong = _wrong(seen)
    return tuple(
        OutputComparison(
            name,
            type_text(value),
            "differs" if name in wrong else "rounding" if name in seen.rounding else "agrees",
            largest_error(value, got.get(name)),
            wrong.get(name, ""),
        )
        for name, value in expected.items()
    )


def _as_in(outputs: tuple[OutputComparison, ...], failure: Failure) -> Failure:
    """A flaky failure was first seen in another run than the table shows."""
    details = {each.name: each.detail for each in outputs}
    wrong = (replace(each, summary=details.get(each.name, each.summary)) for each in failure.wrong)
    return replace(failure, wrong=tuple(wrong))


def _compare_outputs(session: Session, finding: Finding) -> tuple[OutputComparison, ...]:
    checker, signature, case = session.checker, finding.signature, finding.case
    if checker.traits.judges or (signature and signature.failure.fault) or finding.all_random:
        return ()
    run: Run | None = None
    for run in checker.runs(case, signature.plan if signature else ONCE):
        if run.wrong:
            break
    assert run is not None
    real = signature.failure.outputs if signature else ()
    shown = session.settings.only_outputs or finding.example.case.output_names
    overflow = finding.overflow
    overflowing = overflow.effects if overflow and not overflow.hidden else {}
    rows = []
    for name, expected in checker.expected(case).items():
        if name in real or (name in shown and name in run.values):
            got, difference = run.values.get(name), run.wrong.get(name)
            verdict = "differs" if name in real else "rounding" if difference else "agrees"
            detail = difference.summary if difference else ""
            if name in overflowing and name not in real:
                verdict, detail = "overflows", overflowing[name].replace("differ", "are changed", 1)
            elif name in real and signature:
                first = next(each.summary for each in signature.failure.wrong if each.name == name)
                detail = detail or f"in another run, {first}"
            elif differs_in_zero_sign(expected, got):
                detail = "only the sign of some zeros differs"
            error = None if verdict == "overflows" else largest_error(expected, got)
            rows.append(OutputComparison(name, type_text(expected), verdict, error, detail))
    return tuple(rows)
