"""Reduces the insides of bodies and local functions, for faults that need their wrapper."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Literal, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.dataflow import Dataflow
from reducer.graph.inline import carried_count, is_repeating
from reducer.graph.loops import constant_node
from reducer.graph.ports import add_result, drop_operand, drop_result
from reducer.graph.scopes import MAIN, Scope, only_calls, scope_at, scopes_of
from reducer.graph.store import Array, Handle
from reducer.graph.surgery import Graph
from reducer.graph.types import type_of
from reducer.search.passes.body_values import values_in
from reducer.search.passes.unwrapping import settle_bodies
from reducer.search.proposal import Edit, Scene, each_of

_Key: TypeAlias = tuple[str, int]
_Filler: TypeAlias = int | Literal["inputs", "constants"]
"""What stands in for a deleted node's results: the n-th operand that fits, or their values."""


@each_of
def reduce_bodies(scene: Scene) -> Iterator[Edit]:
    """Chunks before single nodes, and across all bodies, so that large gains come first."""
    inner = list(scopes_of(scene.case.model))[1:]
    work = {
        scope.key: [
            n for n in scope.nodes if not walk.is_constant(n) and n.name not in scene.pinned
        ]
        for scope in inner
    }

    def deletion(summary: str, key: _Key, nodes: list[NodeProto], filler: _Filler) -> Edit:
        return Edit(summary, partial(_deleted, scene, key, {node.name for node in nodes}, filler))

    for key, nodes in work.items():
        if len(nodes) > 1:
            yield deletion(f"empty the body around {nodes[0].name}", key, nodes, "constants")
    yield from _port_edits(scene)
    length = 1 << max((len(nodes) - 1 for nodes in work.values()), default=0).bit_length()
    while (length := length // 2) > 1:
        for key, nodes in work.items():
            for start in range(0, len(nodes) - 1, length) if len(nodes) > length else ():
                chunk = nodes[start : start + length]
                yield deletion(f"bypass {chunk[0].name} to {chunk[-1].name}", key, chunk, 0)
    for key, nodes in work.items():
        for node in nodes:
            for choice in range(min(3, len(set(node.input)))):
                yield deletion(f"bypass {node.name}", key, [node], choice)
            yield deletion(f"replace {node.name} by inputs", key, [node], "inputs")
            yield deletion(f"replace {node.name} by constants", key, [node], "constants")
    yield from _ending_edits(scene)


def _deleted(scene: Scene, key: _Key, names: Collection[str], filler: _Filler) -> Case | None:
    case, values = scene.case, values_in(scene, key)
    model = case.copy_model()
    scope = scope_at(model, key)
    tensors, node_names = walk.tensor_names(model), set(case.node_names)
    needed = scope.used
    local = {t for node in scope.nodes for t in node.output}
    # ONNX Runtime leaves a Scan's state unwritten where the body returns its own input.
    scans = (node for node in walk.all_nodes(model) if walk.is_standard(node, "Scan"))
    in_scan = any(body == scope.proto for node in scans for body in walk.bodies(node))
    local.update(scope.inputs if isinstance(scope.proto, GraphProto) and not in_scan else ())
    renames: dict[str, str] = {}
    inputs: dict[str, Handle] = {}
    for node in [node for node in scope.nodes if node.name in names]:
        constants = []
        for tensor in filter(needed.__contains__, walk.writes(node)):
            twins = _twins(node, tensor, values)
            if isinstance(filler, int) and filler < len(twins):
                twin = renames.get(twins[filler], twins[filler])
                # A scope returns only its own tensors, and each of them once.
                if tensor not in scope.outputs or (twin in local and twin not in scope.outputs):
                    renames[tensor] = twin
                    if tensor in scope.outputs:
                        scope.set_output(scope.outputs.index(tensor), twin)
                    continue
                if len(names) > 1:
                    break
            if tensor not in values or (isinstance(filler, int) and len(names) == 1):
                if len(names) > 1:
                    break
                return None
            if filler != "constants" and tensor not in scope.outputs and _sees_main_graph(scope):
                renames[tensor] = fed = walk.fresh_name(f"{tensor}_recorded", tensors)
                model.graph.input.add(name=fed, type=type_of(values[tensor]))
                inputs[fed] = case.store.put(values[tensor])
            else:
                constants.append(constant_node(tensor, case.store.put(values[tensor]), node_names))
        else:
            scope.replace(node.name, constants)
    graph = Graph(scope)
    graph.redirect(renames)
    graph.export()
    return settle_bodies(scene, model, inputs)


def _twins(node: NodeProto, result: str, values: Mapping[str, Array]) -> list[str]:
    """The operands that could take the place of `result`: those that look like it, if known."""
    operands = list(dict.fromkeys(name for name in node.input if name))
    if result not in values:
        return operands
    look = (values[result].dtype, values[result].shape)
    return [n for n in operands if n not in values or (values[n].dtype, values[n].shape) == look]


def _sees_main_graph(scope: Scope) -> bool:
    return scope.key == MAIN or (scope.parent is not None and _sees_main_graph(scope.parent))


def _port_edits(scene: Scene) -> Iterator[Edit]:
    names, called = _wrappers(scene.case), only_calls(scene.case.model)
    for scope in scopes_of(scene.case.model):
        wrappers = [node for node in scope.nodes if node.name in names]
        read = {t for node in scope.nodes for t in walk.reads(node)} if wrappers else set()
        read.update(scope.outputs if scope.key != MAIN else ())
        for node in wrappers:
            for at, tensor in enumerate(node.output):
                if len(node.output) > 1 and tensor not in read:
                    build = partial(_without_result, scene, scope.key, node.name, at)
                    yield Edit(f"drop result {at} of {node.name}", build)
            for at in _unread_operands(node, called.get(node.name)):
                build = partial(_without_operand, scene, scope.key, node.name, at)
                yield Edit(f"drop operand {at} of {node.name}", build)


def _wrappers(case: Case) -> set[str]:
    nodes = walk.all_nodes(case.model)
    holders = {n.name for n in nodes if walk.is_standard(n, "If") or is_repeating(case, n)}
    return holders.union(only_calls(case.model))


def _ending_edits(scene: Scene) -> Iterator[Edit]:
    model, wrappers, called = scene.case.model, _wrappers(scene.case), only_calls(scene.case.model)
    for node in (node for node in model.graph.node if node.name in wrappers):
        bodies = [Scope(body, (node.name, at)) for at, body in enumerate(walk.bodies(node))]
        if node.name in called:
            bodies = [called[node.name]]
        for body in bodies:
            made = [t for inner in body.nodes if not walk.is_constant(inner) for t in inner.output]
            for tensor in (t for t in made if t and t not in body.outputs):
                build = partial(_ended_at, scene, node.name, body.key, tensor)
                yield Edit(f"make {node.name} return {tensor}", build)


def _unread_operands(node: NodeProto, function: Scope | None) -> list[int]:
    if function is not None:
        body, first = function, 0
    elif node.op_type == "Scan" and len(node.input) - carried_count(node) > 1:
        body, first = Scope(walk.bodies(node)[0], MAIN), carried_count(node)
    else:
        return []
    read = body.used
    return [at for at in range(first, len(node.input)) if body.inputs[at] not in read]


def _without_result(scene: Scene, key: _Key, name: str, at: int) -> Case | None:
    model = scene.case.copy_model()
    drop_result(model, scope_at(model, key).node(name), at)
    return settle_bodies(scene, model)


def _without_operand(scene: Scene, key: _Key, name: str, at: int) -> Case | None:
    model = scene.case.copy_model()
    drop_operand(model, scope_at(model, key).node(name), at)
    return settle_bodies(scene, model)


def _ended_at(scene: Scene, wrapper: str, key: _Key, tensor: str) -> Case | None:
    """The case whose only output is a tensor from inside a body, without all that followed it."""
    value = values_in(scene, key).get(tensor)
    if not isinstance(value, np.ndarray):
        return None
    model = scene.case.copy_model()
    node, body = scope_at(model, MAIN).node(wrapper), scope_at(model, key)
    del model.graph.output[:]
    add_result(model, node, body, tensor, value, scene.case.store.put)
    Graph(scope_at(model, MAIN)).prune().export()
    first = carried_count(node) if is_repeating(scene.case, node) else 0
    for at in reversed(range(first, len(node.output) - 1)):
        drop_result(model, node, at)
    for at in reversed(range(first)):  # a carried value goes only if the tensor does not need it
        others = [t for t in body.outputs if t != body.outputs[at + (node.op_type == "Loop")]]
        needed = Dataflow(body.proto).needed_for(others)
        if body.inputs[at + 2 * (node.op_type == "Loop")] not in needed:
            drop_result(model, node, at)
    return settle_bodies(scene, model)
