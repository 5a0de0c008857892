"""Writes a result folder: a quick checkpoint, the verified result, or one without a search."""

import contextlib
from dataclasses import asdict, replace
from pathlib import Path

from msgspec import structs

from reducer.commands import records
from reducer.commands.anonymous import disguise
from reducer.commands.records import Ending, Reduction
from reducer.commands.result import Result
from reducer.commands.snippet_trial import SnippetTrial
from reducer.commands.verification import Verification, why_script_cannot_start
from reducer.explain.backend_view import BackendView, backend_view
from reducer.explain.cause import explain
from reducer.explain.experiments import Experiments
from reducer.explain.opinion import third_opinion
from reducer.explain.switches import Original
from reducer.oracle.checker import Checker
from reducer.oracle.flakiness import measure
from reducer.oracle.hazards import undefined_behaviour
from reducer.oracle.repeats import (
    CONFIDENCE,
    ONCE,
    RUNS_PER_TRIAL,
    Plan,
    cautious_rate,
    trials_needed,
)
from reducer.oracle.runs import Values
from reducer.repairs.workarounds.hint import curing_change
from reducer.report import describe, result
from reducer.report.bundle import (
    write_backend_view,
    write_bundle,
    write_neighbour,
    write_transformed,
)
from reducer.report.contents import Contents
from reducer.report.folder import write_record
from reducer.report.reproducer import (
    Reproducer,
    without_private_notes,
    write_reproducer,
    write_script,
)
from reducer.search.events import Note, Phase
from reducer.search.state import State

NAMES_MATTER = "under new names the case no longer fails in the same way, so no zip is written"


def write_checkpoint(reduction: Reduction, state: State, ending: Ending, expected: Values) -> None:
    """The best case so far, as the search confirmed it. It asks nothing of the backend."""
    checker, privacy = reduction.session.checker, reduction.privacy
    case = without_private_notes(state.case, privacy)
    plan = replace(state.signature.plan, processes="fresh")
    reproducer = Reproducer(case, state.signature.failure, plan, expected)
    with reduction.folder.staging() as stage:
        write_reproducer(stage, reproducer, checker.sides, checker.traits, privacy)
        write_record(stage, records.reduced_record(reduction, state, reproducer, ending, {}))
        reduction.folder.commit(stage)


def write_result(reduction: Reduction, state: State, ending: Ending) -> Result | str:
    """The verified result; or why the files did not show the failure, with nothing changed."""
    session = reduction.session
    session.listener(Phase("verify"))
    if session.settings.anonymize and (anonymized := disguise(session.checker, state)):
        renamed = replace(session, checker=anonymized.checker)
        copy = replace(reduction, session=renamed, anonymized=anonymized)
        if isinstance(outcome := _write_verified(copy, anonymized.state, ending), Result):
            return outcome
    state = replace(state, case=without_private_notes(state.case, reduction.privacy))
    return _write_verified(reduction, state, ending)


def _write_verified(reduction: Reduction, state: State, ending: Ending) -> Result | str:
    session, privacy, case = reduction.session, reduction.privacy, state.case
    checker, anonymized = session.checker, reduction.anonymized
    plan, flaky = _fresh_plan(checker, state)
    reproducer = Reproducer(case, state.signature.failure, plan, checker.expected(case))
    with reduction.folder.staging() as stage:
        write_reproducer(stage, reproducer, checker.sides, checker.traits, privacy)
        verification = Verification(checker, stage, reproducer)
        with contextlib.ExitStack() as scripts:  # the experiments are made while they run
            scripts.callback(verification.cancel)
            session.listener(Phase("explain"))
            got = _wrong_values(checker, state)
            snippet = SnippetTrial(checker, reproducer, got, privacy)
            scripts.callback(snippet.cancel)
            contents = _explain(reduction, stage, state, reproducer, ending, got)
            if objection := verification.objection():
                return objection
            snippet.finish(stage)
        contents = replace(contents, snippet=snippet.text)
        session.listener(Phase("report"))
        record = contents.record
        record.verified, record.complete, record.flaky = True, ending.stopped is None, flaky
        if verification.script_trouble:
            record.reader_must_supply = privacy.scrub(
                "The model and its inputs showed the failure again in a fresh process, but "
                f"repro.py could not: {verification.script_trouble}"
            )
        hazards = undefined_behaviour(contents.recording, checker.recorder.evaluate)
        warnings = [
            f"{node} makes {hazard}, which ONNX leaves undefined: backends may differ."
            for node, hazard in hazards.items()
        ]
        if (fallback := state.signature.failure.fallback) and fallback.device_unused:
            warnings.append("The device is not at fault: no node of this case runs on it.")
        if anonymized:
            records.conceal(record, anonymized, reduction)
        record.warnings += map(privacy.scrub, warnings)
        if snippet.why_not:
            record.notes.append(privacy.scrub(f"There is no snippet.py, as {snippet.why_not}."))
        if session.settings.anonymize and not anonymized:
            record.anonymized = records.not_anonymized(NAMES_MATTER)
            about_zip = [record.anonymized.summary]
        else:
            about_zip = write_bundle(stage, contents, reduction.folder.archive, privacy)
        record.warnings += about_zip
        written = commit(reduction, stage, record)
    for text in (*warnings, *about_zip):
        session.listener(Note(text, warning=True))
    return written


def _fresh_plan(checker: Checker, state: State) -> tuple[Plan, result.Flaky | None]:
    """A reader has no warm workers, so a flaky case's rate is measured again without them."""
    if not state.signature.failure.flaky:
        return Plan(processes="fresh"), None
    tally = measure(checker, state.case, fresh=True).tally
    rate = cautious_rate(tally.failing_trials, tally.trials)
    trials = checker.sides.repeat or trials_needed(rate)
    flaky = result.Flaky(**asdict(tally), repeats=trials, confidence=CONFIDENCE)
    return Plan(trials, RUNS_PER_TRIAL, "fresh"), flaky


def _wrong_values(checker: Checker, state: State) -> Values:
    """The outputs of a run that is wrong; empty for a fault."""
    signature = state.signature
    runs = checker.runs(state.case, signature.plan) if signature.failure.wrong else ()
    return next((run.values for run in runs if run.wrong), {})


def _explain(
    reduction: Reduction,
    stage: Path,
    state: State,
    reproducer: Reproducer,
    ending: Ending,
    got: Values,
) -> Contents:
    """Makes the experiments, and writes their files."""
    checker, privacy = reduction.session.checker, reduction.privacy
    finding, case, signature = reduction.finding, state.case, state.signature
    failure, brief = signature.failure, ending.stopped is not None
    assert finding.signature is not None
    remaining = frozenset(reduction.anonymized.nodes if reduction.anonymized else case.node_names)
    original = Original(finding.case, finding.signature, remaining, finding.expected)
    recording = checker.recorder.record(case)
    cause = explain(checker, recording, signature, original, brief=brief)
    trying = Experiments(checker, recording, signature, brief, list(cause.experiments))
    change = None if checker.sides.backend.named_transforms else curing_change(trying)
    cause = replace(cause, experiments=tuple(trying.log))
    if cause.good:
        write_neighbour(stage, cause.good)
    pair = write_transformed(stage, checker, case, cause.blame, privacy)
    view = BackendView()
    if not (cause.blame and cause.blame.who):
        view = write_backend_view(stage, backend_view(checker, case, failure, brief=brief), privacy)
    opinion = third_opinion(checker, case, failure, got)
    record = records.reduced_record(reduction, state, reproducer, ending, got)
    for tool, entry in zip(checker.sides.backend.transforms, record.transforms, strict=True):
        code = checker.workers.call(tool, "workaround", tool.options, [])  # with nothing off
        entry.code = code and privacy.scrub(str(code))
    record.cause = describe.cause(cause, privacy, opinion)
    record.cause.repair = change and privacy.scrub(change)
    record.third_opinion = result.Opinion(
        opinion.supports, opinion.precision, privacy.scrub(opinion.summary)
    )
    record.backend_files = result.BackendFiles(list(view.dumps), view.commands, list(view.files))
    return Contents(
        result.Explained(**structs.asdict(record)),
        recording,
        reproducer.expected,
        got,
        failure.tolerances(checker.sides.tolerances.for_outputs(case)),
        len(reduction.session.source.original_nodes),
        view.dumps,
        pair=pair,
    )


def write_verdict(reduction: Reduction, status: str) -> Result:
    """A result with no reproducer."""
    finding = reduction.finding
    record = records.basic_record(reduction, status, finding.example.case)
    if finding.signature is None:
        found = finding.amplifier
        record.rounding = result.Rounding(found.node, found.operator, str(found)) if found else None
    with reduction.folder.staging() as stage:
        return commit(reduction, stage, record)


def try_the_script(reduction: Reduction) -> None:
    """A user's adapter may not work as a copy. They should hear of that before the search."""
    checker, finding = reduction.session.checker, reduction.finding
    backend = checker.sides.backend
    files = [spec.name for spec in backend.specs if not spec.built_in]
    if not (finding.signature and files and backend.is_scriptable) or checker.sides.in_bulk:
        return
    (folder := checker.workers.host.scratch.new_path("script")).mkdir()
    reproducer = Reproducer(finding.case, finding.signature.failure, ONCE, {})
    write_script(folder, reproducer, checker.sides, checker.traits, reduction.privacy)
    if reason := why_script_cannot_start(checker, folder):
        reduction.session.warn(
            f"The result's repro.py will not run, since a copy of {' or '.join(files)} does not "
            f"load in another folder. The model is reduced and verified all the same. {reason}"
        )


def commit(reduction: Reduction, stage: Path, record: result.Record) -> Result:
    written = write_record(stage, record)
    reduction.folder.commit(stage)
    return Result(reduction.folder.path, written)
