"""Gathers the record of a run from its session and its search."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from reducer.commands.anonymous import not_anonymized
from reducer.commands.resume import Fingerprint
from reducer.commands.session import Session
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.store import Value
from reducer.oracle.failure import Failure
from reducer.oracle.finding import Finding
from reducer.report.privacy import Privacy
from reducer.report.record import Record, describe_failure, describe_nodes, environment
from reducer.report.reproducer import Reproducer, reader_must_supply, shareable_pattern
from reducer.search.state import State

_OPTIONS = (
    *("seed", "rtol", "atol", "only_outputs", "reduce_rounding", "timeout", "repeat"),
    *("passes", "skip", "keep", "max_checks", "time_limit", "anonymize"),
)


@dataclass(frozen=True)
class Ending:
    """How the search stood when it stopped."""

    stopped: str | None = None
    """Why it stopped early; None at the fixed point."""
    other_failures: tuple[Failure, ...] = ()
    original_kind: str | None = None


@dataclass
class Registrar:
    session: Session
    finding: Finding
    fingerprint: Fingerprint
    notes: list[str]

    @cached_property
    def privacy(self) -> Privacy:
        """For results under the model's own names."""
        return self.privacy_for(self.finding.case)

    def privacy_for(self, case: Case) -> Privacy:
        setup = self.session.sides
        files = [*self._given_paths(), self.session.settings.folder / "model.onnx"]
        for side in (setup.backend.spec, setup.reference and setup.reference.spec):
            if side:
                named = (*side.options.values(), *side.env.values(), side.python or "")
                files += [side.adapter, *(Path(each) for each in named if os.path.isabs(each))]
        names = case.node_names | walk.tensor_names(case.model)
        operators = {node.op_type for node in walk.all_nodes(case.model)}
        return Privacy(names | operators, (file.absolute().parent for file in files))

    def about(self, status: str, case: Case, ending: Ending) -> Record:
        """The keys that every record has."""
        session, settings, setup = self.session, self.session.settings, self.session.sides
        checker, original, reference = session.checker, self.finding.example.case, setup.reference
        reason = "only a final, verified reproducer is"
        return {
            "status": status,
            "stopped": ending.stopped,
            "model": settings.model_name,
            "inputs": self._without_folders(self.finding.example.origin),
            "backend": setup.backend.label,
            "reference": reference and reference.label,
            "nodes_before": original.nodes,
            "nodes_after": case.nodes,
            "bytes_before": original.bytes,
            "bytes_after": case.bytes,
            "checks": checker.budget.checks,
            "nodes_checked": checker.budget.nodes_checked,
            "notes": list(map(self._without_folders, (*self.finding.notes, *self.notes))),
            "warnings": list(map(self._without_folders, session.warnings)),
            "options": {name: getattr(settings, name) for name in _OPTIONS},
            **environment(
                checker.traits.version,
                checker.workers.traits(reference).version if reference else None,
            ),
            "fingerprint": self.fingerprint,
            "anonymized": not_anonymized(reason) if settings.anonymize else None,
        }

    def reduced(
        self,
        state: State,
        reproducer: Reproducer,
        ending: Ending,
        got: Mapping[str, Value],
        renamed: Mapping[str, str] | None = None,
    ) -> Record:
        """As a checkpoint has it. `renamed` gives the nodes' new names, if they have any."""
        session, case, traits = self.session, reproducer.case, self.session.checker.traits
        assert self.finding.signature is not None
        tolerances, origins = (
            session.sides.tolerances.for_outputs(case),
            session.source.original_nodes,
        )
        pattern = shareable_pattern(reproducer, self.privacy)
        if renamed is not None:
            origins = {new: origins[old] for old, new in renamed.items() if old in origins}
        return {
            **self.about("reduced", case, ending),
            **describe_failure(reproducer.failure, reproducer.expected, got, tolerances, pattern),
            "original_kind": ending.original_kind or self.finding.signature.failure.kind,
            "minimal": ending.stopped is None,
            "verified": False,
            "complete": False,
            "flaky": None,
            "cause": None,
            "third_opinion": None,
            "backend_files": None,
            "has_expected_outputs": bool(reproducer.expected),
            "install": traits.install or None,
            "reader_must_supply": reader_must_supply(session.sides, traits) or None,
            "nodes": describe_nodes(case, origins),
            "other_failures": [
                {"kind": each.kind, "summary": str(each)} for each in ending.other_failures
            ],
            "steps": [asdict(step) for step in state.steps],
        }

    def _given_paths(self) -> list[Path]:
        settings = self.session.settings
        given = (settings.model, settings.expected, *settings.inputs)
        return [Path(each) for each in given if isinstance(each, str | os.PathLike)]

    def _without_folders(self, text: str) -> str:
        """The user's files by their names alone, even where they were given by relative paths."""
        for path in sorted(self._given_paths(), key=lambda path: -len(str(path))):
            if path.parent.name:
                text = text.replace(f"{path.parent}{os.sep}", "")
        return text
