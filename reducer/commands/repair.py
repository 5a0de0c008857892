"""A whole `repair`: have a form search, write what it finds, and verify the written file."""

import hashlib
import time
from collections.abc import Sequence
from functools import partial
from itertools import islice

from msgspec.structs import replace

from reducer.commands.repair_file import bytes_of, grades, write_model
from reducer.commands.repair_inputs import RepairInputs
from reducer.commands.repair_result import RepairResult
from reducer.commands.resume import Fingerprint, Journal, fingerprint, require_same
from reducer.commands.session import Session, open_session
from reducer.commands.settings import PRECISIONS, Settings
from reducer.errors import InputError
from reducer.graph.case import Case
from reducer.graph.open_sizes import open_sizes
from reducer.inputs.sets import Example
from reducer.oracle.budget import BudgetSpent
from reducer.repairs.form import Form, Grade, NoRepair, Repair
from reducer.repairs.precision.form import LowerPrecision
from reducer.repairs.workarounds.form import Workarounds
from reducer.report.repair import FORMAT, MODEL, RepairRecord
from reducer.report.repair_folder import RepairFolder
from reducer.report.result import TOOL
from reducer.search.events import Listener, Note, Phase

ROUNDS = 4
"""How often a search is made, each time also on the inputs that its last answer failed on."""
NOTHING_UNSEEN = "No other inputs could be made that the model runs on, so none were tried."


def _form(session: Session) -> Form:
    settings = session.settings
    if settings.to and settings.fix_sizes:
        raise InputError("--fix-sizes only means something without --to.")
    if settings.to:
        return LowerPrecision(
            PRECISIONS[settings.to],
            session.checker,
            Case(session.source.model, {}, session.store),
            session.listener,
            settings.keep,
            confirms=bool(settings.backend),
        )
    if settings.keep:
        raise InputError("--keep only means something with --to.")
    spare = list(islice(session.spare_examples(), 2))
    return Workarounds(session.checker, session.listener, session.warn, settings.fix_sizes, spare)


def repair_model(settings: Settings, listener: Listener) -> RepairResult:
    deadline = settings.time_limit and time.monotonic() + settings.time_limit
    folder = RepairFolder(settings.folder)
    journal = Journal(folder.private)
    with folder.claimed():
        _require_leave_to_replace(folder, journal, settings)
        with open_session(settings, listener) as session:
            if session.source.path.resolve() == (folder.path / MODEL).resolve():
                raise InputError("The repaired model would replace MODEL. Choose another -o.")
            checker, form, inputs = session.checker, _form(session), RepairInputs(session)
            identity = _fingerprint(session, inputs.given)
            if settings.resume and folder.earlier and folder.is_whole and not journal.exists:
                require_same(folder.earlier.fingerprint, identity, folder.path)
                listener(Note(f"The run in {folder.path} had already finished."))
                return RepairResult(folder.path, folder.earlier)
            journal.begin(identity, checker.cache, checker.budget, resume=settings.resume)
            listener(Phase("rank" if settings.to else "confirm"))
            checker.workers.jobs = session.jobs
            most = settings.max_checks and checker.budget.checks + settings.max_checks
            try:
                with checker.budget.limited(most, deadline):
                    record = _search_and_verify(session, form, inputs, folder)
            except InputError:
                journal.discard()
                raise
        notes = list(dict.fromkeys([*record.notes, *session.warnings]))
        record = replace(record, fingerprint=identity, checks=checker.budget.checks, notes=notes)
        record = folder.commit(record)
        if not record.stopped:
            journal.discard()
        return RepairResult(folder.path, record)


def _require_leave_to_replace(folder: RepairFolder, journal: Journal, settings: Settings) -> None:
    has_model = folder.earlier and folder.earlier.status == "repaired"
    if (has_model or journal.exists) and not (settings.overwrite or settings.resume):
        raise InputError(
            f"{folder.path} holds an earlier repair. Either "
            + "go on with --resume, " * journal.exists
            + "replace it with --overwrite, or choose another -o."
        )


def _fingerprint(session: Session, examples: Sequence[Example]) -> Fingerprint:
    every_set = "".join(each.case.digest for each in examples)
    return fingerprint(session) | {
        "the inputs": hashlib.sha256(every_set.encode()).hexdigest()[:16],
        "--to": session.settings.to or "",
        "--fix-sizes": "given" * session.settings.fix_sizes,
    }


def _search_and_verify(
    session: Session, form: Form, inputs: RepairInputs, folder: RepairFolder
) -> RepairRecord:
    """The stage is left with the model if it passed, and empty otherwise."""
    path, tried = folder.stage / MODEL, list[str]()
    record = partial(
        RepairRecord, tool=TOOL, format=FORMAT, model=session.settings.model_name, goal=form.goal
    )
    ending, stopped = NoRepair("Each repair that was found failed as a written file."), None
    for _ in range(ROUNDS):
        try:
            found = form.search(inputs.searched)
        except BudgetSpent as spent:
            found, stopped = NoRepair(f"The search was cut short: {spent}."), str(spent)
        if isinstance(found, NoRepair):
            ending = found
            break
        session.listener(Phase("verify"))
        folder.clear_stage()
        write_model(session, found, path)
        with session.checker.budget.limited(None):
            graded = list(grades(session, form, path, [*inputs.searched, *inputs.unseen()]))
        failed = [(example, grade) for example, grade in graded if not grade.passed]
        if graded and not failed:
            return _filled(record(status="repaired"), session, found, graded, inputs, folder)
        for example, grade in failed[:1]:
            tried.append(f"A repair failed on other inputs ({example.origin}): {grade.summary}.")
        if not failed or any(example in inputs.searched for example, _ in failed):
            said = failed[0][1].summary if failed else "no set of inputs could be judged"
            ending = NoRepair(f"A repair was found, but the written file did not pass: {said}.")
            del tried[-1:]
            break
        session.listener(Note(f"{tried[-1]} The search goes on with them."))
        inputs.reveal([example for example, _ in failed])
    folder.clear_stage()
    return record(
        status="not_found",
        reason=ending.reason,
        tried=[*tried, *ending.tried],
        searched_inputs=[each.origin for each in inputs.searched],
        stopped=stopped,
        notes=[*ending.notes],
        switch=ending.switch,
    )


def _filled(
    record: RepairRecord,
    session: Session,
    repair: Repair,
    graded: list[tuple[Example, Grade]],
    inputs: RepairInputs,
    folder: RepairFolder,
) -> RepairRecord:
    unseen = [example.origin for example, _ in graded if example not in inputs.searched]
    if not unseen and inputs.searched[0].case.inputs:
        session.warn(NOTHING_UNSEEN)
    largest: dict[str, int] = {}
    for example, _ in () if repair.fixes_sizes else graded:
        largest |= {n: max(size, largest.get(n, 0)) for n, size in open_sizes(example.case).items()}
    return replace(
        record,
        changes=[*repair.changes],
        before=repair.before,
        after=max((grade for _, grade in graded), key=lambda grade: grade.excess).summary,
        searched_inputs=[example.origin for example, _ in graded if example in inputs.searched],
        unseen_inputs=unseen,
        largest_sizes=largest,
        conversion=repair.conversion,
        switch=repair.switch,
        run_times=repair.run_times,
        bytes_before=bytes_of(session.source.path),
        bytes_after=bytes_of(folder.stage / MODEL),
        stopped=repair.stopped or None,
        notes=[*repair.notes],
    )
