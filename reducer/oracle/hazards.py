"""Finds undefined behaviour, on which backends may rightly differ, in a recorded case."""

from collections.abc import Callable, Iterator

import numpy as np
from onnx import NodeProto, helper

from reducer.graph import walk
from reducer.graph.dtypes import integer_range, is_float, is_integer
from reducer.graph.recording import Recording
from reducer.graph.store import Array, arrays_in


def undefined_behaviour(recording: Recording) -> dict[str, str]:
    """What each top-level node does that ONNX leaves undefined."""
    if recording.made_up:
        return {}
    found = {}
    for name, node in recording.flow.nodes.items():
        rule = _RULES.get(node.op_type) if node.domain in walk.STANDARD_DOMAINS else None
        tensors = [*node.input[:2], *node.output[:1]]
        if node.op_type == "Loop" and not any(node.input[:2]):  # runtimes heed the body anyway
            found[name] = "a loop with neither a trip count nor a condition"
        if rule and all(map(recording.has, tensors)):
            values = [array for tensor in tensors for array in arrays_in(recording.value(tensor))]
            if len(values) == len(tensors) and (hazard := next(rule(node, *values), None)):
                found[name] = hazard
    return found


def nonfinite_tensors(recording: Recording) -> Iterator[str]:
    """The computed tensors that hold NaN or infinity, in graph order."""
    for name in recording.flow.producer:
        arrays = arrays_in(recording.computed.get(name))
        if any(is_float(array.dtype) and not np.isfinite(array).all() for array in arrays):
            yield name


def _division(node: NodeProto, a: Array, b: Array, result: Array) -> Iterator[str]:
    if is_integer(b.dtype) and result.size:
        if (b == 0).any():
            yield "an integer division by zero"
        elif b.dtype.kind == "i" and ((a == integer_range(a.dtype)[0]) & (b == -1)).any():
            yield "an integer division that overflows"


def _cast(node: NodeProto, source: Array, *rest: Array) -> Iterator[str]:
    target = rest[-1].dtype
    if is_float(source.dtype) and is_integer(target):
        low, high = integer_range(target)
        whole = np.trunc(source.astype(np.float64))
        if not ((whole >= low) & (whole < high + 1)).all():
            yield "a cast of NaN or of a value out of range"


def _power(node: NodeProto, base: Array, exponent: Array, result: Array) -> Iterator[str]:
    if is_integer(base.dtype):
        with np.errstate(all="ignore"):
            exact = np.power(base.astype(np.float64), exponent.astype(np.float64))
        if not (np.abs(exact) <= integer_range(base.dtype)[1]).all():
            yield "an integer power out of range"


def _indexing(node: NodeProto, data: Array, indices: Array, result: Array) -> Iterator[str]:
    settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if not indices.size or not data.ndim:
        return
    if node.op_type.endswith("ND"):
        first = settings.get("batch_dims", 0)
        sizes = np.array(data.shape[first : first + indices.shape[-1]])
    else:
        sizes = np.array(data.shape[settings.get("axis", 0)])
    if ((indices < -sizes) | (indices >= sizes)).any():
        yield "an index out of range"
    elif node.op_type.startswith("Scatter") and settings.get("reduction", b"none") == b"none":
        wrapped = indices % sizes
        if node.op_type == "ScatterND":
            rows = wrapped.reshape(-1, indices.shape[-1])
            repeated = len(np.unique(rows, axis=0)) < len(rows)
        else:
            axis = settings.get("axis", 0)
            repeated = bool((np.diff(np.sort(wrapped, axis), axis=axis) == 0).any())
        if repeated:
            yield "two writes to one element"


_INDEXING = ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND")
_RULES: dict[str, Callable[..., Iterator[str]]] = {
    "Div": _division,
    "Mod": _division,
    "Cast": _cast,
    "CastLike": _cast,
    "Pow": _power,
    **dict.fromkeys(_INDEXING, _indexing),
}
