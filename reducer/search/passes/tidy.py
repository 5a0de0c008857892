"""Clears away what a reader of the reproducer would have to skip."""

from collections.abc import Callable, Iterator
from functools import partial

from onnx import ModelProto

from reducer.graph import clutter
from reducer.graph.case import Case
from reducer.search.passes.vetting import is_small, settle
from reducer.search.proposal import Edit, Scene, each_of


@each_of
def tidy(scene: Scene) -> Iterator[Edit]:
    model = scene.case.model
    constants = [name for name in clutter.movable_constants(model) if name not in scene.pinned]
    attributes = list(clutter.optional_attributes(model))
    defaults = {(node, name) for node, name, is_default in attributes if is_default}
    steps: dict[str, Callable[[ModelProto], None]] = {
        "turn Constants into initializers": partial(
            clutter.constants_to_initializers, set(constants)
        ),
        "drop attributes that equal their defaults": partial(clutter.drop_attributes, defaults),
        "drop unused inputs and initializers": clutter.drop_unused_sources,
        "drop inputs that have initializers": clutter.drop_initializer_inputs,
        "drop value_info": clutter.drop_value_info,
        "drop metadata and doc strings": clutter.drop_metadata,
    }
    if not any(node.name in scene.pinned for each in model.functions for node in each.node):
        steps["drop unused opsets and functions"] = clutter.drop_unused_opsets
    yield Edit("tidy everything", partial(_tidied, scene.case, *steps.values()), exact=True)
    for summary, step in steps.items():
        yield Edit(summary, partial(_tidied, scene.case, step), exact=True)
    if not is_small(scene):
        return
    for name in constants:
        step = partial(clutter.constants_to_initializers, {name})
        yield Edit(f"turn {name} into an initializer", partial(_tidied, scene.case, step), True)
    for node, name, _ in attributes:
        yield Edit(f"drop {name} of {node}", partial(_without_attribute, scene, node, name))


def _tidied(case: Case, *steps: Callable[[ModelProto], None]) -> Case | None:
    model = case.copy_model()
    for step in steps:
        step(model)
    return case.with_model(model) if model.ByteSize() < case.model.ByteSize() else None


def _without_attribute(scene: Scene, node: str, name: str) -> Case | None:
    model = scene.case.copy_model()
    clutter.drop_attributes({(node, name)}, model)
    return settle(scene, scene.case.with_model(model))
