"""Every place where a case states a size, and the shapes that follow when some of them change."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from onnx import ModelProto, TypeProto, helper, numpy_helper

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.roles import Roles
from reducer.graph.size_rules import Shape, has_rule, violations
from reducer.graph.sources import Source, constant_tensor, sources_of
from reducer.graph.store import Array
from reducer.graph.types import with_types

MAX_ENTRIES = 32
"""A structural tensor has an entry or two per axis. A longer one is data after all."""
_OPEN_END = 1 << 30  # from here on, a bound just means "to the end"
_SIZE_ATTRIBUTES = frozenset(
    {"group", "hidden_size", "kernel_shape", "num_groups", "output_shape", "pads", "size"}
    | {"ends", "k", "shape", "split", "starts", "block_size", "blocksize"}
    | {"kv_num_heads", "num_heads", "q_num_heads", "qkv_hidden_sizes", "K", "N"}
)


class Slot(NamedTuple):
    """An axis of a source, an entry of a structural source, or an integer in an attribute."""

    kind: Literal["axis", "entry", "attribute"]
    owner: int | tuple[str, str]
    """A source's index, or the names of a node and its attribute."""
    at: int


Plan: TypeAlias = Mapping[Slot, int]
"""New sizes for some slots. Entries and attributes keep their signs."""


@dataclass(frozen=True)
class Outcome:
    shapes: Mapping[str, Shape]
    """The top-level tensors whose shapes could be inferred."""
    faults: Mapping[str, int]
    """The nodes at which sizes no longer fit, in graph order, and how badly."""


class Sizes:
    """The slots of a case. Reads no tensor but the small structural ones."""

    def __init__(self, case: Case) -> None:
        self.case, self.roles, self.sources = case, Roles(case.model), sources_of(case)
        self.structural: dict[int, Array] = {
            source.index: case.store.get(source.tensor)
            for source in self.sources
            if source.name in self.roles.structural
            and source.size <= MAX_ENTRIES
            and len(source.shape) <= 1
        }
        self.slots: dict[Slot, int] = {
            slot: size for slot, size in self._find_slots() if 0 < size < _OPEN_END
        }

    def shape_of(self, source: Source, plan: Plan) -> Shape:
        sizes = enumerate(source.shape)
        return tuple(plan.get(Slot("axis", source.index, at), size) for at, size in sizes)

    def entries_of(self, source: Source, plan: Plan) -> Array:
        entries = self.structural[source.index].copy()
        for at in range(entries.size):
            if (size := plan.get(Slot("entry", source.index, at))) is not None:
                entries.flat[at] = np.sign(entries.flat[at]) * size
        return entries

    def set_attributes(self, model: ModelProto, plan: Plan) -> None:
        owners = {slot.owner for slot in plan if slot.kind == "attribute"}
        for node in walk.all_nodes(model) if owners else ():
            for attribute in node.attribute:
                if (owner := (node.name, attribute.name)) in owners:
                    values = [
                        int(np.sign(old)) * plan.get(Slot("attribute", owner, at), abs(old))
                        for at, old in enumerate(attribute.ints or [attribute.i])
                    ]
                    if attribute.ints:
                        attribute.ints[:] = values
                    else:
                        attribute.i = values[0]

    def outcome(self, plan: Plan) -> Outcome:
        """What shape inference and the size rules make of a plan, against the case as it is."""
        shapes, broken = self._infer(plan)
        faults = {}
        for node, results in self._results.items():
            count = max(0, broken[node] - self.before[1][node]) if node in broken else 0
            for name in results:
                count += min(shapes.get(name, (0,)), default=1) <= 0
            if count:
                faults[node] = count
        return Outcome(shapes, faults)

    @cached_property
    def before(self) -> tuple[dict[str, Shape], dict[str, int]]:
        return self._infer({})

    @cached_property
    def symbols(self) -> dict[Slot, str]:
        """The symbolic name of each axis of an input that has one."""
        declared = {info.name: info.type for info in self.case.model.graph.input}
        return {
            Slot("axis", source.index, at): dim.dim_param
            for source in self.sources
            if source.fed
            for at, dim in enumerate(declared[source.name].tensor_type.shape.dim)
            if dim.dim_param
        }

    def _find_slots(self) -> Iterator[tuple[Slot, int]]:
        for source in self.sources:
            entries = self.structural.get(source.index)
            if entries is None:
                for at, size in enumerate(source.shape):
                    yield Slot("axis", source.index, at), size
            elif source.name in self.roles.sizes and entries.dtype.kind in "iuf":
                for at, entry in enumerate(entries.reshape(-1).tolist()):
                    if float(entry).is_integer() and entry != -1:
                        yield Slot("entry", source.index, at), abs(int(entry))
        for node in self.roles.nodes:
            for attribute in node.attribute:
                if attribute.name in _SIZE_ATTRIBUTES:
                    for at, entry in enumerate(attribute.ints or [attribute.i]):
                        if entry != -1:
                            yield Slot("attribute", (node.name, attribute.name), at), abs(entry)

    def _infer(self, plan: Plan) -> tuple[dict[str, Shape], dict[str, int]]:
        model = deepcopy(self._skeleton)
        self.set_attributes(model, plan)
        shapes, changed = dict(self._given_shapes), {slot.owner for slot in plan}
        for source, declared, held in self._top_level:
            if source.index not in changed:
                continue
            shapes[source.name] = shape = self.shape_of(source, plan)
            if held:
                tensor = numpy_helper.from_array(self.entries_of(source, plan), source.name)
                model.graph.initializer[declared].CopyFrom(tensor)
            else:
                dims = model.graph.input[declared].type.tensor_type.shape.dim
                for dim, size in zip(dims, shape, strict=True):
                    dim.dim_value = size
        nodes = model.graph.node
        inferred = (with_types(model) or model).graph.value_info
        shapes |= {i.name: s for i in inferred if (s := static_shape(i.type)) is not None}
        return shapes, {nodes[at].name: violations(nodes[at], shapes) for at in self._ruled}

    @cached_property
    def _ruled(self) -> list[int]:
        return [at for at, node in enumerate(self._skeleton.graph.node) if has_rule(node)]

    @cached_property
    def _given_shapes(self) -> dict[str, Shape]:
        return {source.name: source.shape for source, _, _ in self._top_level}

    @cached_property
    def _results(self) -> dict[str, list[str]]:
        """Each node's results that have a known shape and are not empty, and must stay so."""
        shapes = self.before[0]
        return {
            node.name: [name for name in node.output if 0 not in shapes.get(name, (0,))]
            for node in self._skeleton.graph.node
        }

    @cached_property
    def _top_level(self) -> list[tuple[Source, int, bool]]:
        """The sources of the main graph, their places in the skeleton, and if they hold data."""
        graph = self.case.model.graph
        names = {tensor.name for tensor in graph.initializer}
        names |= {node.output[0] for node in graph.node if constant_tensor(node) is not None}
        names |= {info.name for info in graph.input if info.type.HasField("tensor_type")}
        found, counts = [], {True: 0, False: 0}
        for source in self.sources:
            if source.name in names:
                names.remove(source.name)
                held = source.index in self.structural
                found.append((source, counts[held], held))
                counts[held] += 1
        return found

    @cached_property
    def _skeleton(self) -> ModelProto:
        """The model with inputs of static shape for all its data, and no other size declared."""
        whole = self.case.model
        model = ModelProto(ir_version=max(4, whole.ir_version), opset_import=whole.opset_import)
        model.functions.extend(whole.functions)
        graph = model.graph
        for source, _, held in self._top_level:
            if held:
                array = self.structural[source.index]
                graph.initializer.append(numpy_helper.from_array(array, source.name))
            else:
                kind = source.tensor.data_type
                graph.input.append(helper.make_tensor_value_info(source.name, kind, source.shape))
        graph.input.extend(i for i in whole.graph.input if not i.type.HasField("tensor_type"))
        graph.sparse_initializer.extend(whole.graph.sparse_initializer)
        graph.node.extend(node for node in whole.graph.node if constant_tensor(node) is None)
        for body in list(walk.all_graphs(model))[1:]:
            del body.value_info[:]
            for info in (*body.input, *body.output):
                for dim in info.type.tensor_type.shape.dim:
                    dim.Clear()
        return model


def static_shape(declared: TypeProto) -> Shape | None:
    tensor = declared.tensor_type
    if shape := tuple(dim.dim_value for dim in tensor.shape.dim):
        known = 0 not in shape or all(dim.HasField("dim_value") for dim in tensor.shape.dim)
        return shape if known else None
    return () if tensor.HasField("shape") else None
