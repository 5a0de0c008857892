"""Copies files to the far side. A tensor travels once, and from then on only its hash does.

That holds wherever the tensor stands: in the store, inside a small model, or among the inputs.
"""

import hashlib
import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx

from reducer.graph import walk
from reducer.graph.store import is_stored
from reducer.workers.remote.link import Link
from reducer.workers.spec import ADAPTERS

HASHED_BYTES = 1024
"""Less than this is sent as it is."""
CHUNK_BYTES = 1 << 20

Span = tuple[int, int]
Pieces = list[bytes | str]


def send_model(link: Link, path: Path) -> str:
    """One that lies in a store. Its copy lies in the store over there, whose path is returned."""
    if not all(map(Path.exists, link.stores)):  # triage has gone on to its next model
        link.tell("remove", [f"{link.folder}/store/{digest}" for digest in link.stored])
        link.stored, link.stores = set(), set()
    link.stores.add(path.parent)
    data = path.read_bytes()
    tensors = list(walk.all_tensors(onnx.ModelProto.FromString(data)))
    for tensor in filter(is_stored, tensors):
        if (digest := _place(tensor)[0]) not in link.stored:
            _store(link, digest, _mapped(path.with_name(digest)))
    there = f"{link.folder}/store/model-{link.new_number()}.onnx"
    link.tell("write", there, pieces(link, data, (tensor.raw_data for tensor in tensors)))
    return there


def send_adapter(link: Link, path: Path, home: str) -> str:
    """A user's is one file. Ours may load one another."""
    if not path.is_relative_to(ADAPTERS):
        link.tell("write", f"{home}/{path.name}", [path.read_bytes()])
        return f"{home}/{path.name}"
    if not link.has_adapters:
        send_folder(link, ADAPTERS, f"{link.folder}/adapters")
        link.has_adapters = True
    return f"{link.folder}/adapters/{path.relative_to(ADAPTERS).as_posix()}"


def send_folder(link: Link, folder: Path, there: str) -> None:
    for path in (each for each in folder.rglob("*") if each.is_file() and each.suffix != ".pyc"):
        data = _mapped(path)
        if path.suffix == ".onnx":
            parts = pieces(link, data.tobytes(), (each.raw_data for each in _tensors(path)))
        elif path.name.endswith(".onnx.data"):
            places = map(_place, filter(is_stored, _tensors(path.with_suffix(""))))
            parts = _split(link, data, [span for _, span in places])
        else:
            parts = _split(link, data, [(0, len(data))])
        link.tell("write", f"{there}/{path.relative_to(folder).as_posix()}", parts)


def pieces(link: Link, data: bytes, tensors: Iterable[bytes]) -> Pieces:
    """`data`, with a hash in the place of each of the `tensors` that stands in it."""
    spans, end = [], 0
    for raw in (each for each in tensors if len(each) >= HASHED_BYTES):
        if (start := data.find(raw, end)) >= 0 or (start := data.find(raw)) >= 0:
            spans.append((start, end := start + len(raw)))
    return _split(link, memoryview(data), spans)


def bytes_in(message: Any) -> Iterator[bytes]:
    if isinstance(message, bytes):
        yield message
    elif isinstance(message, dict | list | tuple):
        for item in message.values() if isinstance(message, dict) else message:
            yield from bytes_in(item)


def _split(link: Link, data: memoryview, spans: Iterable[Span]) -> Pieces:
    parts: Pieces = []
    done = 0
    for start, end in sorted(spans):
        if start >= done and end - start >= HASHED_BYTES:
            digest = hashlib.sha256(data[start:end]).hexdigest()[:32]  # its name in a store
            if digest not in link.stored:
                _store(link, digest, data[start:end])
            parts += [data[done:start].tobytes(), digest]
            done = end
    return [*parts, data[done:].tobytes()]


def _store(link: Link, digest: str, data: memoryview) -> None:
    for offset in range(0, len(data), CHUNK_BYTES):
        link.tell("store", digest, offset, data[offset : offset + CHUNK_BYTES])
    link.stored.add(digest)


def _tensors(model: Path) -> Iterable[onnx.TensorProto]:
    return walk.all_tensors(onnx.load(model, load_external_data=False))


def _place(tensor: onnx.TensorProto) -> tuple[str, Span]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    offset = int(entries["offset"])
    return entries["location"], (offset, offset + int(entries["length"]))


def _mapped(path: Path) -> memoryview:
    if not path.stat().st_size:
        return memoryview(b"")
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
