"""What holds for each node and tensor of a model, whatever its inputs are."""

import contextlib
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    helper,
    numpy_helper,
    shape_inference,
)

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.loops import Evaluate
from reducer.graph.operands import schema_of
from reducer.graph.recording import RANDOM_OPERATORS
from reducer.graph.store import Array, Value, element_type
from reducer.graph.types import INFERENCE_ERRORS, with_types
from reducer.run_cache import run_cache

FEW_ELEMENTS = 256
"""The most that a shape, a list of axes or their like can hold."""


class Declined(Exception):
    """The rewrite does not suit this node, or needs something of it that is not known."""


@dataclass(eq=False)
class Tensor:
    name: str
    type: TypeProto = field(default_factory=TypeProto)
    load: Callable[[], Value] | None = None
    """Only a constant has it."""
    producer: "Site | None" = None
    readers: "list[Site]" = field(default_factory=list)
    is_output: bool = False

    @property
    def element(self) -> int:
        """0 where it is unknown, as it is for a sequence."""
        return self.type.tensor_type.elem_type

    @property
    def dtype(self) -> np.dtype[np.generic]:
        require(self.element)
        return np.dtype(helper.tensor_dtype_to_np_dtype(self.element))

    @property
    def has_rank(self) -> bool:
        return self.type.tensor_type.HasField("shape")

    @property
    def shape(self) -> list[int | None]:
        """None stands for a size that is open."""
        require(self.has_rank)
        dims = self.type.tensor_type.shape.dim
        return [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in dims]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return self.has_rank and None not in self.shape

    @property
    def sizes(self) -> list[int]:
        return [self.size(axis) for axis in range(self.rank)]

    def size(self, axis: int) -> int:
        if (size := self.shape[axis]) is None:
            raise Declined
        return size

    @property
    def value(self) -> Array:
        if not isinstance(value := self.load() if self.load else None, np.ndarray):
            raise Declined
        return value


@dataclass(eq=False)
class Site:
    """A node with its tensors, of which an omitted one is None."""

    node: NodeProto
    operands: list[Tensor | None]
    results: list[Tensor | None]

    @property
    def feeders(self) -> "list[Site]":
        made = (each.producer for each in self.operands if each)
        return [each for each in made if each and not walk.is_constant(each.node)]

    @property
    def readers(self) -> "list[Site]":
        return [reader for each in self.results if each for reader in each.readers]


def require(condition: object) -> None:
    if not condition:
        raise Declined


@run_cache(3)
def sites_of(case: Case, evaluate: Evaluate) -> dict[str, Site]:
    """By the node's name, bodies included. Local functions have no types, and so no sites."""
    return _Survey(case, evaluate).sites


def inferred(
    node: NodeProto, operands: Sequence[Tensor], model: ModelProto
) -> dict[str, TypeProto]:
    """The types of a node's results. Declines what is not valid in the model's opset."""
    if (schema := schema_of(node, model)) is None or schema.deprecated:
        raise Declined
    types = {each.name: each.type for each in operands}
    data = {
        each.name: numpy_helper.from_array(each.value)
        for each in operands
        if each.load and each.is_static and np.prod(each.sizes) <= FEW_ELEMENTS
    }
    try:
        return shape_inference.infer_node_outputs(
            schema, node, types, data, None, list(model.opset_import), model.ir_version
        )
    except INFERENCE_ERRORS:
        raise Declined from None


class _Survey:
    """One walk over the model. A run adds only what is the same in every run."""

    def __init__(self, case: Case, evaluate: Evaluate) -> None:
        self._case, self._evaluate = case, evaluate
        self.sites: dict[str, Site] = {}
        bare = _without_claims(case)
        self._visit(case.model.graph, (with_types(bare) or bare).graph, ChainMap())

    @cached_property
    def _recorded(self) -> Mapping[str, Value]:
        return self._evaluate(self._case) or {}

    @cached_property
    def _ranks_hold(self) -> bool:
        graph = self._case.model.graph
        return all(info.type.tensor_type.HasField("shape") for info in graph.input) and not any(
            node.op_type in ("If", "Loop")
            or (node.op_type == "Squeeze" and len(node.input) + len(node.attribute) == 1)
            for node in graph.node
        )

    def _visit(self, graph: GraphProto, typed: GraphProto, outer: ChainMap[str, Tensor]) -> None:
        is_main, store = graph is self._case.model.graph, self._case.store
        types = {info.name: info.type for info in (*typed.value_info, *typed.output, *typed.input)}
        known = outer.new_child(
            {name: Tensor(name, types.get(name, TypeProto())) for name in walk.defined_in(graph)}
        )

        def hold(name: str, tensor: TensorProto) -> None:
            known[name].type = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
            known[name].load = lambda: store.get(tensor)

        for tensor in _fixed_initializers(graph, self._case.model):
            hold(tensor.name, tensor)
        for info in graph.input if is_main else ():
            _hold_if_empty(known[info.name])
        for node, typed_node in zip(graph.node, typed.node, strict=True):
            operands = [known[name] if name else None for name in node.input]
            site = Site(node, operands, [known[name] if name else None for name in node.output])
            self.sites[node.name] = site
            for name in dict.fromkeys(walk.reads(node)):
                known[name].readers.append(site)
            for name in walk.writes(node):
                known[name].producer = site
            if (value := _constant_of(node)) is not None:
                hold(node.output[0], value)
            elif is_main:
                self._complete(site)
            for body, typed_body in zip(walk.bodies(node), walk.bodies(typed_node), strict=True):
                self._visit(body, typed_body, known)
        for info in graph.output:
            known[info.name].is_output = True

    def _complete(self, site: Site) -> None:
        """Inference of the whole model loses track behind computed shapes and custom operators."""
        node, operands = site.node, [each for each in site.operands if each]
        is_constant, again = _is_constant(site), {}
        results = [each for each in site.results if each]
        if not (walk.bodies(node) or all(each.is_static for each in results)):
            with contextlib.suppress(Declined):
                again = inferred(node, operands, self._case.model)
        for result in results:
            other = Tensor("", again.get(result.name, TypeProto()))
            result.type = max(result, other, key=_detail).type
            if is_constant:
                result.load = self._loader(result.name)
            unsettled = not (result.is_static if is_constant else result.has_rank)
            if unsettled and result.type.WhichOneof("value") in (None, "tensor_type"):
                self._type_from_run(result)
            _hold_if_empty(result)

    def _loader(self, name: str) -> Callable[[], Value]:
        return lambda: self._recorded.get(name)

    def _type_from_run(self, tensor: Tensor) -> None:
        if isinstance(value := self._recorded.get(tensor.name), np.ndarray):
            open_sizes = [None] * value.ndim if self._ranks_hold else None
            shape = value.shape if tensor.load else open_sizes
            tensor.type = helper.make_tensor_type_proto(element_type(value), shape)


def _hold_if_empty(tensor: Tensor) -> None:
    if tensor.is_static and 0 in tensor.sizes:
        tensor.load = lambda: np.zeros(tensor.sizes, tensor.dtype)


def _without_claims(case: Case) -> ModelProto:
    """Exporters leave stale sizes on inner tensors, and a caller may replace an input's default."""
    model = case.copy_model()
    for graph in walk.all_graphs(model):
        del graph.value_info[:]
        for info in graph.output:
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")
    fixed = {tensor.name for tensor in _fixed_initializers(model.graph, model)}
    walk.remove(model.graph.initializer, lambda tensor: tensor.name not in fixed)
    return model


def _fixed_initializers(graph: GraphProto, model: ModelProto) -> list[TensorProto]:
    defaults = {info.name for info in graph.input} if model.ir_version >= 4 else set()
    return [tensor for tensor in graph.initializer if tensor.name not in defaults]


def _constant_of(node: NodeProto) -> TensorProto | None:
    if (
        walk.is_constant(node)
        and node.attribute
        and node.attribute[0].type == AttributeProto.TENSOR
    ):
        return node.attribute[0].t
    return walk.listed_constant(node)


def _is_constant(site: Site) -> bool:
    node, operands = site.node, [each for each in site.operands if each]
    if walk.is_standard(node, "Shape", "Size") and operands[0].is_static:
        return True
    draws = node.op_type in RANDOM_OPERATORS or node.op_type == "Dropout"
    plain = node.domain in walk.STANDARD_DOMAINS and not (draws or walk.bodies(node))
    return plain and all(each.load for each in operands)


def _detail(tensor: Tensor) -> tuple[bool, bool, int]:
    sizes = sum(size is not None for size in tensor.shape) if tensor.has_rank else 0
    return bool(tensor.element), tensor.has_rank, sizes
