"""Turns a state of the search into a result folder: a quick checkpoint, or the final one."""

import shlex
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from reducer.commands.anonymous import Anonymized, disguise
from reducer.commands.debounce import Debounce
from reducer.commands.inherited import left_out
from reducer.commands.records import Ending, Registrar
from reducer.commands.result import Result
from reducer.commands.resume import Fingerprint
from reducer.commands.session import Session
from reducer.commands.verification import Verification, why_script_cannot_start
from reducer.oracle.checker import Values
from reducer.oracle.failure import Tally
from reducer.oracle.finding import Finding
from reducer.oracle.flakiness import measure
from reducer.oracle.repeats import (
    CONFIDENCE,
    ONCE,
    RUNS_PER_TRIAL,
    Plan,
    cautious_rate,
    trials_needed,
)
from reducer.report.folder import ResultFolder, files_in
from reducer.report.privacy import Privacy
from reducer.report.record import Record, shareable, write_record
from reducer.report.reproducer import (
    Reproducer,
    without_private_notes,
    write_reproducer,
    write_script,
)
from reducer.search.events import Note, Phase
from reducer.search.state import State
from reducer.workers.backend import Backend

CHECKPOINT_SECONDS = 2.0  # writing one takes longer than a quick backend takes for its next gain


@dataclass
class Publisher:
    session: Session
    folder: ResultFolder
    finding: Finding
    fingerprint: Fingerprint
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.debounce = Debounce(CHECKPOINT_SECONDS)
        """For checkpoints. One that is still waiting never replaces a final result."""
        self._registrar = Registrar(self.session, self.finding, self.fingerprint, self.notes)
        self._without_secrets(self._registrar.privacy)
        self._try_the_script()

    def nothing_to_reduce(self, status: str, **details: Any) -> Result:
        record = self._registrar.about(status, self.finding.example.case, Ending())
        record |= {"kind": None, "original_kind": None, "complete": True, **details}
        self.debounce.cancel()
        with self.folder.staging() as stage:
            return self._commit(stage, shareable(record, self._registrar.privacy))

    def checkpoint(self, state: State, ending: Ending, expected: Values) -> Result:
        """The best case so far, as the search confirmed it. It asks nothing of the backend."""
        plan, privacy = replace(state.signature.plan, processes="fresh"), self._registrar.privacy
        state = replace(state, case=without_private_notes(state.case, privacy))
        reproducer = Reproducer(state.case, state.signature.failure, plan, expected)
        with self.folder.staging() as stage:
            self._write_reproducer(stage, reproducer, privacy)
            record = self._registrar.reduced(state, reproducer, ending, {})
            return self._commit(stage, shareable(record, privacy))

    def final(self, state: State, ending: Ending) -> Result | str:
        """The verified result; or why the files did not show the failure, with nothing changed."""
        session, ledger = self.session, self.session.checker.budget
        session.listener(Phase("verify"))
        # What follows is no part of the search.
        counts = {"checks": ledger.checks, "nodes_checked": ledger.nodes_checked}
        checker = session.checker
        if session.settings.anonymize and (disguised := disguise(checker, state)):
            session.checker = disguised.checker
            outcome = self._verified(disguised.state, ending, counts, disguised)
            session.checker = checker
            if isinstance(outcome, Result):
                return outcome
        case = without_private_notes(state.case, self._registrar.privacy)
        return self._verified(replace(state, case=case), ending, counts, None)

    def _verified(
        self, state: State, ending: Ending, counts: Record, disguised: Anonymized | None
    ) -> Result | str:
        session, checker, registrar = self.session, self.session.checker, self._registrar
        case, failure = state.case, state.signature.failure
        privacy = registrar.privacy
        if disguised:
            privacy = self._without_secrets(registrar.privacy_for(case))
        plan, tally = self._fresh_plan(state)
        reproducer = Reproducer(case, failure, plan, checker.expected(case))
        known = counts | self._setup_keys() | {"verified": True, "complete": ending.stopped is None}
        if tally:
            known["flaky"] = asdict(tally) | {"repeats": plan.trials, "confidence": CONFIDENCE}
        with self.folder.staging() as stage:
            self._write_reproducer(stage, reproducer, privacy)
            essential = set(files_in(stage))
            verification = Verification(checker, stage, reproducer)
            try:
                # All this, its imports included, is done while the verification works.
                from reducer.commands.finishing import Finisher

                finisher = Finisher(registrar, stage, state, reproducer, ending, privacy, disguised)
                written = finisher.finish(known, self.folder.archive)
                if objection := verification.objection():
                    return objection
                if trouble := verification.script_trouble:  # the reports must say so
                    known["reader_must_supply"] = (
                        "The model and its inputs showed the failure again in a fresh process, but "
                        f"repro.py could not: {trouble}"
                    )
                    finisher = replace(finisher, warnings=[])
                    for name in set(files_in(stage)) - essential:
                        (stage / name).unlink()
                    written = finisher.finish(known, self.folder.archive)
            finally:
                verification.cancel()
            self.debounce.cancel()
            self.folder.commit(stage)
        for text in finisher.warnings:
            session.listener(Note(text, warning=True))
        return Result(self.folder.path, written)

    def _try_the_script(self) -> None:
        """A user's adapter may not work as a copy. They should hear of that before the search."""
        session, signature = self.session, self.finding.signature
        setup, spec = session.sides, session.sides.backend.spec
        if not (signature and spec) or spec.built_in or setup.in_bulk:
            return
        (folder := session.checker.workers.host.scratch.new_path("script")).mkdir()
        reproducer = Reproducer(self.finding.case, signature.failure, ONCE, {})
        traits = session.checker.traits
        write_script(folder, reproducer, setup, traits, self._registrar.privacy)
        if reason := why_script_cannot_start(session.checker, folder):
            session.warn(
                f"The result's repro.py will not run, since a copy of {spec.name} does not load "
                f"in another folder. The model is reduced and verified all the same. {reason}"
            )

    def _without_secrets(self, privacy: Privacy) -> Privacy:
        for side in self._sides:
            if side and side.spec:
                privacy.hide(side.spec.secrets)
        return privacy

    @property
    def _sides(self) -> tuple[Backend, Backend | None]:
        return self.session.sides.backend, self.session.sides.reference

    def _setup_keys(self) -> Record:
        """What a reader needs in order to set the backend up as it was here."""
        keys: Record = {"left_out": left_out(*self._sides, self.session.settings)}
        if (spec := self.session.sides.backend.spec) and spec.release and spec.version:
            keys["install"] = shlex.join(["pip", "install", *spec.release.requirements])
        return keys

    def _fresh_plan(self, state: State) -> tuple[Plan, Tally | None]:
        """A reader has no warm workers, so a flaky case's rate is measured again without them."""
        if not state.signature.failure.flaky:
            return Plan(processes="fresh"), None
        tally = measure(self.session.checker, state.case, fresh=True).tally
        trials = trials_needed(cautious_rate(tally.failing_trials, tally.trials))
        return Plan(self.session.sides.repeat or trials, RUNS_PER_TRIAL, "fresh"), tally

    def _write_reproducer(self, stage: Path, reproducer: Reproducer, privacy: Privacy) -> None:
        traits = self.session.checker.traits
        write_reproducer(stage, reproducer, self.session.sides, traits, privacy)

    def _commit(self, stage: Path, record: Record) -> Result:
        written = write_record(stage, record | self._setup_keys())
        self.folder.commit(stage)
        return Result(self.folder.path, written)
