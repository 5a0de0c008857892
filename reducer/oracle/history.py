"""The inputs that a compiled model is given first, for a failure that only a second run shows."""

import numpy as np
from onnx import TypeProto

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.recording import Recording
from reducer.graph.store import Array, Value
from reducer.run_cache import run_cache


@run_cache(2)
def with_earlier_inputs(case: Case, earlier: Recording) -> Case:
    """Each input gets what its tensor held in `earlier`, a run of the whole model."""
    inputs = {}
    for info in walk.fed_inputs(case.model.graph):
        now = case.store.get_value(case.inputs[info.name])
        before = earlier.value(info.name) if earlier.has(info.name) else _reversed(now)
        if isinstance(now, np.ndarray) and isinstance(before, np.ndarray):
            before = _fitted(before, now, info.type)
        inputs[info.name] = case.store.put_value(before)
    return case.with_model(case.model, inputs)


def _reversed(value: Value) -> Value:
    """Other values that are just as valid."""
    return np.flip(value).copy() if isinstance(value, np.ndarray) and value.ndim else value


def _fitted(before: Array, now: Array, declared: TypeProto) -> Array:
    """Cropped or repeated along the axes whose size an edit has fixed. Open sizes stay."""
    if before.dtype != now.dtype or not before.size:
        return before if before.dtype == now.dtype else now
    if before.ndim != now.ndim:
        return np.resize(before, now.shape)
    for axis, dim in enumerate(declared.tensor_type.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            before = before.take(np.arange(now.shape[axis]), axis, mode="wrap")
    return before
