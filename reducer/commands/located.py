"""The results that come from matching tensors: of two files, and of saved activations."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from reducer.align.differences import Differences, Shown
from reducer.align.pair import Pair
from reducer.align.place import Place, finite
from reducer.commands import overflowing, records
from reducer.commands.expected import UNEXPECTED, Unexpected
from reducer.commands.publishing import commit
from reducer.commands.records import Ending, Reduction
from reducer.commands.result import Result
from reducer.commands.two_files import Compared, Second
from reducer.commands.verification import Verification
from reducer.errors import InputError
from reducer.explain.cause import Cause
from reducer.graph.case import Case
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure
from reducer.oracle.repeats import Plan
from reducer.oracle.signature import Signature
from reducer.report import describe, places
from reducer.report.bundle import pack
from reducer.report.folder import files_in, write_record
from reducer.report.pair_report import PairReport
from reducer.report.reproducer import Reproducer, without_private_notes, write_reproducer
from reducer.report.result import Record, Reduced
from reducer.search.events import Note, Phase
from reducer.search.state import State
from reducer.workers.runner import Outputs

FRESH = Plan(processes="fresh")
MOST_TRIED = 3  # pairs, if the files of the first do not show their difference


def write_compared(reduction: Reduction, second: Second, compared: Compared) -> Result:
    session, found = reduction.session, compared.differences
    failure, names = found.seen.failure, second.interface.names
    if failure and failure.fault:
        raise InputError(
            f"{names[0]} does not run on {session.sides.backend.label} ({failure}), so there are "
            "no values to compare. If a tool made it, reduce the first model with --transform. If "
            "the backend is at fault, reduce the second alone."
        )
    finish = partial(_publish, reduction, second, found)
    if found.overflow and not found.overflow.hidden:
        with reduction.folder.staging() as stage:
            record = overflowing.stage_overflow(reduction, found.overflow, stage, second.source)
            return finish(stage, record, None)
    differing = [each for each in found.places if each.differs]
    for at, shown in enumerate(_candidates(session.checker, compared)):
        with reduction.folder.staging() as stage:
            reproducer = _reproducer(reduction, shown)
            if isinstance(written := _verified(reduction, session.checker, stage, reproducer), str):
                session.warn(f"A pair of regions was passed over: {written}")
                continue
            is_whole = shown.pair is compared.pair
            said = f"{names[0]} differs from {names[1]}, but in no smaller part by itself."
            if not is_whole:
                said = places.on_differences(differing, names, adds_up=found.adds_up)
            node = None if is_whole else differing[at].node
            written.cause = describe.cause(Cause(said, node), reduction.privacy)
            written.stopped, written.minimal = found.stopped, not (found.stopped or is_whole)
            written.complete = not found.stopped
            return finish(
                stage, written, Pair(reproducer.case, reproducer.second or shown.pair.after)
            )
    with reduction.folder.staging() as stage:
        status = "unconfirmed" if found.status == "fails" else found.status
        return finish(stage, records.basic_record(reduction, status, compared.example.case), None)


def write_unexpected(reduction: Reduction, found: Unexpected) -> Result:
    """The first wrong stretch. No report is drafted, as no backend is at fault."""
    stretch, all_places = next(iter(found.stretches), None), [e.place for e in found.stretches]
    if stretch and stretch.failure:
        case = without_private_notes(stretch.case, reduction.privacy)
        failure = _with_tolerances(found.checker, case, stretch.failure)
        reproducer = Reproducer(case, failure, FRESH, stretch.expected, truth="your activations")
        with reduction.folder.staging() as stage:
            record = _verified(reduction, found.checker, stage, reproducer)
            if isinstance(record, Reduced):
                record.kind = record.original_kind = UNEXPECTED
                said = places.on_stretches(all_places)
                record.cause = describe.cause(Cause(said, stretch.place.node), reduction.privacy)
                record.places = _scrubbed(reduction, all_places)
                return commit(reduction, stage, record)
    basic = records.basic_record(reduction, UNEXPECTED, found.example.case)
    basic.places = _scrubbed(reduction, all_places)
    with reduction.folder.staging() as stage:
        return commit(reduction, stage, basic)


def _publish(
    reduction: Reduction,
    second: Second,
    found: Differences,
    stage: Path,
    record: Record,
    pair: Pair | None,
) -> Result:
    """Adds the places to the record, and the reports and the zip to the stage."""
    session = reduction.session
    record.after, record.copy = reduction.privacy.scrub(second.name), found.copy or None
    record.output_error, record.places = finite(found.error), _scrubbed(reduction, found.places)
    record.files = files_in(stage)
    if pair or record.places:
        session.listener(Phase("report"))
        PairReport(record, pair).write(stage)
    if pair:
        archive = reduction.folder.archive
        about_zip = pack(stage, write_record(stage, record), archive, reduction.privacy)
        record.warnings += about_zip
        for text in about_zip:
            session.listener(Note(text, warning=True))
    return commit(reduction, stage, record)


def _candidates(checker: Checker, compared: Compared) -> list[Shown]:
    """The whole models come last."""
    found, pair = compared.differences, compared.pair
    failure = found.seen.failure
    whole = [Shown(pair, failure, checker.expected(pair.before))] if failure else []
    return [*found.shown[:MOST_TRIED], *whole] if found.status == "fails" else []


def _reproducer(reduction: Reduction, shown: Shown) -> Reproducer:
    pair, checker = shown.pair, reduction.session.checker
    before, after = (
        without_private_notes(each, reduction.privacy) for each in (pair.before, pair.after)
    )
    failure = _with_tolerances(checker, after, shown.failure)
    reference = checker.sides.reference
    truth = f"model.onnx on {reference and reference.label}"
    return Reproducer(before, failure, FRESH, shown.expected, second=after, truth=truth)


def _with_tolerances(checker: Checker, case: Case, failure: Failure) -> Failure:
    """They follow the types in the model that is run."""
    held_to = failure.tolerances(checker.sides.tolerances.for_outputs(case))
    wrong = (replace(each, tolerance=held_to[each.name]) for each in failure.wrong)
    return replace(failure, wrong=tuple(wrong))


def _verified(
    reduction: Reduction, checker: Checker, stage: Path, reproducer: Reproducer
) -> Reduced | str:
    """Writes the files. Returns their record, or why they do not show the difference."""
    reduction.session.listener(Phase("verify"))
    write_reproducer(stage, reproducer, checker.sides, checker.traits, reduction.privacy)
    verification = Verification(checker, stage, reproducer)
    try:
        if objection := verification.objection():
            return objection
    finally:
        verification.cancel()
    signature, case = Signature(reproducer.failure), reproducer.case
    failing = replace(
        reduction,
        session=replace(reduction.session, checker=checker),
        finding=reduction.finding.failing(reduction.finding.case, signature),
    )
    outcome = checker.run(checker.sides.backend, reproducer.second or case)
    got = outcome.runs[0] if isinstance(outcome, Outputs) else {}
    ending = Ending(None, (), None, replace(reduction.session.checker.budget))
    record = records.reduced_record(failing, State(case, signature), reproducer, ending, got)
    return structs.replace(record, verified=True, complete=True)


def _scrubbed(reduction: Reduction, found: Sequence[Place]) -> list[Place]:
    scrub = reduction.privacy.scrub
    return [
        replace(
            each,
            changes=tuple(map(scrub, each.changes)),
            source_lines=tuple(map(scrub, each.source_lines)),
        )
        for each in found
    ]
