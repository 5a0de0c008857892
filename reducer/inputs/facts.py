"""What can be known about a model's tensors without running it."""

from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from reducer.files.elements import Dims, declared_dims
from reducer.graph import walk
from reducer.graph.sources import constant_tensor
from reducer.graph.store import Array, is_stored
from reducer.graph.types import INFERENCE_ERRORS, with_functions_inlined

_LARGEST = 2**63 - 1
_LONGEST_SHAPE = 8


class Wiring:
    """The consumers and constants of all graphs. A name that a body reuses is not told apart."""

    def __init__(self, model: ModelProto) -> None:
        self.model = with_functions_inlined(model)
        self.nodes = list(walk.nested_nodes(self.model.graph.node))
        self.consumers: dict[str, list[tuple[NodeProto, int]]] = {}
        self.producer: dict[str, NodeProto] = {}
        self.constants = {tensor.name: tensor for tensor in self.model.graph.initializer}
        for node in self.nodes:
            for position, name in enumerate(node.input[:]):
                self.consumers.setdefault(name, []).append((node, position))
            self.producer.update(dict.fromkeys(node.output[:], node))
            for body in walk.bodies(node):
                self.constants.update((tensor.name, tensor) for tensor in body.initializer)
            if (tensor := constant_tensor(node)) is not None:
                self.constants[node.output[0]] = tensor

    def number(self, name: str) -> float | None:
        """The value of a constant that holds one finite number."""
        tensor = self.constants.get(name)
        if tensor is None or is_stored(tensor) or any(size != 1 for size in tensor.dims):
            return None
        array: Array = numpy_helper.to_array(tensor)
        if array.dtype.kind in "OUSc":
            return None
        value = float(array.reshape(-1)[0])
        return value if np.isfinite(value) else None

    def integers(self, name: str) -> list[int]:
        """The values of a small constant of integers; none for any other tensor."""
        maker = self.producer.get(name)
        tensor = self.constants.get(
            operand(maker, 0) if maker and maker.op_type == "Unsqueeze" else name
        )
        if tensor is None or is_stored(tensor) or tensor.data_type != TensorProto.INT64:
            return []
        return [int(each) for each in numpy_helper.to_array(tensor).flat[:_LONGEST_SHAPE]]


class Shapes:
    """The shapes of tensors for given shapes of the inputs. Inference runs only if need be."""

    def __init__(self, wiring: Wiring, inputs: Mapping[str, Dims]) -> None:
        self.wiring, self.inputs = wiring, inputs

    def of(self, name: str) -> Dims | None:
        if name in self.inputs:
            return self.inputs[name]
        if name in self.wiring.constants:
            return tuple(self.wiring.constants[name].dims)
        declared = self._inferred[0].get(name) if name else None
        return None if declared is None else declared_dims(declared)

    def operand(self, node: NodeProto, position: int) -> Dims | None:
        return self.of(operand(node, position))

    def size(self, node: NodeProto, position: int, axis: int) -> int | None:
        """The size of an operand along an axis, if it is known."""
        dims = self.operand(node, position) or ()
        size = dims[axis] if -len(dims) <= axis < len(dims) else None
        return size if isinstance(size, int) else None

    @property
    def consistent(self) -> bool:
        """Whether inference finds no contradiction, and no axis that a window used up."""
        types, accepted = self._inferred
        windowed = (n for n in self.wiring.nodes if n.op_type.endswith(("Conv", "Pool", "STFT")))
        return accepted and all(
            dim.dim_value > 0 or not dim.HasField("dim_value")
            for node in windowed
            for dim in types.get(result(node), TypeProto()).tensor_type.shape.dim[1:]
        )

    @cached_property
    def _inferred(self) -> tuple[dict[str, TypeProto], bool]:
        model = deepcopy(self.wiring.model)
        for info in model.graph.input:
            if info.name in self.inputs and info.type.HasField("tensor_type"):
                element = info.type.tensor_type.elem_type
                dims = [
                    min(d, _LARGEST) if isinstance(d, int) else d for d in self.inputs[info.name]
                ]
                info.type.CopyFrom(helper.make_tensor_type_proto(element, dims))
        for strict in (True, False):
            try:
                inferred = onnx.shape_inference.infer_shapes(
                    model, strict_mode=strict, data_prop=True
                )
            except INFERENCE_ERRORS:
                continue
            graphs = walk.all_graphs(inferred)
            infos = (info for g in graphs for info in (*g.input, *g.value_info, *g.output))
            return {info.name: info.type for info in infos}, strict
        return {}, False


def operand(node: NodeProto, position: int) -> str:
    return str(node.input[position]) if position < len(node.input) else ""


def result(node: NodeProto) -> str:
    return str(node.output[0]) if node.output else ""


def setting(node: NodeProto, name: str, default: int = 0) -> int:
    """An integer attribute."""
    return next((int(each.i) for each in node.attribute if each.name == name), default)
