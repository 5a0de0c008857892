"""Makes tensors smaller: shorter axes, then fewer."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from reducer.graph import walk
from reducer.graph.axes import without_axes
from reducer.graph.case import Case
from reducer.graph.recording import Recording
from reducer.graph.resize import Part, redeclared, resized
from reducer.graph.size_rules import Shape
from reducer.graph.sizes import Plan, Sizes, Slot
from reducer.graph.sources import Source
from reducer.graph.store import Value
from reducer.graph.ties import Ties
from reducer.graph.types import is_dynamic, retype
from reducer.run_cache import run_cache
from reducer.search.passes.vetting import is_small, values_of
from reducer.search.proposal import Edit, Scene, each_of


@run_cache(1)
def ties_of(scene: Scene) -> Ties:
    return Ties(Sizes(scene.case), scene.recording.flow)


@each_of
def shrink_shapes(scene: Scene) -> Iterator[Edit]:
    """All sizes at once, then each size wherever it occurs, then each occurrence on its own."""
    ties = ties_of(scene)
    slots = {slot: size for slot, size in ties.sizes.slots.items() if size > 1}
    distinct = sorted(set(slots.values()), reverse=True)
    build = cache(lambda changes, part: apply_plan(scene, dict(changes), part))

    def edit(summary: str, find: partial[Plan | None], part: Part) -> Edit:
        return Edit(summary, lambda: build(frozenset(p.items()), part) if (p := find()) else None)

    for target in (1, 2, 4):
        if distinct and distinct[0] > target:
            yield edit(f"shrink all sizes to {target}", partial(_all_to, ties, target), "odd part")
    for old in distinct:
        for new, part in _targets(old):
            summary = f"shrink size {old} to {new}, keeping the {part}"
            yield edit(summary, partial(_everywhere, ties, old, new, {}), part)
    for slot, old in slots.items() if is_small(scene) else ():
        for new, part in _targets(old):
            summary = f"shrink {_describe(ties.sizes, slot)} to {new}, keeping the {part}"
            yield edit(summary, partial(_alone, ties, slot, new), part)
    if any(is_dynamic(info.type) for info in scene.case.model.graph.input):
        yield Edit("make symbolic sizes static", partial(_static, scene), exact=True)


def _targets(size: int) -> Iterator[tuple[int, Part]]:
    """Small sizes first. One of the two halves holds any single element that matters."""
    half = (size + 1) // 2
    yield from ((new, "odd part") for new in (1, 2, 3) if new < half)
    yield from ((half, "head"), (half, "tail"))
    if half < (most := size - max(1, size // 4)):
        yield most, "odd part"


def _everywhere(ties: Ties, old: int, new: int, base: Plan) -> Plan | None:
    equal = {slot: new for slot, size in {**ties.sizes.slots, **base}.items() if size == old}
    guess = next(ties.guesses(old, new, base), None)
    return guess or (ties.repair(equal, base) if equal else None)


def _alone(ties: Ties, slot: Slot, new: int) -> Plan | None:
    return ties.repair({slot: new}, {}) if slot in ties.leaders else None


def _all_to(ties: Ties, target: int) -> Plan | None:
    """As many sizes as will go to `target`. Small ones go first, and take their multiples along."""
    plan: Plan = {}
    done = set(range(target + 1))
    while left := set({**ties.sizes.slots, **plan}.values()) - done:
        size = min(left)
        if (more := _everywhere(ties, size, target, plan)) is None:
            done.add(size)
        plan = more or plan
    return plan


def apply_plan(scene: Scene, plan: Plan, part: Part) -> Case | None:
    ties = ties_of(scene)
    inferred = ties.outcome(plan).shapes
    draft = resized(ties.sizes, plan, part, inferred)
    return draft and _vetted(scene, draft, inferred)


def _vetted(scene: Scene, draft: Case, inferred: Mapping[str, Shape]) -> Case | None:
    """The draft, truly declared, if it runs."""
    before = _shapes_in(scene)
    candidate = redeclared(draft, before, inferred)
    values = None if candidate is None else values_of(scene, candidate)
    if values is None:
        return None
    after = {**inferred, **_shapes_of(values)}
    return candidate if after == inferred else redeclared(draft, before, after)


@run_cache(1)
def _shapes_in(scene: Scene) -> dict[str, Shape]:
    inferred = ties_of(scene).sizes.before[0]
    computed = {} if scene.recording.made_up else scene.recording.computed
    return inferred | _shapes_of({name: computed[name] for name in computed.keys() - inferred})


def _shapes_of(values: Mapping[str, Value]) -> dict[str, Shape]:
    return {name: value.shape for name, value in values.items() if isinstance(value, np.ndarray)}


def _describe(sizes: Sizes, slot: Slot) -> str:
    if isinstance(slot.owner, int):
        return f"{slot.kind} {slot.at} of {sizes.sources[slot.owner].name}"
    return f"{slot.owner[1]} of {slot.owner[0]}"


def _static(scene: Scene) -> Case | None:
    model, shapes = scene.case.copy_model(), _shapes_in(scene)
    for info in walk.fed_inputs(model.graph):
        for dim, size in zip(
            info.type.tensor_type.shape.dim, shapes.get(info.name, ()), strict=False
        ):
            dim.dim_value = size
    known = {} if scene.recording.made_up else scene.recording.computed
    return scene.case.with_model(model) if retype(model, known) else None


@each_of
def drop_axes(scene: Scene) -> Iterator[Edit]:
    """An axis of size 1 goes from all the tensors that have it in one place, or from just one."""
    data, places = _data(ties_of(scene).sizes), _ones(scene)
    if len(places) > 1:
        yield Edit("drop all axes of size 1", partial(_without_ones, scene))
    for place, doomed in sorted(places.items()):
        if len(doomed) > 1 or not is_small(scene):
            yield Edit(f"drop axis {place} everywhere", partial(_dropped, scene, doomed))
    for source in data if is_small(scene) else ():
        for axis, size in enumerate(source.shape):
            # Within a run of ones, the ends differ: one may be the batch, the other a height.
            if size == 1 and (axis == 0 or source.shape[axis - 1 : axis + 2] != (1, 1, 1)):
                summary = f"drop axis {axis} of {source.name}"
                yield Edit(summary, partial(_dropped, scene, {source.index: axis}))


def _without_ones(scene: Scene) -> Case | None:
    """The edits for single places, one upon the other, as far as they run."""
    dropped = 0
    while True:
        edits = (_dropped(scene, doomed) for _, doomed in sorted(_ones(scene).items()))
        case = next(filter(None, edits), None)
        if case is None or not (values := values_of(scene, case)):
            return scene.case if dropped > 1 else None
        scene, dropped = replace(scene, recording=Recording(case, values)), dropped + 1


def _data(sizes: Sizes) -> list[Source]:
    return [source for source in sizes.sources if source.index not in sizes.structural]


def _ones(scene: Scene) -> dict[int, dict[int, int]]:
    """For each place from the right: the sources that have an axis of size 1 there, and which."""
    places: dict[int, dict[int, int]] = {}
    for source in _data(ties_of(scene).sizes):
        for axis, size in enumerate(source.shape):
            if size == 1:
                places.setdefault(axis - len(source.shape), {})[source.index] = axis
    return places


def _dropped(scene: Scene, doomed: Mapping[int, int]) -> Case | None:
    sizes = ties_of(scene).sizes
    draft = without_axes(sizes, doomed, _shapes_in(scene))
    inferred, broken = Sizes(draft).before
    if any(count > sizes.before[1][node] for node, count in broken.items()):
        return None
    return _vetted(scene, draft, inferred)
