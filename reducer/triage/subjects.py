"""Finds the models under a folder, each with all the files that reducing it reads."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from reducer.errors import InputError
from reducer.files.archive import is_litter
from reducer.files.foreign import read_head
from reducer.files.models.locate import natural_order, read_result
from reducer.files.models.parse import parse_model
from reducer.files.refusal import Refusal
from reducer.files.weights import data_file
from reducer.files.wire import SAME_FILE
from reducer.graph import walk
from reducer.triage.folder import PRIVATE
from reducer.triage.layouts import Layout, layouts_in, model_stem, role_of


@dataclass(frozen=True)
class Subject:
    name: str
    """Its path below the folder."""
    model: Path
    layout: Layout
    files: tuple[str, ...]
    """The model, its external data and its inputs, relative to the model's folder."""
    digest: str
    bytes: int


@dataclass(frozen=True)
class Unopened:
    """A model or a folder that the system would not let us read."""

    name: str
    reason: str


def find_subjects(top: Path, out: Path) -> Iterator[Subject | Unopened]:
    """In the order of their names. Links are followed, but each folder is entered once."""
    if not top.is_dir():
        what = "it is not a folder" if top.exists() else "there is no such folder"
        raise InputError(f"{top}: {what}. Give the folder that holds the models.")
    top, out = top.resolve(), out.resolve()
    if top.is_relative_to(out):
        raise InputError(f"{top} lies in the output folder, which is never read. Use another -o.")
    waiting, entered = [top], set()
    while waiting:
        folder = waiting.pop()
        real = _real(folder)
        is_output = real.is_relative_to(out) or os.path.isdir(folder / PRIVATE)
        if real in entered or (is_output and folder != top):
            continue
        entered.add(real)
        try:
            entries = [each for each in folder.iterdir() if not is_litter(Path(each.name))]
        except OSError as error:
            yield Unopened(folder.relative_to(top).as_posix(), _reason(error))
            continue
        entries.sort(key=lambda entry: (natural_order(entry), entry.name))
        inner = [each for each in entries if os.path.isdir(each)]
        for model, layout in layouts_in({each.name for each in entries}, _models(entries, out)):
            yield _subject((folder / model).relative_to(top).as_posix(), folder / model, layout)
        # A folder that can be reached without a link goes by its own name.
        waiting += [each for each in reversed(inner) if not each.is_symlink()]
        waiting[:0] = [each for each in reversed(inner) if each.is_symlink()]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike `resolve`, it bears a link to itself


def _models(entries: list[Path], out: Path) -> list[str]:
    models = [
        each
        for each in entries
        if model_stem(each.name) and not os.path.isdir(each) and not _real(each).is_relative_to(out)
    ]
    # A result of ours also holds a variant that passes.
    with contextlib.suppress(OSError):
        models = [m for m in models if m.name == "model.onnx" and read_result(m)] or models
    return [each.name for each in models]


def _subject(name: str, model: Path, layout: Layout) -> Subject | Unopened:
    folder, digest, size = model.parent, hashlib.sha256(), 0
    files = [model.name, *_external_data(model)]
    for given in (*layout.inputs, *layout.data_sets):
        files += _files_under(folder, given)
    digest.update(repr(layout.shared).encode())
    for file in files:
        try:
            if (folder / file).exists() and not (folder / file).is_file():
                return Unopened(name, f"{file} is not a regular file.")
            with (folder / file).open("rb") as stream:
                content = hashlib.file_digest(stream, "sha256").hexdigest()
                size += stream.tell()
        except OSError as error:
            return Unopened(name, f"{file}: {_reason(error)}")
        digest.update(ascii((role_of(file, model.name), content)).encode())
    return Subject(name, model, layout, tuple(files), digest.hexdigest(), size)


def _files_under(folder: Path, name: str) -> list[str]:
    if not os.path.isdir(folder / name):
        return [name]
    found = (
        (Path(parent) / file).relative_to(folder)
        for parent, _, files in os.walk(folder / name)
        for file in files
    )
    return sorted(file.as_posix() for file in found if not is_litter(file))


def _external_data(model: Path) -> list[str]:
    """Whatever is wrong with the model or its data is left for its job to report."""
    try:
        tensors = walk.all_tensors(parse_model(model, read_head(model)))
        entries = (entry for tensor in tensors for entry in tensor.external_data)
        locations = {str(entry.value) for entry in entries if entry.key == "location"}
    except Exception:
        return []
    found = []
    for location in sorted(locations - {SAME_FILE}):
        with contextlib.suppress(Refusal, OSError):
            data_file(model, location)
            found.append(location.replace("\\", "/"))
    return found


def _reason(error: OSError) -> str:
    return f"{error.strerror or error}."
