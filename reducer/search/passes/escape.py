"""Leaves a local minimum by two edits at once: one that gains nothing, then one that does.

The pair is one proposal, and must lose a node. So every adopted case is strictly smaller, the
search ends, and reducing a result again changes nothing.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from reducer.graph.case import Case
from reducer.graph.cut import add_initializer, expose
from reducer.graph.operands import structural_operands
from reducer.graph.recording import Recording
from reducer.graph.types import type_of
from reducer.search.passes.delete import deletion, removable
from reducer.search.passes.rewire import bypasses
from reducer.search.proposal import Cursor, Edit, Proposal, Propose, Scene

MOST_NODES = 16  # pairs grow quadratically


def _reductions(scene: Scene) -> Iterator[Edit]:
    yield from (deletion(scene, [name]) for name in removable(scene))
    yield from bypasses(scene)


def _sidesteps(scene: Scene) -> Iterator[Edit]:
    recording, case = scene.recording, scene.case
    flow = recording.flow
    for name in case.output_names[1:]:
        yield Edit(f"put the output {name} first", partial(_put_first, case, name))
    for name in flow.producer:
        if name not in case.output_names and name not in recording.constants:
            yield Edit(f"make {name} an output", partial(expose, recording, [name]))
    for name in case.inputs:
        yield Edit(f"make {name} a constant", partial(_as_constant, recording, name))
    structural = {name for node in flow.nodes.values() for name in structural_operands(node)}
    for name in recording.initializers:
        if name not in structural:
            yield Edit(f"make {name} an input", partial(_as_input, recording, name))


def _put_first(case: Case, name: str) -> Case:
    model = case.copy_model()
    model.graph.output.sort(key=lambda info: info.name != name)
    return case.with_model(model)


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


def _followed_by_a_reduction(list_first: Callable[[Scene], Iterator[Edit]]) -> Propose:
    firsts = lru_cache(maxsize=1)(lambda scene: list(list_first(scene)))

    @lru_cache(maxsize=2)
    def seconds(scene: Scene, index: int) -> list[Edit]:
        between = firsts(scene)[index].build()
        values = scene.evaluate(between) if between else None
        if between is None or values is None:
            return []
        return list(_reductions(replace(scene, recording=Recording(between, values))))

    def propose(scene: Scene, cursor: Cursor) -> Proposal | None:
        start, second = cursor or (0, 0)
        for index in range(start, len(firsts(scene)) if 1 < scene.case.nodes <= MOST_NODES else 0):
            if second < len(seconds(scene, index)):
                edit = seconds(scene, index)[second]
                summary = f"{firsts(scene)[index].summary}, then {edit.summary}"
                return Proposal(Edit(summary, edit.build), (index, second + 1), (index, 0))
            second = 0
        return None

    return propose


pairs = _followed_by_a_reduction(_reductions)
sidestep = _followed_by_a_reduction(_sidesteps)
