"""The declared types of tensors: from values, from inference, and after a rewrite."""

from collections.abc import Mapping
from copy import deepcopy

import onnx
from onnx import ModelProto, TypeProto, helper, inliner

from reducer.graph import walk
from reducer.graph.store import Value, element_type

INFERENCE_ERRORS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    ValueError,  # these three are how C++ exceptions of other classes arrive
    IndexError,
    RuntimeError,
)


def with_types(model: ModelProto, *, strict: bool = False) -> ModelProto | None:
    """The model with all the types that can be inferred; None if inference objects."""
    try:
        return onnx.shape_inference.infer_shapes(model, strict, strict, data_prop=True)
    except INFERENCE_ERRORS:
        return None


def with_functions_inlined(model: ModelProto) -> ModelProto:
    """A function has no types of its own, as each call may give it others."""
    try:
        return inliner.inline_local_functions(model) if model.functions else model
    except INFERENCE_ERRORS:
        return model


def infer_types(model: ModelProto) -> dict[str, TypeProto]:
    """What is declared or can be inferred for each top-level tensor. Often incomplete."""
    graph = (with_types(model) or model).graph
    return {info.name: info.type for info in (*graph.value_info, *graph.input, *graph.output)}


def type_of(value: Value, inferred: TypeProto | None = None) -> TypeProto | None:
    """The static type of a value. Optionals, maps and empty sequences need `inferred`."""
    if inferred is not None and inferred.WhichOneof("value") in ("optional_type", "map_type"):
        return inferred
    if isinstance(value, list):
        if not value or isinstance(value[0], list) or value[0] is None:
            return inferred if inferred and inferred.HasField("sequence_type") else None
        item = helper.make_tensor_type_proto(element_type(value[0]), None)
        return helper.make_sequence_type_proto(item)
    if value is None:
        return None
    return helper.make_tensor_type_proto(element_type(value), value.shape)


def innermost(declared: TypeProto) -> TypeProto:
    """The type within any sequences and optionals."""
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    return declared


def is_dynamic(declared: TypeProto) -> bool:
    return any(not dim.HasField("dim_value") for dim in declared.tensor_type.shape.dim)


def conforms(value: Value, declared: TypeProto) -> bool:
    """Whether a tensor has the declared rank and sizes. Other values are not examined."""
    if isinstance(value, list) or value is None or not declared.tensor_type.HasField("shape"):
        return True
    dims = declared.tensor_type.shape.dim
    return len(dims) == value.ndim and all(
        not dim.HasField("dim_value") or dim.dim_value in (size, -1)
        for dim, size in zip(dims, value.shape, strict=True)
    )


def retype(model: ModelProto, known: Mapping[str, Value] | None = None) -> bool:
    """Declare the outputs anew after a rewrite, in place; False if the model is inconsistent.

    An output that inference cannot settle takes its type from `known`, or else keeps its old rank
    with unknown sizes. Inner declarations are dropped, as they may no longer hold.
    """
    graph = model.graph
    before = [_without_sizes(info.type) for info in graph.output]
    for each in walk.all_graphs(model):
        del each.value_info[:]
    for info in graph.output:
        info.ClearField("type")
    if (typed := with_types(model, strict=True)) is None:
        return False
    types = {tensor.name: helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
             for tensor in graph.initializer}  # fmt: skip
    for info in (*typed.graph.output, *typed.graph.value_info, *typed.graph.input):
        if _is_complete(info.type):
            types[info.name] = info.type
    for info, old in zip(graph.output, before, strict=True):
        found = types.get(info.name)
        if known and info.name in known and (found is None or _has_unnamed_size(found)):
            found = type_of(known[info.name], found) or found
        info.type.CopyFrom(found or old)
        for dim in info.type.tensor_type.shape.dim:
            if is_invented(dim.dim_param):
                dim.Clear()
    return True


def is_invented(symbol: str) -> bool:
    """Whether shape inference made up this name for a size that it does not know."""
    return symbol.startswith("unk__")


def _has_unnamed_size(declared: TypeProto) -> bool:
    return any(
        dim.WhichOneof("value") is None or is_invented(dim.dim_param)
        for dim in declared.tensor_type.shape.dim
    )


def _is_complete(declared: TypeProto) -> bool:
    if declared.HasField("tensor_type"):
        return bool(declared.tensor_type.elem_type and declared.tensor_type.HasField("shape"))
    return declared.WhichOneof("value") is not None


def _without_sizes(declared: TypeProto) -> TypeProto:
    copy = deepcopy(declared)
    for dim in copy.tensor_type.shape.dim:
        dim.Clear()
    return copy
