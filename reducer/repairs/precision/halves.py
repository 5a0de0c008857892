"""Writes a model in float16 or bfloat16, but for some nodes.

A tensor exists in each type that a reader wants. So a value passes from one kept node to the next
unrounded, and a weight is cast when the model is written, not when it runs.
"""

from collections.abc import Iterator, Set
from copy import deepcopy
from functools import cached_property

import ml_dtypes
import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, defs, helper

from reducer.graph import walk
from reducer.graph.element_types import spread
from reducer.graph.operands import schema_of, structural_operands
from reducer.graph.recording import RANDOM_OPERATORS
from reducer.graph.store import Array, Store
from reducer.repairs.precision.preparation import drop_unused_weights, float_tensors, outputs_of

_SIZES = ("Shape", "Size")
_SOURCES = ("Cast", "Constant", "ConstantOfShape")
"""They make a tensor of any type from no float, and so need no choice."""
_FIXED = RANDOM_OPERATORS | {"QuantizeLinear", "DequantizeLinear"}
"""Their schemas do not say which types go together."""


class Halves:
    def __init__(self, model: ModelProto, code: int, store: Store) -> None:
        self.model, self.code, self._store = model, code, store
        self.floats = float_tensors(model)
        self.operands: dict[str, list[int]] = {}
        """For each convertible node, the positions that change their type."""
        self.results: dict[str, list[int]] = {}
        self.convertible: dict[str, NodeProto] = {}
        self.unconvertible: list[NodeProto] = []
        """They compute in float32, and have no other form in the model's opset."""
        self.sizing = _computing_sizes(model) & self.floats
        """Tensors that stay in float32, as sizes other than those tried must come out exact too."""
        for node in walk.all_nodes(model):
            self._consider(node)

    def write(self, kept: Set[str]) -> ModelProto:
        model = deepcopy(self.model)
        writer = _Writer(self, self.convertible.keys() - kept)
        for graph in reversed(list(walk.all_graphs(model))):  # bodies before their holders
            writer.rewrite(graph)
        drop_unused_weights(model)
        return model

    def twin(self, node: NodeProto, taken: set[str]) -> tuple[list[NodeProto], list[TensorProto]]:
        nodes, twin = [], deepcopy(node)
        for at in self.operands[node.name]:
            nodes += self.rounding(node.input[at], taken)
            twin.input[at] = nodes[-1].output[0]
        twin.name = ""
        twin.output[:] = [name and walk.fresh_name(name, taken) for name in node.output]
        return [*nodes, twin, *self.rounding(twin.output[0], taken)], []

    def left_out(self) -> list[str]:
        kinds = ", ".join(sorted({node.op_type for node in self.unconvertible}))
        said = f"These operators cannot be converted, and are in float32 too: {kinds}."
        return [said] * bool(kinds)

    def rounding(self, name: str, taken: set[str]) -> list[NodeProto]:
        half, back = (walk.fresh_name(f"rounded{len(taken)}", taken) for _ in range(2))
        return [cast(name, half, self.code), cast(half, back, TensorProto.FLOAT)]

    @cached_property
    def weights(self) -> dict[str, TensorProto]:
        """The float32 initializers that nobody feeds, and the values of constants."""
        fed = {info.name for graph in walk.all_graphs(self.model) for info in graph.input}
        held = {t.name: t for graph in walk.all_graphs(self.model) for t in graph.initializer}
        for node in walk.all_nodes(self.model):
            if walk.is_standard(node, "Constant", "ConstantOfShape") and self._may_make_half(node):
                zero = helper.make_tensor("", TensorProto.FLOAT, [1], [0.0])
                given = node.attribute[0].t if node.attribute else zero
                held[node.output[0]] = walk.listed_constant(node) or given
        return {n: t for n, t in held.items() if t.data_type == TensorProto.FLOAT and n not in fed}

    @cached_property
    def narrow_weights(self) -> dict[str, TensorProto]:
        store, dtype = self._store, np.dtype(helper.tensor_dtype_to_np_dtype(self.code))
        return {n: store.put(_narrowed(store.get(t), dtype)) for n, t in self.weights.items()}

    def source_in_half(self, node: NodeProto, target: str) -> NodeProto | None:
        """A node like this one that makes its tensor in half, if it is one of `_SOURCES`."""
        if walk.is_standard(node, "Cast"):
            return cast(node.input[0], target, self.code)
        if not walk.is_standard(node, *_SOURCES) or node.output[0] not in self.weights:
            return None
        value = self.narrow_weights[node.output[0]]
        return helper.make_node(node.op_type, node.input, [target], value=value)

    def _consider(self, node: NodeProto) -> None:
        moves_only = "Sequence" in node.op_type or "Optional" in node.op_type or walk.bodies(node)
        if moves_only or walk.is_standard(node, *_SIZES, *_SOURCES):
            return
        if self.floats.isdisjoint((*node.input, *node.output)) or self.sizing & {*node.output}:
            return
        is_fixed = node.domain not in walk.STANDARD_DOMAINS or node.op_type in _FIXED
        if not is_fixed and (schema := schema_of(node, self.model)):
            structural = structural_operands(node)
            kinds = [each.type_str for each in spread(schema.inputs, len(node.input))]
            narrowing = self._allowing_half(schema).intersection(
                kind
                for kind, name in zip(kinds, node.input, strict=False)
                if name in self.floats and name not in structural
            )
            if narrowing:
                made = [each.type_str for each in spread(schema.outputs, len(node.output))]
                self.convertible[node.name] = node
                self.operands[node.name] = _positions(node.input[:], kinds, narrowing)
                self.results[node.name] = _positions(node.output[:], made, narrowing)
                self.floats.update(node.input[at] for at in self.operands[node.name])
                self.floats.update(node.output[at] for at in self.results[node.name])
                return
        self.unconvertible.append(node)

    def _allowing_half(self, schema: defs.OpSchema) -> set[str]:
        half = f"tensor({TensorProto.DataType.Name(self.code).lower()})"
        kinds = schema.type_constraints
        return {each.type_param_str for each in kinds if half in each.allowed_type_strs}

    def _may_make_half(self, node: NodeProto) -> bool:
        schema = schema_of(node, self.model)
        return bool(schema and schema.outputs[0].type_str in self._allowing_half(schema))


class _Writer:
    """The float32 form of a tensor has its name. Where there is none, the half has."""

    def __init__(self, halves: Halves, converted: Set[str]) -> None:
        self._halves, self._converted = halves, converted
        self._taken = walk.tensor_names(halves.model)
        self._node_names = {node.name for node in walk.all_nodes(halves.model)}
        nodes = halves.convertible
        self._made_half = {nodes[n].output[at] for n in converted for at in halves.results[n]}
        self._wanted_half = {nodes[n].input[at] for n in converted for at in halves.operands[n]}
        self._wanted_wide = outputs_of(halves.model).union(
            name
            for node in walk.all_nodes(halves.model)
            for at, name in enumerate(node.input)
            if not self._reads_half(node, at) and not walk.is_standard(node, *_SIZES)
        )
        casts = (n.output[0] for n in walk.all_nodes(halves.model) if walk.is_standard(n, "Cast"))
        optional = self._made_half.union(halves.weights, casts)
        suffix = "_bf16" if halves.code == TensorProto.BFLOAT16 else "_fp16"
        self._half = {
            name: name
            if name in optional and name not in self._wanted_wide
            else walk.fresh_name(name + suffix, self._taken)
            for name in sorted(self._made_half | self._wanted_half)
        }

    def rewrite(self, graph: GraphProto) -> None:
        halves, nodes = self._halves, list[NodeProto]()
        sparse = [each.values.name for each in graph.sparse_initializer]
        held = {tensor.name: tensor for tensor in graph.initializer}
        for name in dict.fromkeys([*(info.name for info in graph.input), *held, *sparse]):
            if name in self._half and name in halves.weights:
                narrow = held[name] if self._half[name] == name else graph.initializer.add()
                narrow.CopyFrom(halves.narrow_weights[name])
                narrow.name = self._half[name]
            elif name in self._half:
                nodes.append(self._named(cast(name, self._half[name], halves.code)))
        nodes += [made for node in graph.node for made in self._rewritten(node)]
        del graph.node[:]
        graph.node.extend(nodes)
        for info in graph.value_info:
            if self._half.get(info.name) == info.name:
                info.type.tensor_type.elem_type = halves.code

    def _rewritten(self, node: NodeProto) -> Iterator[NodeProto]:
        for at, name in enumerate(node.input):
            if self._reads_half(node, at):
                node.input[at] = self._half[name]
        results = [name for name in node.output if name in self._half]
        if results and (half := self._halves.source_in_half(node, self._half[results[0]])):
            if half.output == node.output:
                half.name = node.name
            yield from [half] if half.output == node.output else [node, self._named(half)]
            return
        node.output[:] = [self._half[n] if n in self._made_half else n for n in node.output]
        yield node
        for name in results:
            if name not in self._made_half:
                yield self._named(cast(name, self._half[name], self._halves.code))
            elif self._half[name] != name:
                yield self._named(cast(self._half[name], name, TensorProto.FLOAT))

    def _reads_half(self, node: NodeProto, at: int) -> bool:
        if walk.is_standard(node, "Cast", *_SIZES):
            return node.input[at] in self._made_half
        return node.name in self._converted and at in self._halves.operands[node.name]

    def _named(self, node: NodeProto) -> NodeProto:
        node.name = walk.fresh_name(f"{node.op_type}_{node.output[0]}", self._node_names)
        return node


def cast(source: str, target: str, code: int) -> NodeProto:
    return helper.make_node("Cast", [source], [target], to=code)


def _narrowed(array: Array, dtype: np.dtype) -> Array:
    """A mask stays finite and an epsilon stays above zero, which is all that either is for."""
    limits = ml_dtypes.finfo(dtype)
    size = np.clip(np.abs(array), float(limits.smallest_subnormal), float(limits.max))
    ordinary = np.isfinite(array) & (array != 0)
    return np.asarray(np.where(ordinary, np.copysign(size, array), array)).astype(dtype)


def _positions(names: list[str], kinds: list[str], among: set[str]) -> list[int]:
    return [at for at, kind in enumerate(kinds) if names[at] and kind in among]


def _computing_sizes(model: ModelProto) -> set[str]:
    """The tensors on the way from sizes to a shape, a scale or a bound, with no data mixed in."""
    nodes = list(walk.all_nodes(model))
    data = {info.name for graph in walk.all_graphs(model) for info in walk.fed_inputs(graph)}
    for node in nodes:
        if not walk.is_standard(node, *_SIZES) and not data.isdisjoint(walk.reads(node)):
            data.update(walk.writes(node))
    needed: set[str] = set()
    for node in reversed(nodes):
        needed.update(name for name in structural_operands(node) if name not in data)
        if not walk.is_standard(node, *_SIZES) and not needed.isdisjoint(node.output):
            needed.update(filter(None, node.input))
    return needed
