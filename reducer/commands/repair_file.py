"""Writes a repaired model as the user's own was written, and runs that file in fresh processes."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from reducer.commands.session import Session
from reducer.files.foreign import read_head
from reducer.files.models.parse import parse_model
from reducer.files.source import open_source
from reducer.files.weights import data_file
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.save import save_model
from reducer.graph.store import is_stored
from reducer.inputs.sets import Example
from reducer.oracle.checker import Checker
from reducer.oracle.verdict import checker_complaint
from reducer.repairs.form import Form, Grade, Repair
from reducer.workers.workers import Workers

LARGEST_FILE = 2**31 - 2**26  # protobuf's limit, less room for the graph


def files_of(path: Path) -> set[Path]:
    """The model's file, and those of its external data."""
    stored = filter(is_stored, walk.all_tensors(parse_model(path, read_head(path))))
    names = {e.value for tensor in stored for e in tensor.external_data if e.key == "location"}
    return {path, *(data_file(path, name) for name in names)}


def bytes_of(path: Path) -> int:
    return sum(file.stat().st_size for file in files_of(path))


def write_model(session: Session, repair: Repair, path: Path) -> None:
    model = repair.case.copy_model()
    _describe_as(session.source.model, model, sizes=not repair.fixes_sizes)
    has_external_data = len(files_of(session.source.path)) > 1
    case = Case(model, {}, session.store)
    save_model(case, path, 0 if has_external_data else LARGEST_FILE)


def _describe_as(original: ModelProto, model: ModelProto, *, sizes: bool) -> None:
    """Tools that rewrite a model sign it as theirs, and declare the shapes that they inferred."""
    for old, new, fields in (
        (original, model, ("producer_name", "producer_version", "domain", "model_version")),
        (original.graph, model.graph, ("name",)),
    ):
        for name in (*fields, "doc_string"):
            new.ClearField(name)
            if old.HasField(name):
                setattr(new, name, getattr(old, name))
        del new.metadata_props[:]
        new.metadata_props.extend(old.metadata_props)
    if sizes:
        declared = {info.name: info for info in (*original.graph.output, *original.graph.input)}
        for info in (*model.graph.input, *model.graph.output):
            info.CopyFrom(declared.get(info.name, info))


def grades(
    session: Session, form: Form, path: Path, examples: Sequence[Example]
) -> Iterator[tuple[Example, Grade]]:
    """How the written file does on each of the examples that can be judged."""
    host, original = session.checker.workers.host, examples[0].case
    model = open_source(path, session.store, host.scratch.folder).model
    if objection := _objection(original, Case(model, {}, session.store)):
        yield examples[0], Grade(False, objection)
        return
    with contextlib.closing(Workers(replace(host, fork_server=None))) as workers:
        checker = Checker(session.sides, workers)
        for example in examples:
            if grade := form.grade(checker, example, example.case.with_model(model)):
                yield example, grade


def _objection(original: Case, written: Case) -> str:
    fed = [info.name for info in walk.fed_inputs(written.model.graph)]
    if fed != list(original.inputs) or written.output_names != original.output_names:
        return "it has other inputs or outputs than the model"
    if (complaint := checker_complaint(written)) and not checker_complaint(original):
        return f"onnx.checker rejects it ({complaint})"
    return ""
