"""Finds a model, one edit from the failing one, that the backend gets right."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest

import numpy as np
from onnx import ModelProto, helper

from reducer.explain.draws import fresh_draws
from reducer.explain.experiments import Experiments, NotFound
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.clutter import drop_attributes, optional_attributes
from reducer.graph.cut import add_initializer, expose
from reducer.graph.dtypes import is_float, is_integer
from reducer.graph.recording import Recording
from reducer.graph.store import Array, Handle
from reducer.graph.types import retype
from reducer.oracle.hazards import undefined_behaviour
from reducer.oracle.verdict import checker_complaint

MOST_NODES, MOST_BYTES = 40, 8 << 20
MOST_EDITS = 60
OF_EACH_KIND = 3  # before the next kind of edit has its turn


@dataclass(frozen=True)
class Neighbour:
    case: Case = field(repr=False)
    edit: str
    """Completes "It is right when..."."""
    same_inputs: bool = True
    same_outputs: bool = False
    """The failing case's outputs come first, and should hold the same values."""


Edits = Iterator[Neighbour]


def find_neighbour(experiments: Experiments, culprit: str | None) -> tuple[Neighbour, str]:
    """Edits that keep every node and value come first: they say most about the failure."""
    if experiments.case.nodes > MOST_NODES or experiments.case.bytes > MOST_BYTES:
        raise NotFound("the case is too large for one edit to say much")
    recording = experiments.recording
    others = [name for name in recording.flow.operations if name != culprit]
    kinds = [_exposed(recording, culprit), _attributes(recording), _without_signs(recording)]
    kinds += [_operands(recording), _bypassed(recording, others), _grown(recording)]
    kinds += [_constants(recording), _frozen(recording), _bypassed(recording, [culprit])]
    opening = chain.from_iterable(islice(kind, OF_EACH_KIND) for kind in kinds)
    rest = filter(None, chain.from_iterable(zip_longest(*kinds)))
    tried = 0
    for neighbour in islice(chain(opening, rest), MOST_EDITS):
        if _is_sound(experiments, neighbour):
            tried += 1
            if _works(experiments, neighbour):
                return neighbour, f"it is right when {neighbour.edit}"
    raise NotFound(f"no edit made it right ({tried} tried)")


def _is_sound(experiments: Experiments, neighbour: Neighbour) -> bool:
    checker, case = experiments.checker, neighbour.case
    if case.digest == experiments.case.digest or (
        experiments.traits.own_inputs and not neighbour.same_inputs
    ):
        return False
    if checker.sides.checker_accepts and checker_complaint(case):
        return False
    if neighbour.same_outputs or experiments.recording.made_up:
        return True
    recording = checker.recorder.record(case)
    known = undefined_behaviour(experiments.recording, checker.recorder.evaluate)
    hazards = undefined_behaviour(recording, checker.recorder.evaluate).keys() - known.keys()
    return not (recording.made_up or hazards)


def _works(experiments: Experiments, neighbour: Neighbour) -> bool:
    seen = experiments.check(neighbour.case)
    if seen.failure or seen.obstacle or seen.rounding:
        return False
    if (
        neighbour.same_outputs
        or experiments.signature.failure.kind != "mismatch"
        or experiments.brief
    ):
        return True
    # Zeros and ones can make a wrong kernel look right.
    draws = islice(fresh_draws(neighbour.case), 2, 3)
    return not any((failure := experiments.check(case).failure) and failure.wrong for case in draws)


def _exposed(recording: Recording, culprit: str | None) -> Edits:
    """An output can be neither fused away nor overwritten."""
    flow = recording.flow
    near = flow.reads[culprit] if culprit else []
    for name in dict.fromkeys([*near, *reversed(flow.producer)]):
        if name in flow.producer and name in flow.consumers and name not in recording.constants:
            case = expose(recording, [name])
            yield Neighbour(case, f"{name} is made an output as well", same_outputs=True)


def _attributes(recording: Recording) -> Edits:
    for node, attribute, is_default in optional_attributes(recording.case.model):
        if not is_default:
            model = recording.case.copy_model()
            drop_attributes([(node, attribute)], model)
            yield from _edited(recording, model, f"{node} has no {attribute} attribute")


def _operands(recording: Recording) -> Edits:
    for at, node in enumerate(recording.case.model.graph.node):
        if len(node.input) > 2 and node.input[-1]:
            model = recording.case.copy_model()
            del model.graph.node[at].input[-1]
            yield from _edited(recording, model, f"{node.name} loses its operand {node.input[-1]}")
        elif len(set(node.input)) == len(node.input) == 2:
            model = recording.case.copy_model()
            model.graph.node[at].input[:] = reversed(node.input)
            if len({_layout(recording, name) for name in node.input}) == 1:
                yield from _edited(recording, model, f"the operands of {node.name} are swapped")


def _without_signs(recording: Recording) -> Edits:
    for name, array in _sources(recording).items():
        if (is_float(array.dtype) or is_integer(array.dtype)) and np.signbit(array).any():
            model = recording.case.copy_model()
            positive = walk.fresh_name(f"{name}_abs", walk.tensor_names(model))
            nodes = list(recording.case.copy_model().graph.node)
            for node in nodes:
                node.input[:] = [positive if each == name else each for each in node.input]
            label = walk.fresh_name("Abs", set(recording.case.node_names))
            del model.graph.node[:]
            model.graph.node.extend([helper.make_node("Abs", [name], [positive], label), *nodes])
            yield from _edited(recording, model, f"an Abs takes the sign off {name}")


def _grown(recording: Recording) -> Edits:
    """Axes of size 0 or 1 are where special cases hide."""
    case = recording.case
    arrays = {name: each for name, each in _sources(recording).items() if name in case.inputs}
    for size in (0, 1):
        axes = [(n, at) for n, a in arrays.items() for at, s in enumerate(a.shape) if s == size]
        for chosen in dict.fromkeys([tuple(axes), *((each,) for each in axes)] if axes else []):
            model, inputs = case.copy_model(), {}
            for info in model.graph.input:
                if grown := [at for name, at in chosen if name == info.name]:
                    old = arrays[info.name]
                    shape = [length + (at in grown) for at, length in enumerate(old.shape)]
                    new = np.resize(old, shape) if old.size else np.ones(shape, old.dtype)
                    inputs[info.name] = case.store.put(new)
                    for at, dim in enumerate(info.type.tensor_type.shape.dim):
                        if at in grown and dim.HasField("dim_value"):
                            dim.dim_value = shape[at]
            which = "axis {1} of {0}".format(*chosen[0]) if len(chosen) == 1 else "each input axis"
            edit = f"{which} of size {size} grows to {size + 1}"
            yield from _edited(recording, model, edit, inputs)


def _constants(recording: Recording) -> Edits:
    for name, array in _sources(recording).items():
        if name in recording.initializers and array.size == 1 and array.dtype.kind in "fiu":
            for number in (each for each in (2, 1, 0) if each != array.item()):
                model = recording.case.copy_model()
                value = recording.case.store.put(np.full_like(array, number), name)
                model.graph.initializer[recording.initializers[name]].CopyFrom(value)
                edit = f"the constant {name} is {number} and not {array.item():g}"
                yield from _edited(recording, model, edit)


def _frozen(recording: Recording) -> Edits:
    """With its only input frozen, a model would be folded away and prove nothing."""
    case = recording.case
    for at, info in enumerate(case.model.graph.input if len(case.inputs) > 1 else ()):
        if info.name in case.inputs and isinstance(value := recording.value(info.name), np.ndarray):
            model = case.copy_model()
            del model.graph.input[at]
            add_initializer(model, case.store.put(value, info.name))
            yield from _edited(recording, model, f"the input {info.name} is made a constant")


def _bypassed(recording: Recording, names: Iterable[str | None]) -> Edits:
    flow = recording.flow
    for name in filter(None, names) if len(flow.operations) > 1 else ():
        node = flow.nodes[name]
        if operands := [each for each in node.input if each and len(node.output) == 1]:
            alike = _layout(recording, node.output[0])
            kept = min(operands, key=lambda each: _layout(recording, each) != alike)
            model = recording.case.copy_model()
            passing = helper.make_node("Identity", [kept], node.output, name)
            model.graph.node[flow.position[name]].CopyFrom(passing)
            yield from _edited(recording, model, f"{name} is replaced by an Identity of {kept}")


def _edited(
    recording: Recording, model: ModelProto, edit: str, inputs: Mapping[str, Handle] | None = None
) -> Edits:
    if retype(model):
        case = recording.case.with_model(model, inputs)
        yield Neighbour(case, edit, not inputs and list(case.inputs) == list(recording.case.inputs))


def _sources(recording: Recording) -> dict[str, Array]:
    values = {n: recording.value(n) for n in (*recording.case.inputs, *recording.initializers)}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def _layout(recording: Recording, name: str) -> object:
    value = recording.value(name) if recording.has(name) else None
    return (value.dtype, value.shape) if isinstance(value, np.ndarray) else name
