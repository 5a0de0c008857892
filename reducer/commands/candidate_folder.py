"""Where `--manual` leaves each candidate for the user to run."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import onnx

from reducer.errors import InputError
from reducer.graph import walk
from reducer.graph.save import write_values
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
        proto = onnx.load(model, load_external_data=False)
        size = sum(map(stored_bytes, filter(is_stored, walk.all_tensors(proto))))
        onnx.load_external_data_for_model(proto, str(model.parent))
        apart = size > _PROTOBUF_LIMIT
        onnx.save(
            proto, self.path / "model.onnx", save_as_external_data=apart, location="model.onnx.data"
        )
        save_npz(self.path / "inputs.npz", feeds)
        write_values(data_set, "input", walk.fed_inputs(proto.graph), feeds)
        if expected:
            save_npz(self.path / "expected.npz", expected)
            write_values(data_set, "output", proto.graph.output, expected)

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
