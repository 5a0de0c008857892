"""A whole `reduce`: claim the folder, look at the model, and reduce one failure or each."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reducer.commands.expected import hold_to_expected
from reducer.commands.located import write_compared, write_unexpected
from reducer.commands.overflowing import write_overflow
from reducer.commands.publishing import write_verdict
from reducer.commands.records import Reduction
from reducer.commands.remarks import remarks_on
from reducer.commands.result import Result
from reducer.commands.resume import Fingerprint, Journal, fingerprint, require_same
from reducer.commands.search_loop import SearchLoop, Steer
from reducer.commands.session import Session, open_session
from reducer.commands.settings import Settings
from reducer.commands.two_files import Second, compare_files, open_second
from reducer.errors import InputError
from reducer.graph.case import Case
from reducer.graph.cut import cut
from reducer.oracle.budget import Budget
from reducer.oracle.cache import Cache
from reducer.oracle.find_failure import find_next_failure
from reducer.oracle.finding import Finding
from reducer.report.folder import ResultFolder
from reducer.report.result import Reduced
from reducer.report.sameness import bug_identity
from reducer.search.events import Listener, Note
from reducer.search.passes.table import require_known

MOST_FAILURES = 100


def reduce_model(
    settings: Settings, listener: Listener, steer: Steer | None = None, *, each: bool = False
) -> list[Result]:
    """The result for the first failure; or with `each`, one for every distinct failure."""
    started = time.monotonic()
    require_known([*settings.passes, *settings.skip])
    with (
        _claimed(settings.folder, settings, listener) as folder,
        open_session(settings, listener, to_reduce=True) as session,
    ):
        if second := open_second(session):  # each of their differences is listed anyway
            if steer:
                raise InputError("--step and --manual work on one model, and not on two.")
            return [_of_two_files(session, folder, second)]
        identity, journal = fingerprint(session), Journal(folder.private)
        if each and (results := _each_finished_earlier(session, identity, journal)):
            return results
        if not each and (finished := _finished_earlier(folder, session, identity)):
            return [finished]
        journal.begin(
            identity, session.checker.cache, session.checker.budget, resume=settings.resume
        )
        try:
            finding = session.find_failure()
            reduction = _reduction(session, folder, finding, identity)
            if finding.signature is None:
                journal.discard()
                return [_without_search(reduction)]
            loop = None if each else SearchLoop(reduction, journal, started)
        except InputError:
            if not journal.has_progress:
                journal.discard()
            raise
        return [loop.run(steer)] if loop else _reduce_each(reduction, journal, started)


def _reduce_each(reduction: Reduction, checks: Journal, started: float) -> list[Result]:
    """Each distinct failure, in a numbered folder under the output folder.

    A reduced failure's nodes are cut out of the model, which is then looked at again. A resumed run
    goes the same way again, but with every verdict already among its `checks`.
    """
    session, identity, top = reduction.session, reduction.fingerprint, reduction.folder
    results: dict[object, Result] = {}
    top.clear()
    for _ in range(MOST_FAILURES):
        path = top.path / f"failure-{len(results) + 1}"
        with _claimed(path, session.settings, session.listener) as folder:
            journal = Journal(folder.private)
            journal.begin(identity, Cache(), Budget(), resume=False)
            loop = SearchLoop(replace(reduction, folder=folder), journal, started)
            result = loop.run()
            if results.setdefault(bug_identity(result.typed), result) is not result:
                note = "That is a failure that was already reduced, at another place."
                session.listener(Note(note))
                folder.clear()
        finding = _after(session, reduction.finding, loop) if result.typed.complete else None
        if finding is None:
            break
        reduction = _reduction(session, top, finding, identity)
    if result.typed.complete:
        checks.discard()
    return list(results.values())


def _of_two_files(session: Session, folder: ResultFolder, second: Second) -> Result:
    """It keeps no state, so --resume starts again unless all was done."""
    digest = Case(second.source.model, {}, session.store).digest[:16]
    identity = fingerprint(session) | {"the second model": digest}
    if finished := _finished_earlier(folder, session, identity):
        return finished
    compared = compare_files(session, second)
    Journal(folder.private).discard()  # of an earlier run that is being overwritten
    finding = Finding(session.checker, compared.example, compared.example.case)
    reduction = Reduction(session, folder, finding, identity, list(compared.notes))
    return write_compared(reduction, second, compared)


def _each_finished_earlier(
    session: Session, identity: Fingerprint, checks: Journal
) -> list[Result]:
    """The results, if --resume finds that all is done. Otherwise they make way for new ones."""
    settings = session.settings
    if settings.resume and checks.exists:
        return []
    with contextlib.ExitStack() as stack:
        found = filter(Path.is_dir, settings.folder.glob("failure-*"))  # each has a zip beside it
        paths = sorted(found, key=lambda path: (len(path.name), path))
        folders = [
            stack.enter_context(_claimed(each, settings, session.listener)) for each in paths
        ]
        finished = [_finished_earlier(folder, session, identity) for folder in folders]
        if all(finished):
            return list(filter(None, finished))
        for folder in folders:
            Journal(folder.private).discard()
            folder.clear()
    return []


def _after(session: Session, finding: Finding, loop: SearchLoop) -> Finding | None:
    """How the model fails without the nodes that the last failure needed."""
    recording = session.checker.recorder.record(finding.case)
    operations = set(recording.flow.operations)
    states = (*loop.driver.history, loop.driver.state)
    # A lifted body has none of the model's own nodes, so the last case that had some says which.
    culprits = next(filter(None, (operations & each.case.node_names for each in reversed(states))))
    rest = cut(recording, operations - culprits)
    if rest is None:
        return None
    found = find_next_failure(finding, rest)
    session.checker = found.checker
    return found if found.signature else None


@contextlib.contextmanager
def _claimed(path: Path, settings: Settings, listener: Listener) -> Iterator[ResultFolder]:
    with contextlib.closing(ResultFolder(path)) as folder:
        folder.require_no_foreign_files()
        earlier = folder.earlier
        holds_work = isinstance(earlier, Reduced) or Journal(folder.private).has_progress
        if holds_work and not (settings.overwrite or settings.resume):
            go_on = "" if earlier and earlier.complete else "go on with --resume, "
            raise InputError(
                f"{path} holds an earlier result. Either {go_on}replace it with --overwrite, or "
                "choose another -o."
            )
        if not earlier and folder.archive.exists() and not settings.overwrite:
            if settings.model_name == folder.archive.name:
                raise InputError(
                    f"The result's zip would replace {folder.archive}, which is being reduced. "
                    "Allow that with --overwrite, or choose another -o."
                )
            listener(Note(f"{folder.archive}, of an earlier result, will be replaced."))
        if earlier and not settings.resume:
            listener(Note(f"The earlier result in {path} ({earlier.status}) will be replaced."))
        yield folder


def _finished_earlier(
    folder: ResultFolder, session: Session, identity: Fingerprint
) -> Result | None:
    earlier = folder.earlier
    if not (session.settings.resume and earlier) or Journal(folder.private).exists:
        return None
    if session.settings.overwrite and earlier.fingerprint != identity:
        return None  # the run was stopped before it had replaced this result
    require_same(earlier.fingerprint, identity, folder.path)
    same_names = earlier.options.get("anonymize") == session.settings.anonymize
    if not (earlier.complete and same_names):
        return None
    session.listener(Note(f"The run in {folder.path} had already finished."))
    return Result(folder.path, earlier)


def _reduction(
    session: Session, folder: ResultFolder, finding: Finding, identity: Fingerprint
) -> Reduction:
    expectation = hold_to_expected(session, finding)
    notes = [*expectation.notes, *(() if expectation.unexpected else remarks_on(session, finding))]
    return Reduction(session, folder, finding, identity, notes, expectation.unexpected)


def _without_search(reduction: Reduction) -> Result:
    """For a model that agrees, differs by rounding, overflows or is not what the user expects."""
    finding = reduction.finding
    if finding.status == "fails" and finding.overflow:
        return write_overflow(reduction, finding.overflow)
    if reduction.unexpected:
        return write_unexpected(reduction, reduction.unexpected)
    return write_verdict(reduction, finding.status)
