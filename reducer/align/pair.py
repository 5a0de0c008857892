"""Makes two models take the same inputs, and give outputs of the same names and types."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, TypeProto, helper, numpy_helper

from reducer.align.alignment import Alignment
from reducer.align.layout import Step
from reducer.align.matcher import Match
from reducer.align.regions import Region, Regions
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.cut import STATIC_STYLE, add_initializer, cut, empty_like
from reducer.graph.dtypes import is_float
from reducer.graph.store import Array, Value, element_type
from reducer.graph.types import type_of


@dataclass(frozen=True)
class Pair:
    """A case, and what a rewrite made of it."""

    before: Case
    after: Case


@dataclass(frozen=True)
class Port:
    """An input or output of a model, and the name and form that it is to have from outside."""

    match: Match
    inside: Array
    outside: Array


def pair_of(regions: Regions, alignment: Alignment) -> Pair | None:
    """Both get the names and values of `before`. None if a value at their edge is unknown."""
    first, second = case_of(regions.before), case_of(regions.after, alignment)
    if first is None or second is None:
        return None
    known, own, end = regions.before.recording, regions.after.recording, regions.after.end

    def port(name: str, partner: str, outer_name: str) -> Port:
        values = np.asarray(own.value(name)), np.asarray(known.value(partner))
        return Port(Match(outer_name, alignment.matches[name].layout), *values)

    inputs = {name: port(name, partner, partner) for name, partner in regions.partners.items()}
    outputs = {second.output_names[0]: port(end, regions.before.end, first.output_names[0])}
    second = adapted(second, inputs, outputs, reserved=walk.tensor_names(first.model))
    return Pair(with_inputs_of(first, second), with_inputs_of(second, first, leading=True))


def case_of(region: Region, alignment: Alignment | None = None) -> Case | None:
    """With fixed sizes and no notes on its inner tensors, which may be those of other values.

    For the aligned model, `alignment` has the shape that the result really takes.
    """
    recording = region.recording
    if region.nodes:
        case = cut(recording, region.nodes, STATIC_STYLE, [region.end])
    else:
        case = _unchanged(recording.case, region.end, recording.value(region.end))
    if case is None:
        return None
    model = case.copy_model()
    del model.graph.value_info[:]
    for info in walk.fed_inputs(model.graph):
        info.type.CopyFrom(type_of(recording.value(info.name), info.type) or info.type)
    if alignment:
        model.graph.output[0].type.CopyFrom(type_of(alignment.own[region.end]) or TypeProto())
    return case.with_model(model)


def adapted(
    case: Case,
    inputs: Mapping[str, Port],
    outputs: Mapping[str, Port],
    reserved: Iterable[str] = (),
) -> Case:
    """With nodes that convert to and from each port, where a new name is not enough."""
    model = case.copy_model()
    graph, ports = model.graph, {**inputs, **outputs}
    outer = {port.match.partner for port in ports.values()}
    unmatched = (case.inputs.keys() - inputs.keys()) & set(reserved)
    taken = walk.tensor_names(model) | outer | set(reserved)
    renames = {
        n: walk.fresh_name(n, taken) for n in sorted(outer & walk.defined_in(graph) | unmatched)
    }
    steps = {name: _steps(port, inward=name in inputs) for name, port in ports.items()}
    renames |= {name: ports[name].match.partner for name in ports if not steps[name]}
    _rename(model, renames)
    body, feeds = graph.node[:], {renames.get(n, n): handle for n, handle in case.inputs.items()}
    del graph.node[:]
    for name, port in inputs.items():
        _add(model, steps[name], port.match.partner, renames.get(name, name), taken)
        feeds[port.match.partner] = case.store.put(port.outside)
    graph.node.extend(body)
    for name, port in outputs.items():
        _add(model, steps[name], renames.get(name, name), port.match.partner, taken)
    by_inner_name = {renames.get(name, name): port for name, port in ports.items() if steps[name]}
    for info in (*graph.input, *graph.output):
        if port_at := by_inner_name.get(info.name):
            info.name = port_at.match.partner
            info.type.tensor_type.elem_type = element_type(port_at.outside)
            if port_at.match.layout.rearranges:
                info.type.CopyFrom(type_of(port_at.outside) or info.type)
    return case.with_model(model, feeds)


def with_inputs_of(case: Case, other: Case, *, leading: bool = False) -> Case:
    """With the inputs of both, each once. `leading` puts those of `other` first."""
    model = case.copy_model()
    own, theirs = ({i.name: i for i in walk.fed_inputs(each.model.graph)} for each in (case, other))
    order = [*theirs, *own] if leading else [*own, *theirs]
    walk.remove(model.graph.input, lambda info: info.name in own)
    model.graph.input.extend((theirs | own)[name] for name in dict.fromkeys(order))
    return case.with_model(model, {**other.inputs, **case.inputs})


def _unchanged(source: Case, name: str, value: Value) -> Case:
    model, result = empty_like(source.model), f"{name}_unchanged"
    del model.functions[:]
    model.graph.node.add(name="Identity", op_type="Identity", input=[name], output=[result])
    model.graph.input.add(name=name, type=type_of(value))
    model.graph.output.add(name=result, type=type_of(value))
    return Case(model, {name: source.store.put_value(value)}, source.store)


def _steps(port: Port, *, inward: bool) -> list[Step]:
    layout = port.match.layout
    source, target = (port.outside, port.inside) if inward else (port.inside, port.outside)
    moves = list((layout.steps_from if inward else layout.steps_to)(port.outside))
    as_reals = layout.quantization and is_float(port.outside.dtype)
    if source.dtype == target.dtype or as_reals:
        return moves
    return [*moves, ("Cast", [], {"to": element_type(target)})]


def _add(model: ModelProto, steps: list[Step], source: str, target: str, taken: set[str]) -> None:
    for number, (operator, constants, attributes) in enumerate(steps, 1):
        made = target if number == len(steps) else walk.fresh_name(target, taken)
        names = [walk.fresh_name(f"{made}_operand", taken) for _ in constants]
        for constant, name in zip(constants, names, strict=True):
            add_initializer(model, numpy_helper.from_array(constant, name))
        name = f"{operator}_to_{made}"
        model.graph.node.append(
            helper.make_node(operator, [source, *names], [made], name, **attributes)
        )
        source = made


def _rename(model: ModelProto, renames: Mapping[str, str]) -> None:
    graph = model.graph
    walk.redirect(graph.node, renames)
    for node in graph.node:
        node.output[:] = [renames.get(name, name) for name in node.output]
    for info in (*graph.input, *graph.output, *graph.value_info):
        info.name = renames.get(info.name, info.name)
    for tensor in graph.initializer:
        tensor.name = renames.get(tensor.name, tensor.name)
