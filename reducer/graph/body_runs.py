"""Shows what happens inside an If, Loop, Scan or call: each run of a body as a case of its own."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import TypeAlias

import networkx as nx
import numpy as np
from onnx import GraphProto, ModelProto, NodeProto

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.cut import add_initializer, cut, drop_unused_functions, empty_like
from reducer.graph.dataflow import reachable
from reducer.graph.inline import carried_count, inline_call, is_repeating, scan_axes
from reducer.graph.loops import Evaluate
from reducer.graph.recording import Recording
from reducer.graph.scopes import function_of
from reducer.graph.store import Value
from reducer.graph.types import type_of

_Execution: TypeAlias = tuple[str, NodeProto, Recording]
_NODES_PER_RUN, _BYTES_PER_RUN = 100, 1 << 21  # so many cost as much as starting one more run


def holders(model: ModelProto, matters: Callable[[NodeProto], bool]) -> Callable[[NodeProto], bool]:
    """Tells whether a node is, holds or calls one that matters."""
    inside = [(n, each.name) for each in model.functions for n in walk.nested_nodes(each.node)]
    callers: nx.DiGraph[str] = nx.DiGraph([(node.op_type, name) for node, name in inside])
    functions = reachable(callers, (name for node, name in inside if matters(node)))
    return lambda node: any(
        matters(inner) or inner.op_type in functions for inner in walk.nested_nodes([node])
    )


def executed(
    recording: Recording,
    evaluate: Evaluate,
    matters: Callable[[NodeProto], bool],
    most_runs: int,
    among: Iterable[str] | None = None,
) -> Iterator[_Execution]:
    """Each time that a node which matters ran: its top-level node, itself, and its values.

    Bodies take turns, until `most_runs` runs of a small one have been spent.
    """
    holds = holders(recording.case.model, matters)
    pending: deque[tuple[str, Iterator[Recording]]] = deque()

    def visit(run: Recording, names: Iterable[str], owner: str) -> Iterator[_Execution]:
        for name in names:
            if matters(node := run.flow.nodes[name]):
                yield owner or name, node, run
            if is_wrapper(run.case.model, node) and holds(node):
                pending.append((owner or name, runs_of(run, node, evaluate)))

    flow = recording.flow
    yield from visit(recording, flow.nodes if among is None else flow.in_order(among), "")
    while pending and most_runs > 0:
        owner, runs = pending.popleft()
        if (run := next(runs, None)) is not None:
            most_runs -= 1 + run.case.nodes // _NODES_PER_RUN + run.case.bytes // _BYTES_PER_RUN
            yield from visit(run, run.flow.nodes, owner)
            pending.append((owner, runs))


def without_call(case: Case, name: str) -> Case:
    """The case with a call inlined. A node that the main graph already has gets a number."""
    model, taken = inline_call(case, name), set[str]()
    drop_unused_functions(model)
    for node in walk.nested_nodes(model.graph.node):
        node.name = walk.fresh_name(node.name, taken)
    return case.with_model(model)


def is_wrapper(model: ModelProto, node: NodeProto) -> bool:
    return bool(walk.bodies(node)) or function_of(model, node) is not None


def branch_taken(recording: Recording, node: NodeProto) -> int | None:
    """The place among the If's bodies of the one that ran, if that is known."""
    if recording.made_up or not recording.has(node.input[0]):
        return None
    wanted = "then_branch" if _holds(recording.value(node.input[0])) else "else_branch"
    return [each.name for each in node.attribute if each.HasField("g")].index(wanted)


def runs_of(recording: Recording, node: NodeProto, evaluate: Evaluate) -> Iterator[Recording]:
    """The runs of a top-level node's body or function, in order, as far as they can be had.

    Their nodes keep their names.
    """
    if recording.made_up or not all(map(recording.has, walk.reads(node))):
        return
    if function_of(recording.case.model, node) is not None:
        if alone := cut(recording, [node.name]):
            case = without_call(alone, node.name)
            if (values := evaluate(case)) is not None:
                yield Recording(case, values)
    elif walk.is_standard(node, "If"):
        body = walk.bodies(node)[branch_taken(recording, node) or 0]
        yield from filter(None, [_run(recording, node, body, [], evaluate)])
    elif walk.is_standard(node, "Loop"):
        yield from _loop_runs(recording, node, evaluate)
    elif is_repeating(recording.case, node):
        yield from _scan_runs(recording, node, evaluate)
    elif walk.is_standard(node, "SequenceMap"):
        given = [recording.value(name) for name in node.input]
        for at in range(len(given[0]) if isinstance(given[0], list) else 0):
            items = [each[at] if isinstance(each, list) else each for each in given]
            yield from filter(None, [_run(recording, node, walk.bodies(node)[0], items, evaluate)])


def _loop_runs(recording: Recording, node: NodeProto, evaluate: Evaluate) -> Iterator[Recording]:
    (body,) = walk.bodies(node)
    limit, going, *states = (recording.value(name) if name else None for name in node.input)
    ones = [(1,) * len(info.type.tensor_type.shape.dim) for info in body.input[:2]]
    for trip in count() if limit is None else range(int(np.asarray(limit).flat[0])):
        if going is not None and not _holds(going):
            return
        counters = [np.full(ones[0], trip, np.int64), np.full(ones[1], True)]
        if (run := _run(recording, node, body, [*counters, *states], evaluate)) is None:
            return
        yield run
        going, *states = (run.value(info.name) for info in body.output[: 1 + len(states)])


def _scan_runs(recording: Recording, node: NodeProto, evaluate: Evaluate) -> Iterator[Recording]:
    (body,) = walk.bodies(node)
    states = [recording.value(name) for name in node.input[: carried_count(node)]]
    scanned = [
        np.moveaxis(np.asarray(recording.value(name)), axis, 0)[:: -1 if backwards else 1]
        for name, axis, backwards in scan_axes(node)
    ]
    for items in zip(*scanned, strict=False):
        if (run := _run(recording, node, body, [*states, *map(np.array, items)], evaluate)) is None:
            return
        yield run
        states = [run.value(info.name) for info in body.output[: len(states)]]


def _run(
    outer: Recording, node: NodeProto, body: GraphProto, given: Sequence[Value], evaluate: Evaluate
) -> Recording | None:
    case, model = outer.case, empty_like(outer.case.model)
    graph, inputs = model.graph, {}
    graph.node.extend(body.node)
    graph.sparse_initializer.extend(body.sparse_initializer)
    for tensor in body.initializer:
        add_initializer(model, tensor)
    fed = {info.name: (value, info.type) for info, value in zip(body.input, given, strict=False)}
    used = {name for each in body.node for name in walk.reads(each)}
    used.update(info.name for info in body.output)
    for name in filter(used.__contains__, walk.captures(node)):
        value = outer.value(name)
        if name in outer.initializers:
            add_initializer(model, case.model.graph.initializer[outer.initializers[name]])
        elif isinstance(value, np.ndarray) and name in outer.constants:
            add_initializer(model, case.store.put(value, name))
        elif (declared := type_of(value) or outer.inferred.get(name)) is not None:
            fed.setdefault(name, (value, declared))
    for name, (value, declared) in fed.items():
        graph.input.add(name=name, type=type_of(value, declared) or declared)
        inputs[name] = case.store.put_value(value)
    made = {name for each in body.node for name in each.output}
    for name in dict.fromkeys(info.name for info in body.output if info.name in made):
        graph.output.add(name=name)
    drop_unused_functions(model)
    values: Mapping[str, Value] | None = evaluate(Case(model, inputs, case.store)) if made else {}
    if values is None:
        return None
    typed = Case(model, inputs, case.store).copy_model()
    returned = {info.name: info.type for info in body.output}
    for info in typed.graph.output:
        info.type.CopyFrom(type_of(values[info.name], returned[info.name]) or returned[info.name])
    return Recording(Case(typed, inputs, case.store), values)


def _holds(condition: Value) -> bool:
    return bool(np.all(np.asarray(condition)))
