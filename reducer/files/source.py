"""Opens what the user names as the model: a file, a folder or a zip."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx import ModelProto

from reducer.files.archive import is_zip, unpack
from reducer.files.foreign import read_head
from reducer.files.models.locate import data_sets_in, entries_of, find_model, read_result
from reducer.files.models.normalise import normalise
from reducer.files.models.parse import parse_model
from reducer.files.refusal import blaming, listing
from reducer.files.weights import Weights
from reducer.graph.store import Store

_TENSOR_SUFFIXES = (".npz", ".npy", ".pkl", ".pb", ".safetensors")


@dataclass(frozen=True)
class Source:
    """The user's model, sorted, uniquely named and with its large tensors in the store."""

    model: ModelProto = field(repr=False)
    path: Path
    """The model file that was read; for a zip, its unpacked copy."""
    data_sets: tuple[Path, ...]
    """The test_data_set_N folders beside it."""
    notes: tuple[str, ...]
    original_nodes: Mapping[str, tuple[str, int]] = field(repr=False)
    """For each node, its name in the user's file and its index there in `walk.all_nodes` order."""
    result: dict[str, Any] | None
    """The result.json of a result folder or zip. It may be a stranger's, and is not vetted."""


def open_source(path: Path, store: Store, scratch: Path) -> Source:
    """Read a model file, or the one model in a folder or zip. Zips are unpacked in `scratch`."""
    with blaming(path):
        folder = _folder_of(path, scratch)
        file = path if folder is None else find_model(folder)
    with blaming(path if folder is None else path / file.relative_to(folder)):
        model = parse_model(file, read_head(file))
        original_nodes, notes = normalise(model, Weights(file, store))
        data_sets = data_sets_in(file.parent)
        result = None if folder is None else read_result(file)
        if folder is not None and not data_sets:
            notes += _mention_tensors(path, file.parent)
    # A message keeps the memory of the data that was cleared from it; a fresh one does not.
    model = ModelProto.FromString(model.SerializeToString())
    return Source(model, file, data_sets, tuple(notes), original_nodes, result)


def _folder_of(path: Path, scratch: Path) -> Path | None:
    if path.is_dir():
        return path
    if not is_zip(read_head(path)):
        return None
    scratch.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="unpacked-", dir=scratch))
    unpack(path, folder)
    return folder


def _mention_tensors(path: Path, folder: Path) -> list[str]:
    names = [entry.name for entry in entries_of(folder) if entry.suffix in _TENSOR_SUFFIXES]
    return [f"{path} also holds {listing(names)}, read only if named by --inputs."] if names else []
