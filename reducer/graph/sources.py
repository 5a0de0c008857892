"""The tensors that a case is given rather than computes, and how to give it others."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.store import Array, Handle, map_tensors, tensors_in


@dataclass(frozen=True)
class Source:
    """An input (or an item of one), an initializer or a Constant's value, at any depth."""

    index: int
    """Its place in `sources_of`. Names will not do: bodies and functions may reuse them."""
    name: str
    fed: bool
    tensor: TensorProto = field(compare=False, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.dims)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def sources_of(case: Case) -> list[Source]:
    """The inputs, then what the model holds. No tensor's data is read."""
    found = [(name, True, t) for name, handle in _fed(case).items() for t in tensors_in(handle)]
    for name, holder in _holders(case.model):
        tensor = holder if isinstance(holder, TensorProto) else constant_tensor(holder)
        assert tensor is not None
        found.append((name, False, tensor))
    return [Source(index, *each) for index, each in enumerate(found)]


def constant_tensor(node: NodeProto) -> TensorProto | None:
    """The value of a Constant node, unless it is sparse, text or a function's parameter."""
    if walk.is_constant(node) and len(node.attribute) == 1 and node.attribute[0].HasField("t"):
        return node.attribute[0].t
    return walk.listed_constant(node)


def with_arrays(case: Case, arrays: Mapping[int, Array]) -> Case:
    """The case with new values for the sources at these indices. Declarations are left alone."""
    tensors = {index: case.store.put(array) for index, array in arrays.items()}
    model, indices = case.copy_model(), count()
    inputs = {
        name: map_tensors(lambda old: tensors.get(next(indices), old), handle, tuple)
        for name, handle in _fed(case).items()
    }
    for name, (keys, _) in _maps(case).items():  # fewer values keep the first keys
        values = np.ravel(case.store.get_value(inputs[name]))  # type: ignore[arg-type]
        kept = case.store.get(keys)[: len(values)]
        inputs[name] = case.store.put_value([kept, values[: len(kept)]])
    for at, (name, holder) in enumerate(_holders(model), next(indices)):
        if at in tensors and isinstance(holder, TensorProto):
            holder.CopyFrom(tensors[at])
            holder.name = name
        elif at in tensors and isinstance(holder, NodeProto):
            holder.attribute[0].CopyFrom(helper.make_attribute("value", tensors[at]))
    return Case(model, inputs, case.store)


def _fed(case: Case) -> dict[str, Handle]:
    """Of a map, only the values: other keys would mean nothing to the model."""
    return {**case.inputs, **{name: values for name, (_, values) in _maps(case).items()}}


def _maps(case: Case) -> dict[str, Any]:
    declared = case.model.graph.input
    return {
        info.name: case.inputs[info.name] for info in declared if info.type.HasField("map_type")
    }


def _holders(model: ModelProto) -> Iterator[tuple[str, TensorProto | NodeProto]]:
    for graph in walk.all_graphs(model):
        for tensor in graph.initializer:
            yield tensor.name, tensor
    for node in walk.all_nodes(model):
        if constant_tensor(node) is not None:
            yield node.output[0], node
