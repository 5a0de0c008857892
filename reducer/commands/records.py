"""Gathers the record of a result from the session, the finding and the search."""

import os
import shlex
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from msgspec import UNSET, structs

from reducer.commands.anonymous import Anonymized
from reducer.commands.expected import Unexpected
from reducer.commands.inherited import left_out, names_left_out
from reducer.commands.resume import Fingerprint
from reducer.commands.session import Session
from reducer.graph import walk
from reducer.graph.anonymize import original_values_left
from reducer.graph.case import Case
from reducer.oracle.budget import Budget
from reducer.oracle.failure import Failure
from reducer.oracle.finding import Finding
from reducer.oracle.runs import Values
from reducer.report import describe
from reducer.report.folder import ResultFolder
from reducer.report.privacy import Privacy
from reducer.report.reproducer import Reproducer, reader_must_supply
from reducer.report.result import Anonymity, Device, OtherFailure, Record, Reduced, Step, Transform
from reducer.search.state import State
from reducer.workers.backend import Tool
from reducer.workers.machine import this_machine
from reducer.workers.runner import Traits

_OPTIONS = (
    *("seed", "rtol", "atol", "only_outputs", "reduce_rounding", "timeout", "repeat"),
    *("passes", "skip", "keep", "max_checks", "time_limit", "anonymize"),
)


@dataclass(frozen=True)
class Ending:
    """How the search stood when it stopped."""

    stopped: str | None
    """Why it stopped early; None at the fixed point."""
    other_failures: tuple[Failure, ...]
    original_kind: str | None
    spent: Budget
    """A copy, since the checks that follow are no part of the search."""


@dataclass
class Reduction:
    """What was found in a model, and the folder that its result goes to."""

    session: Session
    folder: ResultFolder
    finding: Finding
    fingerprint: Fingerprint
    notes: list[str]
    unexpected: Unexpected | None = None
    anonymized: Anonymized | None = None
    """The final case under new names, in the copy that writes it."""

    @cached_property
    def privacy(self) -> Privacy:
        session, case = (
            self.session,
            (self.anonymized.state if self.anonymized else self.finding).case,
        )
        sides = session.sides.backend, session.sides.reference
        specs = [spec for side in sides if side for spec in side.specs]
        files = [*_given_paths(session), session.settings.folder / "model.onnx"]
        for spec in specs:
            named = (*spec.options.values(), *spec.env.values(), spec.python or "")
            files += [spec.adapter, *(Path(each) for each in named if os.path.isabs(each))]
        tools = (tool for side in sides if side for tool in (*side.transforms, side))
        far = (tool for tool in tools if tool.spec and tool.spec.via)
        machines = (session.checker.workers.traits(tool).machine for tool in far)
        operators = {node.op_type for node in walk.all_nodes(case.model)}
        return Privacy(
            case.node_names | walk.tensor_names(case.model) | operators,
            (file.absolute().parent for file in files),
            (secret for spec in specs for secret in spec.secrets.items()),
            (machine.private for machine in machines if machine),
        )


def basic_record(reduction: Reduction, status: str, case: Case) -> Record:
    """What every result has, for a run that has come to its end."""
    session, finding, privacy = reduction.session, reduction.finding, reduction.privacy
    checker, settings, original = session.checker, session.settings, finding.example.case
    backend, reference = checker.sides.backend, checker.sides.reference
    reference_version = checker.workers.traits(reference).version if reference else None
    paths = sorted(_given_paths(session), key=lambda path: -len(str(path)))

    def shareable(text: str) -> str:
        """The user's files by their names alone, even where they were given by relative paths."""
        for path in paths:
            if path.parent.name:
                text = text.replace(f"{path.parent}{os.sep}", "")
        return privacy.scrub(text)

    device = session.device
    facts = (device.name, device.driver, device.libraries, device.software) if device else None
    reason = "only a final, verified reproducer is"
    return Record(
        status=status,
        complete=True,
        model=privacy.scrub(settings.model_name),
        inputs=shareable(finding.example.origin),
        backend=privacy.scrub(backend.label),
        reference=privacy.scrub(reference.label) if reference else None,
        transforms=[_transform(reduction, tool) for tool in backend.transforms],
        left_out=left_out(backend, reference, settings),
        nodes_before=original.nodes,
        nodes_after=case.nodes,
        bytes_before=original.bytes,
        bytes_after=case.bytes,
        checks=checker.budget.checks,
        nodes_checked=checker.budget.nodes_checked,
        notes=list(map(shareable, (*finding.notes, *reduction.notes))),
        warnings=list(map(shareable, session.warnings)),
        options={name: getattr(settings, name) for name in _OPTIONS},
        versions=describe.versions(checker.traits.version, reference_version, privacy),
        platform=describe.machine(checker.traits.machine or this_machine(), privacy),
        device=Device(*privacy.scrub_all(facts)) if facts else UNSET,
        fingerprint=reduction.fingerprint,
        anonymized=not_anonymized(reason) if settings.anonymize else None,
    )


def reduced_record(
    reduction: Reduction, state: State, reproducer: Reproducer, ending: Ending, got: Values
) -> Reduced:
    """As a checkpoint has it."""
    session, case, failure = reduction.session, reproducer.case, reproducer.failure
    sides, traits, privacy = session.sides, session.checker.traits, reduction.privacy
    assert reduction.finding.signature is not None
    install = traits.install if session.device else _install(sides.backend, traits)
    record = basic_record(reduction, "reduced", case)
    record.checks, record.nodes_checked = ending.spent.checks, ending.spent.nodes_checked
    record.complete, record.stopped, record.kind = False, ending.stopped, failure.kind
    record.original_kind = ending.original_kind or reduction.finding.signature.failure.kind
    tolerances = failure.tolerances(sides.tolerances.for_outputs(case))
    return Reduced(
        **structs.asdict(record),
        symptom=failure.symptom,
        verified=False,
        minimal=ending.stopped is None,
        fault=describe.fault(reproducer, privacy),
        wrong_outputs=describe.wrong_outputs(reproducer, got, tolerances),
        has_expected_outputs=bool(reproducer.expected),
        install=privacy.scrub(install) or None,
        reader_must_supply=privacy.scrub(reader_must_supply(sides, traits)) or None,
        nodes=describe.nodes(case, session.source.original_nodes),
        other_failures=[OtherFailure(f.kind, privacy.scrub(str(f))) for f in ending.other_failures],
        steps=[Step(**asdict(step)) for step in state.steps],
    )


def _install(tool: Tool, traits: Traits) -> str:
    if (spec := tool.spec) and spec.release and spec.version:
        return shlex.join(["pip", "install", *spec.release.requirements])
    return traits.install


def _transform(reduction: Reduction, tool: Tool) -> Transform:
    checker = reduction.session.checker
    backend, traits = checker.sides.backend, checker.workers.traits(tool)
    texts = tool.label, traits.version, _install(tool, traits) or None, None
    in_backend = bool(backend.alias) and tool is backend.transforms[-1]
    return Transform(*reduction.privacy.scrub_all([*texts, names_left_out(tool), in_backend]))


def conceal(record: Reduced, anonymized: Anonymized, reduction: Reduction) -> None:
    """Takes out what was said of the old names. All else in `record` is of the new case."""
    case, origins = anonymized.state.case, reduction.session.source.original_nodes
    left = original_values_left(case)
    summary = "All names and metadata are replaced. " + (
        f"Values from the original's weights or inputs may be left in {', '.join(left[:20])}"
        f"{' and more' * (len(left) > 20)}."
        if left
        else "No original weight or input value is left, only shapes and small whole numbers."
    )
    if record.stopped:
        summary += " What --resume keeps in the folder is not anonymized: share the zip."
    record.anonymized = Anonymity(True, summary, left)
    record.model, record.inputs, record.notes, record.warnings = "model.onnx", "withheld", [], []
    for option, names in (("only_outputs", anonymized.tensors), ("keep", anonymized.nodes)):
        record.options[option] = [names.get(name) for name in record.options[option]]
    places = {n: (None, origins[old][1]) for old, n in anonymized.nodes.items() if old in origins}
    record.nodes = describe.nodes(case, places)
    record.other_failures = [OtherFailure(each.kind, "withheld") for each in record.other_failures]
    record.steps = [structs.replace(step, summary="withheld") for step in record.steps]


def not_anonymized(reason: str) -> Anonymity:
    return Anonymity(False, f"This folder is NOT anonymized: {reason}.")


def _given_paths(session: Session) -> list[Path]:
    settings = session.settings
    given = (settings.model, settings.after, settings.expected, *settings.inputs)
    return [Path(each) for each in given if isinstance(each, str | os.PathLike)]
