"""Rewrites that need to know nothing of an operator but its schema."""

import math
from typing import Any

import numpy as np
from onnx import FunctionProto, NodeProto, TensorProto, helper, numpy_helper

from reducer.graph import walk
from reducer.graph.operands import structural_operands
from reducer.repairs.workarounds.builder import Builder, Results, Rewrite
from reducer.repairs.workarounds.sites import FEW_ELEMENTS, Declined, Tensor, require

_WIDER: dict[int, int] = {
    **dict.fromkeys((TensorProto.FLOAT16, TensorProto.BFLOAT16), TensorProto.FLOAT),
    **dict.fromkeys((TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8), TensorProto.INT32),
    **dict.fromkeys((TensorProto.INT16, TensorProto.UINT16), TensorProto.INT32),
    **dict.fromkeys((TensorProto.INT32, TensorProto.UINT32), TensorProto.INT64),
    TensorProto.FLOAT: TensorProto.DOUBLE,
}
_BOUND_TO_TYPE = (
    *("Cast", "CastLike", "BitCast", "BitShift", "QuantizeLinear", "DequantizeLinear", "Dropout"),
    *("Bernoulli", "Multinomial", "RandomNormalLike", "RandomUniformLike", "Shape", "Size"),
)
_UNSTABLE_BODIES = ("Softplus", "Mish", "ReduceLogSumExp", "LayerNormalization")
"""They overflow or cancel where a kernel does not, so these operators have spellings of our own."""


def _function_body(b: Builder) -> Results:
    require(b.operator not in _UNSTABLE_BODIES)
    function = _function_of(b)
    given = {each.name: each for each in b.node.attribute}
    known = dict(zip(function.input, b.operands, strict=False))
    for node in function.node:
        require(node.domain in walk.STANDARD_DOMAINS and not walk.bodies(node))
        attributes = {}
        for each in node.attribute:
            if each.ref_attr_name and each.ref_attr_name not in given:
                attributes[each.name] = b.get(each.ref_attr_name)
            else:
                attributes[each.name] = helper.get_attribute_value(
                    given[each.ref_attr_name] if each.ref_attr_name else each
                )
        operands = [known.get(name) for name in node.input]
        known.update(zip(node.output, _step(b, node, operands, attributes), strict=True))
    return [known.get(name) for name in function.output]


def _function_of(b: Builder) -> FunctionProto:
    """A body that was written for a later opset will do if all its nodes are valid in this one."""
    require(b.schema)
    schema: Any = b.schema  # its stubs lack what follows
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    require(versions)
    version = max(b.opset, min(versions))
    if schema.has_function:
        return FunctionProto.FromString(schema.get_function_with_opset_version(version))
    require(all(each.element for each in b.operands if each))
    types = [each.type.SerializeToString() if each else b"" for each in b.operands]
    try:
        text = schema.get_context_dependent_function_with_opset_version(
            version, b.node.SerializeToString(), types
        )
    except (ValueError, IndexError, RuntimeError):
        raise Declined from None
    require(text)
    return FunctionProto.FromString(text)


def _step(
    b: Builder, node: NodeProto, operands: list[Tensor | None], attributes: dict[str, object]
) -> list[Tensor]:
    """Plain Constants and Casts are known to more backends and opsets than the bodies' own."""
    if node.op_type == "Constant":
        ((name, value),) = attributes.items()
        require(value is not None and "string" not in name)
        if isinstance(value, TensorProto):
            return [b.constant(numpy_helper.to_array(value))]
        return [b.constant(value, np.int64 if "int" in name else np.float32)]
    if node.op_type == "CastLike" and operands[0] and operands[1]:
        if set(attributes.values()) <= {None}:
            return [b.cast(operands[0], operands[1].element)]
        return b.add("Cast", operands[:1], {**attributes, "to": operands[1].element})
    return b.add(node.op_type, operands, attributes, len(node.output))


def _wider(b: Builder) -> Results:
    narrow = b.operand(1 if b.operator == "Where" else 0).element
    require(narrow in _WIDER and b.schema and b.result.element and not walk.bodies(b.node))
    require(b.operator not in _BOUND_TO_TYPE)
    structural = structural_operands(b.node)
    return b.again(
        {
            at: b.cast(each, _WIDER[narrow])
            for at, each in enumerate(b.operands)
            if each and each.element == narrow and each.name not in structural
        }
    )


def _folded(b: Builder) -> Results:
    require(not walk.is_constant(b.node))
    return [each and b.constant(each.value) for each in b.site.results]


def _folded_if_small(b: Builder) -> Results:
    """Weights stay as they are, and with them what makes a model a quantized one."""
    require(all(math.prod(each.sizes) <= FEW_ELEMENTS for each in b.site.results if each))
    require(b.operator not in ("QuantizeLinear", "DequantizeLinear"))
    return _folded(b)


FUNCTION_BODY = Rewrite("is replaced by the function body that ONNX defines for it", _function_body)
WIDER = Rewrite("computes in a wider type, between Casts", _wider)
FOLDED = Rewrite("is replaced by its result, which is constant", _folded)
FOLDED_IF_SMALL = Rewrite("is replaced by its result, if small and constant", _folded_if_small)
