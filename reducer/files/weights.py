"""Checks the tensors of a protobuf file, and moves the large ones into the store."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from onnx import TensorProto, numpy_helper

from reducer.files import limits
from reducer.files.archive import leaves_folder
from reducer.files.elements import checked_shape, numpy_type, packed_bytes, spell
from reducer.files.foreign import HEAD_BYTES, refuse_placeholder
from reducer.files.refusal import FETCH_AGAIN, Refusal, amount, gist
from reducer.files.wire import SAME_FILE
from reducer.graph.store import INLINE_BYTES, Store, is_stored, point_at, read_chunks

_MOST_PER_BYTE = 4  # elements, as in int2
_REPOSITORY = re.compile(r"[a-z]+s--")  # models--owner--name, datasets--...


@dataclass
class Weights:
    """The tensors of the file at `path`, whose external data lies beside it."""

    path: Path
    store: Store
    _files: dict[str, Path] = field(default_factory=dict)
    _stored: dict[tuple[Path, int, int], str] = field(default_factory=dict)
    _copied: dict[Path, int] = field(default_factory=dict)

    def settle(self, tensor: TensorProto, *, inline: bool = False) -> None:
        """Make `tensor` hold its data or be a handle into the store, in place."""
        dtype = numpy_type(tensor.data_type)
        shape = checked_shape(list(tensor.dims))
        size = packed_bytes(dtype, shape)
        if is_stored(tensor) and tensor.data_type != TensorProto.STRING:
            self._fetch(tensor, size, inline)
            return
        try:
            if is_stored(tensor):
                raise ValueError("strings cannot be external")
            # Checked before anything is allocated.
            if math.prod(shape) > _MOST_PER_BYTE * tensor.ByteSize():
                raise ValueError("too little data")
            numpy_helper.to_array(tensor)
        except (ValueError, TypeError) as error:
            raise Refusal(
                f"the data of tensor {tensor.name!r} is not that of {spell(dtype, shape)} "
                f"({gist(error)}). {FETCH_AGAIN}"
            ) from None
        if not inline:
            self.store.take_over(tensor)

    def _fetch(self, tensor: TensorProto, size: int, inline: bool) -> None:
        file, offset = self._find(tensor, size)
        key = (file, offset, size)
        if key in self._stored and not inline:
            point_at(tensor, self._stored[key], 0, size)
            return
        self._copied[file] = self._copied.get(file, 0) + size
        if self._copied[file] > file.stat().st_size + limits.OVERLAP_BYTES:
            raise Refusal(f"its tensors overlap each other in {file.name!r}. {FETCH_AGAIN}")
        if inline or size <= INLINE_BYTES:
            point_at(tensor, "", 0, 0)  # clears any stale data
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            tensor.raw_data = b"".join(read_chunks(file, offset, size))
        else:
            self.store.fill(tensor, read_chunks(file, offset, size))
            self._stored[key] = self.store.path(tensor).name

    def _find(self, tensor: TensorProto, size: int) -> tuple[Path, int]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        try:
            location = str(entries["location"])
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0)
        except (KeyError, ValueError):
            raise Refusal(
                f"tensor {tensor.name!r} has external data without a valid location, offset or "
                f"length. {FETCH_AGAIN}"
            ) from None
        if offset < 0 or length not in (0, size):
            raise Refusal(
                f"tensor {tensor.name!r} takes {amount(size)}, but its data is given as "
                f"{length:,} bytes at offset {offset:,}. {FETCH_AGAIN}"
            )
        if location not in self._files:
            self._files[location] = data_file(self.path, location)
        file = self._files[location]
        if offset + size > file.stat().st_size:
            raise Refusal(
                f"its external data {location!r} is truncated: tensor {tensor.name!r} ends at "
                f"byte {offset + size:,} of {file.stat().st_size:,}. {FETCH_AGAIN}"
            )
        return file, offset


def data_file(model: Path, location: str) -> Path:
    """The file that a model's external data names, if the model may read it."""
    if location == SAME_FILE:
        return model
    outside = Refusal(
        f"its external data {location!r} points outside its folder. Put the data beside it, "
        "and save it with a relative location."
    )
    if leaves_folder(location):
        raise outside
    file = model.parent / location.replace("\\", "/")
    if not file.is_file():
        raise Refusal(
            f"its external data {location!r} is missing. Put that file beside it; it was "
            "saved together with it."
        )
    real = file.resolve()
    if not real.is_relative_to(model.parent.resolve()) and not _is_cached_with(model, real):
        raise outside
    try:
        refuse_placeholder(b"".join(read_chunks(real, 0, HEAD_BYTES)))
    except Refusal as refusal:
        raise Refusal(f"its external data {location!r}: {refusal}") from None
    return real


def _is_cached_with(model: Path, real: Path) -> bool:
    """Download caches link a model and its data into a folder of blobs.

    In Hugging Face's, CACHE/models--x/snapshots/ links to CACHE/models--x/blobs/HASH, which may
    link on to CACHE/blobs/HA/HASH. Only `real` is resolved, so a link named blobs leads nowhere.
    """
    if real.parent == model.resolve().parent:
        return True
    for snapshots in model.parent.resolve().parents:
        repository = snapshots.parent
        if snapshots.name == "snapshots" and _REPOSITORY.match(repository.name):
            return real.parent in (
                repository / "blobs",
                repository.parent / "blobs" / real.name[:2],
            )
    return False
