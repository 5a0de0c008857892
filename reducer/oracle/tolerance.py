"""The plain tolerance of each output: the user's, or one that fits its precision.

It is cheap, and it is the first word: `noise.py` has the last.
"""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from onnx import TensorProto

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.element_types import types_brought_in
from reducer.graph.store import Array, Value
from reducer.oracle.compare import (
    Tolerance,
    apart,
    compare,
    flattened,
    is_inexact,
    typical_size,
    widened,
)
from reducer.run_cache import run_cache

# Healthy float32 models need at most 2e-5 and real bugs at least 1e-2; healthy float16 needs 1e-3.
FLOAT32 = 1e-3
_NARROW: dict[int, float] = {TensorProto.FLOAT16: 3e-2, TensorProto.BFLOAT16: 1e-1}
_NUMPY_RTOL, _NUMPY_ATOL = 1e-5, 1e-8


@dataclass(frozen=True)
class Tolerances:
    rtol: float | None = None
    atol: float | None = None
    share: float = FLOAT32
    """The share of its own size by which an element may be off, beyond what rounding explains."""

    @property
    def are_given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def floor(self, expected: Array, typical: float) -> Array:
        """No element is held closer than this. A small one may be a score, and not a blurred 0."""
        most, size = max(self.share / 100, 1e-6) * typical, np.abs(widened(expected))
        return np.where(size > 0, np.clip(size / 20, 1e-7 * typical, most), most)

    def for_outputs(self, case: Case) -> dict[str, Tolerance]:
        if self.are_given:
            given = Tolerance(
                _NUMPY_RTOL if self.rtol is None else self.rtol,
                _NUMPY_ATOL if self.atol is None else self.atol,
            )
            return dict.fromkeys(case.output_names, given)
        narrow = _narrow_tensors(case)
        return {name: Tolerance(narrow.get(name, FLOAT32)) for name in case.output_names}

    def is_in_doubt(self, expected: Value, got: Value) -> bool:
        """Whether an output that passes the plain tolerance could fail by its own noise."""
        expected, got = flattened(expected, got)
        if self.are_given or not (isinstance(expected, np.ndarray) and is_inexact(expected)):
            return False
        assert isinstance(got, np.ndarray)
        size = cache(partial(typical_size, expected, got))
        return any(
            compare(a, b, Tolerance(self.share, 0.0, self.floor(a, size())))
            for _, a, b in apart(expected, got, self.share)
        )


@run_cache(2)
def _narrow_tensors(case: Case) -> dict[str, float]:
    """The tolerance of each tensor that has a 16-bit float type among its ancestors."""
    graph = case.model.graph
    types = {info.name: info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)}
    types.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
    narrow = {name: _NARROW[code] for name, code in types.items() if code in _NARROW}
    functions = case.model.functions
    names = {each.name for each in functions}  # any may call any other
    in_functions = {
        code for each in functions for node in each.node for code in types_brought_in(node)
    }
    for node in graph.node:
        codes = [*types_brought_in(node), *(in_functions if node.op_type in names else ())]
        found = [_NARROW[code] for code in codes if code in _NARROW]
        if narrow:
            found += [narrow[name] for name in walk.reads(node) if name in narrow]
        if found:
            narrow.update(dict.fromkeys(node.output, max(found)))
    return narrow
