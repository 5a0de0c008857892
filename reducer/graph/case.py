"""A model with concrete inputs, and the order that says which of two is smaller."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse

import numpy as np
from onnx import ModelProto, TensorProto

from reducer.graph import walk
from reducer.graph.dtypes import is_string
from reducer.graph.maps import as_dicts
from reducer.graph.store import (
    Array,
    Handle,
    Store,
    Value,
    is_stored,
    map_tensors,
    stored_bytes,
    tensors_in,
)

SMALL_INTEGER = 9
LARGE_BYTES, LARGE_NODES = 16 * 1024 * 1024, 2000
_BLOCK = 1 << 20  # elements rated at a time, to bound the temporaries


@dataclass(frozen=True, eq=False)
class Case:
    """Immutable by agreement: edits work on `copy_model()` and build a new case.

    Nodes are sorted and uniquely named, and large tensors are handles into `store`.
    """

    model: ModelProto = field(repr=False)
    inputs: Mapping[str, Handle] = field(repr=False)
    store: Store = field(repr=False)

    def copy_model(self) -> ModelProto:
        return deepcopy(self.model)

    def with_model(self, model: ModelProto, inputs: Mapping[str, Handle] | None = None) -> "Case":
        """A case for `model`, fed from `inputs` where given and otherwise as this one is."""
        known = {**self.inputs, **(inputs or {})}
        fed = {info.name: known[info.name] for info in walk.fed_inputs(model.graph)}
        return Case(model, fed, self.store)

    def feeds(self) -> dict[str, Value]:
        """The inputs as a backend takes them."""
        declared = {info.name: info.type for info in self.model.graph.input}
        return {
            name: as_dicts(self.store.get_value(handle), declared[name])
            for name, handle in self.inputs.items()
        }

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        return tuple(info.name for info in self.model.graph.output)

    @cached_property
    def node_names(self) -> frozenset[str]:
        return frozenset(node.name for node in walk.all_nodes(self.model))

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.model.SerializeToString(deterministic=True))
        for name, handle in self.inputs.items():
            digest.update(repr((name, map_tensors(_hash, handle))).encode())
        return digest.hexdigest()[:32]

    @cached_property
    def nodes(self) -> int:
        return walk.count_nodes(self.model)

    @cached_property
    def symbols(self) -> dict[str, int]:
        """The size that the inputs give each symbolic dimension."""
        return {
            dim.dim_param: size
            for info in self.model.graph.input
            if isinstance(tensor := self.inputs.get(info.name), TensorProto)
            for dim, size in zip(info.type.tensor_type.shape.dim, tensor.dims, strict=False)
            if dim.dim_param
        }

    @cached_property
    def elements(self) -> int:
        """Elements in the inputs, the constants and, as far as declared, the outputs."""
        shapes = [info.type.tensor_type.shape.dim for info in self.model.graph.output]
        bound = self.symbols
        declared = sum(
            math.prod(dim.dim_value or bound.get(dim.dim_param) or 1 for dim in shape)
            for shape in shapes
        )
        return declared + sum(math.prod(tensor.dims) for tensor in self._tensors)

    @cached_property
    def trips(self) -> int:
        """The trip counts that Loops are given. `intricacy_of` does not tell 8 from 4."""
        nodes = list(walk.all_nodes(self.model))
        counts = {node.input[0] for node in nodes if walk.is_standard(node, "Loop")}
        held = [(t.name, t) for graph in walk.all_graphs(self.model) for t in graph.initializer]
        held += [
            (node.output[0], walk.listed_constant(node) or node.attribute[0].t)
            for node in nodes
            if walk.is_constant(node) and node.output[0] in counts
        ]
        held += [(name, t) for name, handle in self.inputs.items() for t in tensors_in(handle)]
        return sum(
            int(self.store.get(t).sum()) for name, t in held if name in counts and t.data_type
        )

    @cached_property
    def stored_bytes(self) -> int:
        """The part of the model that lies in the store."""
        return sum(map(stored_bytes, filter(is_stored, self._held)))

    @cached_property
    def bytes(self) -> int:
        """About what the model and its inputs take on disk."""
        fed = tensors_in(tuple(self.inputs.values()))
        sizes = (stored_bytes(tensor) if is_stored(tensor) else tensor.ByteSize() for tensor in fed)
        return int(self.model.ByteSize()) + self.stored_bytes + sum(sizes)

    @property
    def is_large(self) -> bool:
        """Each run of such a case is worth saving."""
        return self.bytes > LARGE_BYTES or self.nodes > LARGE_NODES

    def smaller_than(self, other: "Case") -> bool:
        """Compares lazily, so that weights are read only where nodes and elements tie."""
        return next(filter(None, self._excess_over(other)), 0) < 0

    def _excess_over(self, other: "Case") -> Iterator[int]:
        yield self.nodes - other.nodes
        yield self.elements - other.elements
        yield self._intricacy_beside(other) - other._intricacy_beside(self)
        yield self.trips - other.trips
        yield self.bytes - other.bytes

    def _intricacy_beside(self, other: "Case") -> int:
        """Less the stored tensors that both hold, which cancel out and may be gigabytes."""
        unshared = (
            tensor
            for key, copies in self._stored.items()
            for tensor in copies[len(other._stored.get(key, ())) :]
        )
        return self._inline_intricacy + self._intricacy_of(unshared)

    @cached_property
    def _inline_intricacy(self) -> int:
        return self._intricacy_of(filterfalse(is_stored, self._tensors))

    @cached_property
    def _stored(self) -> dict[tuple[str, int], list[TensorProto]]:
        """The stored tensors, by content and type."""
        groups: dict[tuple[str, int], list[TensorProto]] = {}
        for tensor in filter(is_stored, self._tensors):
            groups.setdefault((self.store.path(tensor).name, tensor.data_type), []).append(tensor)
        return groups

    def _intricacy_of(self, tensors: Iterable[TensorProto]) -> int:
        return sum(intricacy_of(self.store.get(tensor)) for tensor in tensors)

    @cached_property
    def _held(self) -> list[TensorProto]:
        return list(walk.all_tensors(self.model))

    @cached_property
    def _tensors(self) -> list[TensorProto]:
        listed = filter(None, map(walk.listed_constant, walk.all_nodes(self.model)))
        return [*self._held, *listed, *tensors_in(tuple(self.inputs.values()))]


def intricacy_of(array: Array) -> int:
    """Sums a grade per element: 0 for zero, 1 for one, 2 for a small integer, 3 for a number of
    at most two decimals, and 4 for anything else (minus zero, NaN and infinity included)."""
    flat = array.reshape(-1)
    if is_string(array.dtype):
        return sum(min(len(text), 4) for text in flat)
    if array.dtype.kind == "c":
        return intricacy_of(flat.real) + intricacy_of(flat.imag)
    total = 0
    for start in range(0, flat.size, _BLOCK):
        block = flat[start : start + _BLOCK]
        with np.errstate(all="ignore"):
            wide = block.astype(np.float64)
            short = np.round(wide, 2).astype(block.dtype) == block
        size, is_zero = np.abs(wide), wide == 0
        ordinary = ~(is_zero & np.signbit(wide))
        small = ordinary & (wide == np.rint(wide)) & (size <= SMALL_INTEGER)
        short = small | (ordinary & short & (size < 1000))
        # Each of these classes lies within the next, and takes one more point off.
        classes = (is_zero & ordinary, (is_zero & ordinary) | (wide == 1), small, short)
        total += 4 * block.size - sum(map(np.count_nonzero, classes))
    return int(total)


def _hash(tensor: TensorProto) -> bytes:
    return hashlib.sha256(tensor.SerializeToString(deterministic=True)).digest()
