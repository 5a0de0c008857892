"""Turns a state of the search into a result folder: a quick checkpoint, or the final one."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from reducer.explain.backend_view import BackendView, backend_view
from reducer.explain.cause import explain
from reducer.explain.opinion import start_evaluator, third_opinion
from reducer.explain.switches import Original
from reducer.graph.case import Case
from reducer.oracle.diagnosis import Diagnosis
from reducer.oracle.failure import Failure, Tally
from reducer.oracle.flakiness import measure
from reducer.oracle.hazards import undefined_behaviour
from reducer.oracle.observer import Values
from reducer.oracle.repeats import CONFIDENCE, RUNS_PER_TRIAL, Plan, cautious_rate, trials_needed
from reducer.report.bundle import write_bundle
from reducer.report.dossier import Dossier
from reducer.report.findings import describe_cause, write_backend_view, write_neighbour
from reducer.report.folder import ResultFolder
from reducer.report.privacy import Privacy
from reducer.report.record import Record, shareable, write_record
from reducer.report.reproducer import Reproducer, with_private_notes_scrubbed, write_reproducer
from reducer.run.anonymous import Disguise, disguise, not_anonymized
from reducer.run.records import Ending, Registrar
from reducer.run.result import Result
from reducer.run.resume import Fingerprint
from reducer.run.session import Session
from reducer.run.verification import Verification
from reducer.search.events import Note, Phase
from reducer.search.state import State

__all__ = ["Ending", "Publisher"]

NAMES_MATTER = "under new names the case no longer fails in the same way, so no zip is written"


@dataclass
class Publisher:
    session: Session
    folder: ResultFolder
    diagnosis: Diagnosis
    fingerprint: Fingerprint
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._registrar = Registrar(self.session, self.diagnosis, self.fingerprint, self.notes)
        if self.diagnosis.target:
            start_evaluator(self.session.observer)

    def nothing_to_reduce(self, status: str, **details: Any) -> Result:
        record = self._registrar.about(status, self.diagnosis.trial.case, Ending())
        record |= {"kind": None, "original_kind": None, "complete": True, **details}
        with self.folder.staging() as stage:
            return self._commit(stage, shareable(record, self._registrar.privacy))

    def checkpoint(self, state: State, ending: Ending) -> Result:
        """The best case so far, as the search confirmed it. It asks nothing of the backend."""
        plan, privacy = replace(state.target.plan, processes="fresh"), self._registrar.privacy
        reproducer = self._reproducer(state.case, state.target.failure, plan)
        with self.folder.staging() as stage:
            self._write_reproducer(stage, reproducer, privacy)
            record = self._registrar.reduced(state, reproducer, ending, {})
            return self._commit(stage, shareable(record, privacy))

    def final(self, state: State, ending: Ending) -> Result | str:
        """The verified result; or why the files did not show the failure, with nothing changed."""
        session, ledger = self.session, self.session.setup.ledger
        session.listener(Phase("verify"))
        # What follows is no part of the search.
        counts = {"checks": ledger.checks, "nodes_checked": ledger.nodes_checked}
        if session.settings.anonymize and (disguised := disguise(session.observer, state)):
            outcome = self._verified(disguised.state, ending, counts, disguised)
            if isinstance(outcome, Result):
                return outcome
        case = with_private_notes_scrubbed(state.case, self._registrar.privacy)
        return self._verified(replace(state, case=case), ending, counts, None)

    def _verified(
        self, state: State, ending: Ending, counts: Record, disguised: Disguise | None
    ) -> Result | str:
        session, observer, registrar = self.session, self.session.observer, self._registrar
        case, failure = state.case, state.target.failure
        privacy = registrar.privacy_for(case) if disguised else registrar.privacy
        plan, tally = self._fresh_plan(state)
        reproducer = self._reproducer(case, failure, plan)
        with self.folder.staging() as stage:
            self._write_reproducer(stage, reproducer, privacy)
            verification = Verification(observer, stage, reproducer)
            try:
                runs = observer.runs(case, state.target.plan) if failure.wrong else ()
                got = next((run.values for run in runs if run.wrong), {})
                remaining = frozenset(disguised.nodes if disguised else case.node_names)
                findings, view = self._investigate(stage, state, ending, got, remaining, privacy)
                if objection := verification.objection():
                    return objection
            finally:
                verification.cancel()
            session.listener(Phase("report"))
            renamed = disguised.nodes if disguised else None
            record = registrar.reduced(state, reproducer, ending, got, renamed)
            record |= {**counts, **findings, "verified": True, "complete": ending.stopped is None}
            if tally:
                record["flaky"] = asdict(tally) | {"repeats": plan.trials, "confidence": CONFIDENCE}
            if disguised:
                record = disguised.conceal(record, self.diagnosis.case, ending.stopped is not None)
            elif session.settings.anonymize:
                record["anonymized"] = not_anonymized(NAMES_MATTER)
                self._warn(record, record["anonymized"]["summary"])
                return self._commit(stage, shareable(record, privacy))
            recording = observer.recorder.record(case)
            for node, hazard in undefined_behaviour(recording).items():
                text = f"{node} makes {hazard}, which ONNX leaves undefined: backends may differ."
                self._warn(record, text)
            dossier = Dossier(
                shareable(record, privacy),
                recording,
                reproducer.expected,
                got,
                session.setup.tolerances.for_outputs(case),
                len(session.source.original_nodes),
                view.dumps,
            )
            written = write_bundle(stage, dossier, self.folder, privacy, session.warn)
            self.folder.commit(stage)
        return Result(self.folder.path, written)

    def _investigate(
        self,
        stage: Path,
        state: State,
        ending: Ending,
        got: Values,
        remaining: frozenset[str],
        privacy: Privacy,
    ) -> tuple[Record, BackendView]:
        """Makes the experiments and writes their files. Returns their keys of the record."""
        observer, case, failure = self.session.observer, state.case, state.target.failure
        assert self.diagnosis.target is not None
        self.session.listener(Phase("explain"))
        original = Original(self.diagnosis.case, self.diagnosis.target, remaining)
        brief = ending.stopped is not None
        cause = explain(
            observer, observer.recorder.record(case), state.target, original, brief=brief
        )
        if cause.good:
            write_neighbour(stage, cause.good)
        view = write_backend_view(
            stage, backend_view(observer, case, failure, brief=brief), privacy
        )
        opinion = third_opinion(observer, case, failure, got)
        files = {"dumps": list(view.dumps), "commands": view.commands, "inputs": list(view.files)}
        return {
            "cause": describe_cause(cause, opinion),
            "third_opinion": asdict(opinion),
            "backend_files": files,
        }, view

    def _fresh_plan(self, state: State) -> tuple[Plan, Tally | None]:
        """A reader has no warm workers, so a flaky case's rate is measured again without them."""
        if not state.target.failure.flaky:
            return Plan(processes="fresh"), None
        tally = measure(self.session.observer, state.case, fresh=True).tally
        trials = trials_needed(cautious_rate(tally.failing_trials, tally.trials))
        return Plan(self.session.setup.repeat or trials, RUNS_PER_TRIAL, "fresh"), tally

    def _reproducer(self, case: Case, failure: Failure, plan: Plan) -> Reproducer:
        return Reproducer(case, failure, plan, self.session.observer.expected(case))

    def _write_reproducer(self, stage: Path, reproducer: Reproducer, privacy: Privacy) -> None:
        traits = self.session.observer.rig.traits
        write_reproducer(stage, reproducer, self.session.setup, traits, privacy)

    def _warn(self, record: Record, text: str) -> None:
        """Of this case alone, so it is not kept for the session's later results."""
        record["warnings"] = [*record["warnings"], text]
        self.session.listener(Note(text, warning=True))

    def _commit(self, stage: Path, record: Record) -> Result:
        written = write_record(stage, record)
        self.folder.commit(stage)
        return Result(self.folder.path, written)
