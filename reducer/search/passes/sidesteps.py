"""Edits that keep a case's size but may change how a compiler schedules it."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import permutations

import numpy as np

from reducer.graph.case import Case
from reducer.graph.cut import add_initializer, expose
from reducer.graph.operands import structural_operands
from reducer.graph.recording import Recording
from reducer.graph.surgery import Graph, rewrite
from reducer.graph.types import type_of
from reducer.search.proposal import Edit, Scene

EVERY_ORDER_UP_TO = 3


def sidesteps(scene: Scene) -> Iterator[Edit]:
    recording, case, flow = scene.recording, scene.case, scene.recording.flow
    for order in _other_orders(case.output_names):
        yield Edit(f"order the outputs {', '.join(order)}", partial(_ordered, case, order))
    for name in flow.producer:
        if name not in case.output_names and name not in recording.constants:
            yield Edit(f"make {name} an output", partial(expose, recording, [name]))
    for name in _swappable(recording):
        yield Edit(f"swap the operands of {name}", partial(_swapped, recording, name))
    for name in case.inputs:
        yield Edit(f"make {name} a constant", partial(_as_constant, recording, name))
    structural = {name for node in flow.nodes.values() for name in structural_operands(node)}
    for name in recording.initializers:
        if name not in structural:
            yield Edit(f"make {name} an input", partial(_as_input, recording, name))


def reordered_swaps(scene: Scene) -> Iterator[Edit]:
    """A swap decides which buffer a node works in, and the outputs' order decides when."""

    def both(name: str, order: Sequence[str]) -> Case | None:
        swapped = _swapped(scene.recording, name)
        return swapped and _ordered(swapped, order)

    outputs = scene.case.output_names
    for name in _swappable(scene.recording) if len(outputs) <= EVERY_ORDER_UP_TO else ():
        for order in _other_orders(outputs):
            summary = f"swap the operands of {name}, with the outputs {', '.join(order)}"
            yield Edit(summary, partial(both, name, order))


def _swappable(recording: Recording) -> list[str]:
    return [
        name
        for name, node in recording.flow.nodes.items()
        if len(set(node.input)) == len(node.input) == 2 and not structural_operands(node)
    ]


def _other_orders(outputs: tuple[str, ...]) -> list[tuple[str, ...]]:
    if len(outputs) <= EVERY_ORDER_UP_TO:
        return list(permutations(outputs))[1:]
    moved = [(name, *(other for other in outputs if other != name)) for name in outputs[1:]]
    return [*moved, outputs[::-1]]


def _ordered(case: Case, order: Sequence[str]) -> Case:
    model = case.copy_model()
    model.graph.output.sort(key=lambda info: order.index(info.name))
    return case.with_model(model)


def _swapped(recording: Recording, name: str) -> Case | None:
    def swap(graph: Graph) -> None:
        node = graph.nodes[recording.flow.position[name]]
        node.inputs = node.inputs[::-1]

    return rewrite(recording.case, swap)


def _as_constant(recording: Recording, name: str) -> Case | None:
    case, value = recording.case, recording.value(name)
    if not isinstance(value, np.ndarray):
        return None
    model = case.copy_model()
    del model.graph.input[[info.name for info in model.graph.input].index(name)]
    add_initializer(model, case.store.put(value, name))
    return case.with_model(model)


def _as_input(recording: Recording, name: str) -> Case:
    case, value = recording.case, recording.value(name)
    model = case.copy_model()
    del model.graph.initializer[recording.initializers[name]]
    if all(info.name != name for info in model.graph.input):
        model.graph.input.add(name=name, type=type_of(value))
    return case.with_model(model, {name: case.store.put_value(value)})
