"""Passes that change who reads what. They reach bugs that any plain deletion loses."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import permutations

import numpy as np
import onnx_graphsurgeon as gs
from onnx import NodeProto
from onnx.defs import OpSchema

from reducer.graph.case import Case
from reducer.graph.operands import schema_of, structural_operands
from reducer.graph.recording import Recording
from reducer.graph.surgery import Graph, rewrite
from reducer.run_cache import run_cache
from reducer.search.chunks import listed, sweep_chunks
from reducer.search.passes.delete import removable
from reducer.search.passes.vetting import still_ends
from reducer.search.proposal import Cursor, Edit, Proposal, Scene, each_of

LARGEST_PATTERN = 48
MOST_MERGED = 12  # pairs of inputs grow quadratically
_Option = OpSchema.FormalParameterOption


def redirected(recording: Recording, renames: Mapping[str, str]) -> Case | None:
    """The case with the readers of each key reading its value."""
    return rewrite(recording.case, lambda graph: graph.redirect(renames), recording.computed)


def bypassed(recording: Recording, pairs: Iterable[tuple[str, str]]) -> Case | None:
    """The case with each result, upstream first, replaced by the operand paired with it."""
    renames: dict[str, str] = {}
    for result, operand in pairs:
        renames[result] = renames.get(operand, operand)
    return redirected(recording, renames)


@run_cache(1)
def same_shape_bypasses(scene: Scene) -> dict[str, tuple[str, str]]:
    """For each node that can go without changing any shape: its result, and the stand-in."""
    found = {name: _stand_ins(scene.recording, name, same_shape=True) for name in removable(scene)}
    return {name: pairs[0] for name, pairs in found.items() if pairs}


def bypass_runs(scene: Scene, cursor: Cursor, *, coarse: bool = False) -> Proposal | None:
    """Bypasses many nodes at once, so that a long way between two culprits goes in few checks."""
    twins = same_shape_bypasses(scene)

    def remove(nodes: Sequence[str]) -> Edit:
        build = partial(bypassed, scene.recording, [twins[name] for name in nodes])
        return Edit(f"bypass {listed(nodes)}", build)

    return sweep_chunks(list(twins), cursor, remove, coarse=coarse, singly=True)


def thin(scene: Scene, cursor: Cursor) -> Proposal | None:
    """For a case that stays larger than any fused pattern, as every big deletion loses the bug."""
    stuck = scene.order_sensitive or scene.case.nodes > LARGEST_PATTERN
    return bypass_runs(scene, cursor, coarse=True) if stuck else None


def bypasses(scene: Scene) -> Iterator[Edit]:
    recording = scene.recording
    for name in removable(scene):
        for result, operand in _stand_ins(recording, name, same_shape=False):
            build = partial(redirected, recording, {result: operand})
            yield Edit(f"bypass {name} to {operand}", build)


bypass = each_of(bypasses)


def drop_outputs(scene: Scene, cursor: Cursor) -> Proposal | None:
    def drop(names: set[str], graph: Graph) -> None:
        graph.outputs = [tensor for tensor in graph.outputs if tensor.name not in names]

    def remove(names: Sequence[str]) -> Edit:
        what = f"the output {names[0]}" if len(names) == 1 else f"{len(names)} outputs"
        build = partial(rewrite, scene.case, partial(drop, set(names)), scene.recording.computed)
        return Edit(f"drop {what}", build, exact=True)

    return sweep_chunks(list(dict.fromkeys(scene.case.output_names)), cursor, remove)


@each_of
def drop_operands(scene: Scene) -> Iterator[Edit]:
    def drop(name: str, position: int, variadic: bool, graph: Graph) -> None:
        operands = graph.nodes[scene.recording.flow.position[name]].inputs
        del operands[position]
        if not variadic:
            operands.insert(position, gs.Variable.empty())
        while operands and operands[-1].is_empty():
            operands.pop()

    def without(name: str, position: int, variadic: bool) -> Case | None:
        candidate = rewrite(scene.case, partial(drop, name, position, variadic))
        return candidate if candidate and still_ends(scene, candidate) else None

    for name, node in scene.recording.flow.nodes.items():
        for position, variadic in _droppable(node, scene.case):
            summary = f"drop the operand {node.input[position]} of {name}"
            yield Edit(summary, partial(without, name, position, variadic))


@each_of
def merge_inputs(scene: Scene) -> Iterator[Edit]:
    inputs = [info for info in scene.case.model.graph.input if info.name in scene.case.inputs]
    for kept, dropped in permutations(inputs[:MOST_MERGED], 2):
        if kept.type == dropped.type:
            build = partial(redirected, scene.recording, {dropped.name: kept.name})
            yield Edit(f"feed {kept.name} in place of {dropped.name}", build)


def _stand_ins(recording: Recording, name: str, *, same_shape: bool) -> list[tuple[str, str]]:
    """(result, operand) pairs of one type, with the operands that are not constant first."""
    flow = recording.flow
    outputs = recording.case.output_names
    used = [each for each in flow.writes[name] if each in flow.consumers or each in outputs]
    operands = set(flow.reads[name]) - set(structural_operands(flow.nodes[name]))
    if len(used) != 1 or not recording.has(used[0]):
        return []
    result, pairs = recording.value(used[0]), []
    for operand in dict.fromkeys(flow.reads[name]):
        value = recording.value(operand) if operand in operands and recording.has(operand) else None
        if isinstance(result, np.ndarray) and isinstance(value, np.ndarray):
            fits = value.shape == result.shape or not same_shape
            if fits and value.dtype == result.dtype:
                pairs.append((used[0], operand))
    return sorted(pairs, key=lambda pair: pair[1] in recording.constants)


def _droppable(node: NodeProto, case: Case) -> Iterator[tuple[int, bool]]:
    """(position, whether it is variadic) for each operand that the schema lets go."""
    formals = schema.inputs if (schema := schema_of(node, case.model)) else []
    for position, operand in enumerate(node.input if formals else ()):
        formal = formals[min(position, len(formals) - 1)]
        spare = len(node.input) - (len(formals) - 1) > max(formal.min_arity, 1)
        if formal.option == _Option.Optional and operand:
            yield position, False
        elif formal.option == _Option.Variadic and formal.is_homogeneous and spare:
            yield position, True
