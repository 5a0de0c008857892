"""Chooses the tolerance for each tensor: the user's, or one that fits its precision."""

from collections.abc import Iterator

from onnx import NodeProto, TensorProto

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.immutable import immutable
from reducer.oracle.compare import Tolerance
from reducer.run_cache import run_cache

# Healthy float32 models need at most 2e-5 and real bugs at least 1e-2; healthy float16 needs 1e-3.
FLOAT32 = 1e-3
_NARROW: dict[int, float] = {TensorProto.FLOAT16: 3e-2, TensorProto.BFLOAT16: 1e-1}
_NUMPY_RTOL, _NUMPY_ATOL = 1e-5, 1e-8


@immutable
class Tolerances:
    rtol: float | None = None
    atol: float | None = None

    def for_outputs(self, case: Case) -> dict[str, Tolerance]:
        if self.rtol is not None or self.atol is not None:
            given = Tolerance(
                _NUMPY_RTOL if self.rtol is None else self.rtol,
                _NUMPY_ATOL if self.atol is None else self.atol,
            )
            return dict.fromkeys(case.output_names, given)
        narrow = _narrow_tensors(case)
        return {name: Tolerance(narrow.get(name, FLOAT32)) for name in case.output_names}


@run_cache(2)
def _narrow_tensors(case: Case) -> dict[str, float]:
    """The tolerance of each tensor that has a 16-bit float type among its ancestors."""
    graph = case.model.graph
    types = {info.name: info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)}
    types.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
    narrow = {name: _NARROW[code] for name, code in types.items() if code in _NARROW}
    in_functions = {
        function.name: [code for node in function.node for code in _types_made(node)]
        for function in case.model.functions
    }
    for node in graph.node:
        codes = [*_types_made(node), *in_functions.get(node.op_type, ())]
        found = [_NARROW[code] for code in codes if code in _NARROW]
        if narrow:
            found += [narrow[name] for name in walk.reads(node) if name in narrow]
        if found:
            narrow.update(dict.fromkeys(node.output, max(found)))
    return narrow


def _types_made(node: NodeProto) -> Iterator[int]:
    """The element types that a node brings in by its attributes."""
    for attribute in node.attribute[:]:
        if attribute.name in ("to", "dtype", "output_dtype"):
            yield attribute.i
        elif attribute.HasField("t"):
            yield attribute.t.data_type
        elif attribute.HasField("g"):
            yield from (tensor.data_type for tensor in attribute.g.initializer)
            for inner in attribute.g.node:
                yield from _types_made(inner)
