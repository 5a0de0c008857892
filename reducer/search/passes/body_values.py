"""What the tensors inside a body held, found by unwrapping it and evaluating the result."""

import numpy as np
import onnx
from onnx import FunctionProto, GraphProto, helper

from reducer.graph import walk
from reducer.graph.cut import drop_unused_functions
from reducer.graph.inline import inline_branch, inline_call, inline_trip, is_repeating
from reducer.graph.recording import Recording
from reducer.graph.scopes import MAIN, Scope, calls_of, scope_around, scope_at
from reducer.graph.sizes import static_shape
from reducer.graph.store import Array
from reducer.graph.surgery import Graph
from reducer.graph.types import INFERENCE_ERRORS
from reducer.run_cache import run_cache
from reducer.search.proposal import Scene

_NOT_NUMBERS = (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING)


def values_in(scene: Scene, key: tuple[str, int]) -> dict[str, Array]:
    """The tensors that a scope's nodes read and make, as on its first run or as if it ran.

    Where that cannot be evaluated, ones stand in for those whose shape can be inferred.
    """
    known = _known(scene)
    if key not in known:
        scope = scope_at(scene.case.model, key)
        known[key] = _made_up(scene, scope) | _observed(scene, scope)
    return known[key]


@run_cache(1)
def _known(scene: Scene) -> dict[tuple[str, int], dict[str, Array]]:
    return {}


def _observed(scene: Scene, scope: Scope) -> dict[str, Array]:
    recording = _lifted(scene, scope)
    if recording is None:
        return {}
    found = {}
    for node in scope.nodes:  # unwrapping renames some tensors, but no node
        if twin := recording.flow.nodes.get(node.name):
            names = zip((*node.input, *node.output), (*twin.input, *twin.output), strict=False)
            for name, new_name in names:
                value = recording.value(new_name) if recording.has(new_name) else None
                if isinstance(value, np.ndarray):
                    found[name] = value
    return found


def _lifted(scene: Scene, scope: Scope) -> Recording | None:
    """A recording in whose main graph the scope's nodes stand."""
    if scope.key == MAIN:
        return scene.recording
    name, outer = scope.key[0], scope.parent
    if isinstance(scope.proto, FunctionProto):
        calls = calls_of(scene.case.model, scope.proto)
        name = calls[0].name if calls else ""
        outer = scope_around(scene.case.model, name)
    recording = _lifted(scene, outer) if outer else None
    if recording is None or name not in recording.flow.nodes:
        return None
    case, node, inputs = recording.case, recording.flow.nodes[name], None
    if isinstance(scope.proto, FunctionProto):
        model = inline_call(case, name)
    elif walk.is_standard(node, "If"):
        model = inline_branch(case, name, scope.key[1])
    elif is_repeating(case, node) and (trip := inline_trip(recording, name, 0, scene.evaluate)):
        model, inputs = trip
    else:
        return None
    graph, wanted = model.graph, {each.name for each in scope.nodes}
    ends = [each for each in graph.node if each.name in wanted]
    del graph.output[:]
    graph.output.extend(
        helper.make_empty_tensor_value_info(t) for each in ends[-1:] for t in walk.writes(each)
    )
    Graph(Scope(graph, MAIN)).prune(wanted).export()
    drop_unused_functions(model)
    lifted = case.with_model(model, inputs)
    values = scene.evaluate(lifted) if ends else None
    return None if values is None else Recording(lifted, values)


def _made_up(scene: Scene, scope: Scope) -> dict[str, Array]:
    if not isinstance(scope.proto, GraphProto) or scope.parent is None:
        return {}
    try:
        inferred = onnx.shape_inference.infer_shapes(scene.case.model)
    except INFERENCE_ERRORS:
        inferred = scene.case.model
    found, each = {}, scope_at(inferred, scope.key)
    used = {name for node in scope.nodes for name in (*node.input, *node.output)}
    graphs = [s.proto for s in _outwards(each) if isinstance(s.proto, GraphProto)]
    for info in (i for g in graphs for i in (*g.input, *g.value_info, *g.output) if i.name in used):
        tensor, shape = info.type.tensor_type, static_shape(info.type)
        if shape is None and tensor.elem_type and info.name in scope.outputs:
            shape = tuple(dim.dim_value or 1 for dim in tensor.shape.dim)
        if shape is not None and tensor.elem_type not in _NOT_NUMBERS:
            one = np.ones((), helper.tensor_dtype_to_np_dtype(tensor.elem_type))
            found[info.name] = np.broadcast_to(one, shape)
    return found


def _outwards(scope: Scope) -> list[Scope]:
    return [scope, *(_outwards(scope.parent) if scope.parent else ())]
