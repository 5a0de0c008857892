"""What a final result has beyond a checkpoint: its cause, its reports and its zip."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

import msgspec

from reducer.commands.anonymous import Anonymized, not_anonymized
from reducer.commands.records import Ending, Registrar
from reducer.explain.backend_view import backend_view
from reducer.explain.cause import explain
from reducer.explain.opinion import third_opinion
from reducer.explain.switches import Original
from reducer.oracle.checker import Values
from reducer.oracle.hazards import undefined_behaviour
from reducer.report.bundle import write_bundle
from reducer.report.contents import Contents
from reducer.report.findings import describe_cause, write_backend_view, write_neighbour
from reducer.report.folder import files_in
from reducer.report.privacy import Privacy
from reducer.report.record import Record, shareable, write_record
from reducer.report.reproducer import Reproducer
from reducer.report.result import Explained
from reducer.search.events import Phase
from reducer.search.state import State

NAMES_MATTER = "under new names the case no longer fails in the same way, so no zip is written"


@dataclass
class Finisher:
    """Completes a stage that already holds the reproducer."""

    registrar: Registrar
    stage: Path
    state: State
    reproducer: Reproducer
    ending: Ending
    privacy: Privacy
    disguise: Anonymized | None
    warnings: list[str] = field(default_factory=list)
    """Of this case alone. They are for the user once the case has held up."""

    def finish(self, known: Record, archive: Path) -> Record:
        """`known` has the keys that only the caller knows. Returns the record as written."""
        session, case, disguise = self.registrar.session, self.state.case, self.disguise
        checker, signature = session.checker, self.state.signature
        session.listener(Phase("explain"))
        runs = checker.runs(case, signature.plan) if signature.failure.wrong else ()
        got = next((run.values for run in runs if run.wrong), {})
        renamed = disguise.nodes if disguise else None
        record = self.registrar.reduced(self.state, self.reproducer, self.ending, got, renamed)
        findings, dumps = self._investigate(got)
        record |= known | findings
        session.listener(Phase("report"))
        recording = checker.recorder.record(case)
        self.warnings += [
            f"{node} makes {hazard}, which ONNX leaves undefined: backends may differ."
            for node, hazard in undefined_behaviour(recording, checker.recorder.evaluate).items()
        ]
        exposed = session.settings.anonymize and not disguise
        if disguise:
            record = disguise.conceal(record, self.registrar.finding.case, not record["complete"])
        elif exposed:
            record["anonymized"] = not_anonymized(NAMES_MATTER)
            self.warnings.append(record["anonymized"]["summary"])
        record = shareable(record | {"warnings": record["warnings"] + self.warnings}, self.privacy)
        if exposed:
            return write_record(self.stage, record)
        tolerances = signature.failure.tolerances(session.sides.tolerances.for_outputs(case))
        expected, length = self.reproducer.expected, len(session.source.original_nodes)
        typed = msgspec.convert(record | {"files": files_in(self.stage)}, Explained)
        contents = Contents(typed, recording, expected, got, tolerances, length, dumps)
        return write_bundle(
            self.stage, record, contents, archive, self.privacy, self.warnings.append
        )

    def _investigate(self, got: Values) -> tuple[Record, dict[str, str]]:
        """Makes the experiments and writes their files. Returns their keys, and the dumps."""
        checker, finding = self.registrar.session.checker, self.registrar.finding
        case, signature, brief = (
            self.state.case,
            self.state.signature,
            self.ending.stopped is not None,
        )
        assert finding.signature is not None
        remaining = frozenset(self.disguise.nodes if self.disguise else case.node_names)
        original = Original(finding.case, finding.signature, remaining, finding.expected)
        cause = explain(checker, checker.recorder.record(case), signature, original, brief=brief)
        if cause.good:
            write_neighbour(self.stage, cause.good)
        view = backend_view(checker, case, signature.failure, brief=brief)
        view = write_backend_view(self.stage, view, self.privacy)
        opinion = third_opinion(checker, case, signature.failure, got)
        files = {"dumps": list(view.dumps), "commands": view.commands, "inputs": list(view.files)}
        keys = {"cause": describe_cause(cause, opinion), "third_opinion": asdict(opinion)}
        return {**keys, "backend_files": files}, view.dumps
