"""Where `--manual` leaves each candidate for the user to run."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from reducer.errors import InputError
from reducer.graph import walk
from reducer.graph.maps import as_dicts, map_proto
from reducer.graph.store import Value, is_stored, stored_bytes
from reducer.workers.check_command import save_npz

NAME = "candidate"
_MARKER = "README.txt"
_ABOUT = b"""\
onnx-reduce --manual replaces these files before each question, and removes them at the end:
model.onnx, its inputs (inputs.npz) and the reference's outputs (expected.npz).
test_data_set_0 holds the same values as TensorProto files.
"""
_OURS = (
    *("model.onnx", "model.onnx.data", "inputs.npz", "expected.npz"),
    *("test_data_set_0/input_[0-9]*.pb", "test_data_set_0/output_[0-9]*.pb"),
)
_PROTOBUF_LIMIT = 2**31 - 2**24


class CandidateFolder:
    """Other files in it, such as what the user's device wrote, are left alone."""

    def __init__(self, result_folder: Path) -> None:
        self.path = result_folder / NAME
        self._claimed = False

    def offer(self, model: Path, feeds: Mapping[str, Value], expected: Mapping[str, Value]) -> None:
        self._claim()
        self._clear()
        data_set = self.path / "test_data_set_0"
        data_set.mkdir(exist_ok=True)
        proto = onnx.load(model, load_external_data=False)
        size = sum(map(stored_bytes, filter(is_stored, walk.all_tensors(proto))))
        onnx.load_external_data_for_model(proto, str(model.parent))
        apart = size > _PROTOBUF_LIMIT
        onnx.save(
            proto, self.path / "model.onnx", save_as_external_data=apart, location="model.onnx.data"
        )
        inputs = {info.name: feeds[info.name] for info in walk.fed_inputs(proto.graph)}
        declared = {info.name: info.type for info in proto.graph.output}
        outputs = {name: as_dicts(value, declared[name]) for name, value in expected.items()}
        for role, archive, values in (
            ("input", "inputs", inputs),
            ("output", "expected", outputs),
        ):
            if values or role == "input":
                save_npz(self.path / f"{archive}.npz", values)
            for number, (name, value) in enumerate(values.items()):
                (data_set / f"{role}_{number}.pb").write_bytes(_serialized(name, value))

    def close(self) -> None:
        if self._claimed:
            self._clear()
            (self.path / _MARKER).unlink(missing_ok=True)
            for folder in (self.path / "test_data_set_0", self.path):
                with contextlib.suppress(OSError):
                    folder.rmdir()

    def _claim(self) -> None:
        """The marker outlives a killed run, and tells the next that the files are ours."""
        marker = self.path / _MARKER
        if not (self._claimed or (marker.is_file() and marker.read_bytes() == _ABOUT)):
            self._require_vacant()
        self.path.mkdir(exist_ok=True)
        marker.write_bytes(_ABOUT)
        self._claimed = True

    def _require_vacant(self) -> None:
        if foreign := [*self._files(), *self.path.glob(_MARKER)]:
            raise InputError(
                f"{foreign[0]} is not ours, and a candidate would overwrite it. "
                "Move it away, or choose another -o."
            )

    def _files(self) -> list[Path]:
        return [path for pattern in _OURS for path in self.path.glob(pattern)]

    def _clear(self) -> None:
        for path in self._files():
            path.unlink()


def _serialized(name: str, value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        return bytes(numpy_helper.from_array(value, name).SerializeToString())
    if isinstance(value, dict):
        return bytes(_map(value, name).SerializeToString())
    if value is None:
        return bytes(onnx.OptionalProto(name=name).SerializeToString())
    if value and isinstance(value[0], dict):
        kind, maps = onnx.SequenceProto.MAP, [_map(each, "") for each in value]
        return bytes(
            onnx.SequenceProto(name=name, elem_type=kind, map_values=maps).SerializeToString()
        )
    return bytes(numpy_helper.from_list(value, name).SerializeToString())


def _map(entries: dict[Any, Any], name: str) -> onnx.MapProto:
    """Older releases of `numpy_helper.from_dict` take a key for the name of a type."""
    words = any(isinstance(key, str) for key in entries)
    return map_proto(entries, name, onnx.TensorProto.STRING if words else onnx.TensorProto.INT64)
