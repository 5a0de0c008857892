"""Turns a state of the search into a result folder: a quick checkpoint, or the final one."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from reducer.backends.backend import label
from reducer.graph.case import Case
from reducer.oracle.diagnosis import Diagnosis
from reducer.oracle.failure import Failure, Tally
from reducer.oracle.flakiness import measure
from reducer.oracle.hazards import undefined_behaviour
from reducer.oracle.repeats import CONFIDENCE, RUNS_PER_TRIAL, Plan, cautious_rate, trials_needed
from reducer.report.folder import ResultFolder
from reducer.report.record import (
    Record,
    describe_failure,
    describe_nodes,
    environment,
    write_record,
)
from reducer.report.reproducer import Reproducer, reader_must_supply, write_reproducer
from reducer.run.result import Result
from reducer.run.resume import Fingerprint
from reducer.run.session import Session
from reducer.run.verification import Verification
from reducer.search.events import Phase
from reducer.search.state import State


@dataclass(frozen=True)
class Ending:
    """How the search stood when it stopped."""

    stopped: str | None = None
    """Why it stopped early; None at the fixed point."""
    other_failures: tuple[Failure, ...] = ()
    original_kind: str | None = None


@dataclass
class Publisher:
    session: Session
    folder: ResultFolder
    diagnosis: Diagnosis
    fingerprint: Fingerprint
    notes: list[str] = field(default_factory=list)

    def nothing_to_reduce(self, status: str, **details: Any) -> Result:
        original = self.diagnosis.trial.case
        record = {**self._about(status, original, Ending()), "kind": None, "original_kind": None}
        with self.folder.staging() as stage:
            written = write_record(stage, {**record, "complete": True, **details})
            self.folder.commit(stage)
        return Result(self.folder.path, written)

    def checkpoint(self, state: State, ending: Ending) -> Result:
        """The best case so far, as the search confirmed it. It asks nothing of the backend."""
        plan = replace(state.target.plan, processes="fresh")
        reproducer = self._reproducer(state.case, state.target.failure, plan)
        with self.folder.staging() as stage:
            write_reproducer(
                stage, reproducer, self.session.setup, self.session.observer.rig.traits
            )
            written = write_record(stage, self._record(state, reproducer, ending, {}))
            self.folder.commit(stage)
        return Result(self.folder.path, written)

    def final(self, state: State, ending: Ending) -> Result | str:
        """The verified result; or why the files did not show the failure, with nothing changed."""
        session, observer = self.session, self.session.observer
        session.listener(Phase("verify"))
        case, failure = state.case, state.target.failure
        plan, tally = self._fresh_plan(state)
        reproducer = self._reproducer(case, failure, plan)
        counted = self._about("reduced", case, ending)  # what follows is no part of the search
        with self.folder.staging() as stage:
            write_reproducer(stage, reproducer, session.setup, observer.rig.traits)
            verification = Verification(observer, stage, reproducer)
            try:
                runs = observer.runs(case, state.target.plan) if failure.wrong else ()
                got = next((run.values for run in runs if run.wrong), {})
                if objection := verification.objection():
                    return objection
            finally:
                verification.cancel()
            for node, hazard in undefined_behaviour(observer.recorder.record(case)).items():
                session.warn(
                    f"{node} makes {hazard}, which ONNX leaves undefined: backends may differ."
                )
            record = self._record(state, reproducer, ending, got)
            record |= {key: counted[key] for key in ("checks", "nodes_checked")}
            record |= {"verified": True, "complete": ending.stopped is None}
            if tally:
                record["flaky"] = {
                    **asdict(tally),
                    "repeats": plan.trials,
                    "confidence": CONFIDENCE,
                }
            written = write_record(stage, record)
            self.folder.commit(stage)
        return Result(self.folder.path, written)

    def _fresh_plan(self, state: State) -> tuple[Plan, Tally | None]:
        """A reader has no warm workers, so a flaky case's rate is measured again without them."""
        if not state.target.failure.flaky:
            return Plan(processes="fresh"), None
        tally = measure(self.session.observer, state.case, fresh=True).tally
        trials = trials_needed(cautious_rate(tally.failing_trials, tally.trials))
        return Plan(self.session.setup.repeat or trials, RUNS_PER_TRIAL, "fresh"), tally

    def _reproducer(self, case: Case, failure: Failure, plan: Plan) -> Reproducer:
        return Reproducer(case, failure, plan, self.session.observer.expected(case))

    def _record(self, state: State, reproducer: Reproducer, ending: Ending, got: Any) -> Record:
        session, case = self.session, reproducer.case
        assert self.diagnosis.target is not None
        tolerances = session.setup.tolerances.for_outputs(case)
        return {
            **self._about("reduced", case, ending),
            **describe_failure(reproducer.failure, reproducer.expected, got, tolerances),
            "original_kind": ending.original_kind or self.diagnosis.target.failure.kind,
            "minimal": ending.stopped is None,
            "verified": False,
            "complete": False,
            "flaky": None,
            "has_expected_outputs": bool(reproducer.expected),
            "reader_must_supply": reader_must_supply(session.setup, session.observer.rig.traits)
            or None,
            "nodes": describe_nodes(case, session.source.original_nodes),
            "other_failures": [
                {"kind": each.kind, "summary": str(each)} for each in ending.other_failures
            ],
            "steps": [asdict(step) for step in state.steps],
        }

    def _about(self, status: str, case: Case, ending: Ending) -> Record:
        session, settings, setup = self.session, self.session.settings, self.session.setup
        rig, original, reference = session.observer.rig, self.diagnosis.trial.case, setup.reference
        options = (
            *("seed", "rtol", "atol", "only_outputs", "reduce_rounding", "timeout", "repeat"),
            *("passes", "skip", "keep", "max_checks", "time_limit", "anonymize"),
        )
        return {
            "status": status,
            "stopped": ending.stopped,
            "model": settings.model_name,
            "inputs": self.diagnosis.trial.origin,
            "backend": label(setup.backend),
            "reference": reference and label(reference),
            "nodes_before": original.nodes,
            "nodes_after": case.nodes,
            "bytes_before": original.bytes,
            "bytes_after": case.bytes,
            "checks": setup.ledger.checks,
            "nodes_checked": setup.ledger.nodes_checked,
            "notes": [*self.diagnosis.notes, *self.notes],
            "warnings": list(session.warnings),
            "options": {name: getattr(settings, name) for name in options},
            **environment(
                rig.traits.version, rig.helper(reference).traits.version if reference else None
            ),
            "fingerprint": self.fingerprint,
        }
