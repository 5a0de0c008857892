"""Takes nodes out of their If, Loop, Scan or local function, or makes the wrapper run less."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import ModelProto, NodeProto

from reducer.graph import walk
from reducer.graph.body_runs import branch_taken
from reducer.graph.case import Case
from reducer.graph.dataflow import Dataflow
from reducer.graph.inline import (
    inline_branch,
    inline_call,
    inline_nested_trip,
    inline_trip,
    is_repeating,
    scan_axes,
)
from reducer.graph.loops import count_trips
from reducer.graph.scopes import MAIN, only_calls, scopes_of
from reducer.graph.sizes import Slot
from reducer.graph.sources import sources_of, with_arrays
from reducer.graph.store import Handle
from reducer.graph.surgery import Graph
from reducer.run_cache import run_cache
from reducer.search.passes.body_values import values_in
from reducer.search.passes.shapes import apply_plan, ties_of
from reducer.search.passes.vetting import FINE_NODES, settle
from reducer.search.proposal import Edit, Scene, each_of


@each_of
def unwrap(scene: Scene) -> Iterator[Edit]:
    case, calls = scene.case, only_calls(scene.case.model)
    for scope in scopes_of(case.model):
        # Inlining gains one node for a compile of the whole, so a long list is first cut down.
        inlines = len(scope.nodes) <= FINE_NODES
        for node in scope.nodes:
            name = node.name
            if name in scene.pinned:
                continue
            if walk.is_standard(node, "If"):
                labels = [each.name for each in node.attribute if each.HasField("g")]
                taken = branch_taken(scene.recording, node) if scope.key == MAIN else None
                for at in range(len(labels)) if taken is None else (taken, 1 - taken):
                    summary = f"replace {name} by its {labels[at]}"
                    yield Edit(summary, partial(_branch, scene, name, at))
            elif scope.key == MAIN and is_repeating(case, node):
                for trip in _telling_trips(trips_of(scene, node)):
                    summary = f"replace {name} by its trip {trip + 1}"
                    yield Edit(summary, partial(_trip, scene, name, trip))
            elif is_repeating(case, node):
                yield Edit(f"replace {name} by its trip 1", partial(_nested_trip, scene, name))
            elif inlines and name in calls:
                yield Edit(f"inline {name}", partial(_call, scene, name))


def trips_of(scene: Scene, node: NodeProto) -> int:
    """How often a top-level Loop or Scan ran; 1 if that is unknown."""
    if node.op_type == "Loop":
        return _loop_trips(scene).get(node.name, 1)
    name, axis, _ = scan_axes(node)[0]
    return np.asarray(scene.recording.value(name)).shape[axis] if scene.recording.has(name) else 1


@run_cache(1)
def _loop_trips(scene: Scene) -> dict[str, int]:
    return count_trips(scene.case, scene.evaluate) or {}


def _telling_trips(trips: int) -> list[int]:
    """Once `fewer_trips` is done, the last trip is the first that goes wrong."""
    return list(dict.fromkeys(t for t in (0, trips - 1, 1, trips // 2) if 0 <= t < max(1, trips)))


def _branch(scene: Scene, name: str, at: int) -> Case | None:
    return settle_bodies(scene, inline_branch(scene.case, name, at))


def _call(scene: Scene, name: str) -> Case | None:
    return settle_bodies(scene, inline_call(scene.case, name))


def _trip(scene: Scene, name: str, trip: int) -> Case | None:
    inlined = inline_trip(scene.recording, name, trip, scene.evaluate)
    return inlined and settle_bodies(scene, *inlined)


def _nested_trip(scene: Scene, name: str) -> Case | None:
    model = inline_nested_trip(scene.case, name, values_in(scene, (name, 0)))
    return None if model is None else settle_bodies(scene, model)


def settle_bodies(
    scene: Scene, model: ModelProto, inputs: dict[str, Handle] | None = None
) -> Case | None:
    """`settle`, after deleting the nodes in bodies and functions that the edit has left unused."""
    for scope in reversed(list(scopes_of(model))[1:]):
        Graph(scope).prune(_spared(scene)).export()
    return settle(scene, scene.case.with_model(model, inputs))


@run_cache(1)
def _spared(scene: Scene) -> frozenset[str]:
    """A node that was unused all along may be the one that a compiler stumbles over."""
    inner = list(scopes_of(scene.case.model))[1:]
    unused = {node.name for scope in inner for node in scope.nodes}
    unused -= {name for scope in inner for name in Dataflow(scope.proto).cone(scope.outputs)}
    constants = {node.name for node in walk.all_nodes(scene.case.model) if walk.is_constant(node)}
    return scene.pinned | (unused - constants)


@each_of
def fewer_trips(scene: Scene) -> Iterator[Edit]:
    nodes = [node for node in walk.all_nodes(scene.case.model) if is_repeating(scene.case, node)]
    sources = {source.name: source for source in (sources_of(scene.case) if nodes else ())}
    for node in nodes:
        name, axis, _ = scan_axes(node)[0] if node.op_type == "Scan" else (node.input[0], 0, False)
        if (source := sources.get(name)) is None:
            continue
        if node.op_type == "Scan":
            slot = Slot("axis", source.index, axis % len(source.shape))
            trips, build = source.shape[axis], partial(_shorter_scan, scene, node, slot)
        else:
            trips = int(scene.case.store.get(source.tensor).sum())
            trips = min(trips, _loop_trips(scene).get(node.name, trips) + 1)
            build = partial(_shorter_loop, scene, source.index)
        for fewer in _fewer(trips):
            yield Edit(f"stop {node.name} after trip {fewer}", partial(build, fewer))


def _fewer(trips: int) -> list[int]:
    """1, 2, then ever closer to `trips`: a bisection for the first trip that goes wrong."""
    counts = {1, 2} | {trips - (trips >> shift) for shift in range(1, trips.bit_length())}
    return sorted(count for count in counts if count < trips)


def _shorter_loop(scene: Scene, index: int, trips: int) -> Case | None:
    old = scene.case.store.get(sources_of(scene.case)[index].tensor)
    return settle(scene, with_arrays(scene.case, {index: np.full_like(old, trips)}))


def _shorter_scan(scene: Scene, node: NodeProto, slot: Slot, trips: int) -> Case | None:
    plan = ties_of(scene).repair({slot: trips}, {})
    return apply_plan(scene, plan, "tail" if scan_axes(node)[0][2] else "head") if plan else None
