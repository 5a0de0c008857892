"""Turns any set of nodes into a valid case, fed with the values that it saw in the whole."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, TypeProto, ValueInfoProto, helper

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.dataflow import Dataflow
from reducer.graph.operands import structural_operands
from reducer.graph.recording import Recording
from reducer.graph.store import Handle
from reducer.graph.types import conforms, is_invented, type_of
from reducer.run_cache import run_cache


@dataclass(frozen=True)
class CutStyle:
    """How a cut declares its new inputs and outputs. Bugs and backends can depend on each."""

    symbolic: bool = True
    """Keep the symbolic sizes that reach the cut from the model's inputs."""
    unknown_sizes: bool = False
    """Declare no size at all for a tensor whose shape inference lost track of."""
    constant_shapes: bool = True
    """Shapes and axes become initializers, even if they were computed from inputs."""
    constant_data: bool = False
    """So does every other tensor at the cut."""
    keep_taps: bool = False
    """A tensor that loses some of its consumers becomes an output, as one that loses all does."""


DEFAULT_STYLE = CutStyle()
STATIC_STYLE = CutStyle(symbolic=False)


class _NoValue(Exception):
    """A tensor at the cut has neither a recorded value nor a known type."""


def cut(
    recording: Recording,
    keep: Iterable[str],
    style: CutStyle = DEFAULT_STYLE,
    outputs: Sequence[str] | None = None,
) -> Case | None:
    """The case made of the nodes `keep`; None if a tensor at its edge is unknown.

    The cost is in the nodes kept, not in the size of the source.
    """
    flow, source = recording.flow, recording.case
    kept = set(keep)
    kept |= {
        producer
        for name in kept
        for tensor in flow.reads[name]
        if (producer := flow.producer.get(tensor)) and walk.is_constant(flow.nodes[producer])
    }
    if not kept:
        return None
    order = flow.in_order(kept)
    model = empty_like(source.model)
    model.graph.node.extend(flow.nodes[name] for name in order)
    try:
        inputs = _add_sources(model, recording, order, style)
        names = _open_ends(recording, order, style) if outputs is None else outputs
        model.graph.output.extend(_declare(recording, name, style) for name in names)
    except _NoValue:
        return None
    declared = _index(recording).value_info
    inner = {tensor for name in order for tensor in flow.writes[name]} - set(names)
    model.graph.value_info.extend(declared[name] for name in sorted(inner) if name in declared)
    drop_unused_functions(model)
    return source.with_model(model, inputs)


def behind(case: Case, tensors: Collection[str], flow: Dataflow) -> Case:
    """Without the nodes and outputs that these tensors are not computed from."""
    if len(needed := flow.cone(tensors)) == len(flow.nodes):
        return case
    model = case.copy_model()
    walk.remove(model.graph.node, lambda node: node.name not in needed)
    walk.remove(model.graph.output, lambda info: flow.producer.get(info.name) not in needed)
    return case.with_model(model)


def expose(recording: Recording, tensors: Iterable[str]) -> Case:
    """The case with more outputs. They go last, as the order of outputs can steer a scheduler."""
    model, present = recording.case.copy_model(), set(recording.case.output_names)
    for name in dict.fromkeys(tensors):
        if name not in present and (declared := _type_at_cut(recording, name, DEFAULT_STYLE)):
            model.graph.output.add(name=name, type=declared)
    return recording.case.with_model(model)


def sever(recording: Recording, tensors: Collection[str]) -> Case:
    """Keep every node, but feed the consumers of `tensors` the recorded values.

    The tensors become outputs, so that what computes them is still judged.
    """
    exposed = expose(recording, sorted(tensors))
    model, store = exposed.copy_model(), exposed.store
    taken, inputs, renames = walk.tensor_names(model), {}, {}
    for name in sorted(set(tensors) & set(exposed.output_names)):
        renames[name] = walk.fresh_name(f"{name}_recorded", taken)
        model.graph.input.add(name=renames[name], type=_type_at_cut(recording, name))
        inputs[renames[name]] = store.put_value(recording.value(name))
    walk.redirect(model.graph.node, renames)
    return exposed.with_model(model, inputs)


def empty_like(source: ModelProto) -> ModelProto:
    """A model with the source's versions, functions and metadata, and an empty graph."""
    fields = {field.name: value for field, value in source.ListFields()}
    fields.pop("training_info", None)  # it refers to the whole graph
    fields["graph"] = GraphProto(name=source.graph.name)
    return ModelProto(**fields)


def add_initializer(model: ModelProto, tensor: TensorProto) -> None:
    model.graph.initializer.append(tensor)
    if model.ir_version < 4:  # until then, every initializer had to be an input too
        info = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        model.graph.input.append(info)


def drop_unused_functions(model: ModelProto) -> None:
    if not model.functions:
        return
    unused, pending = walk.function_positions(model), [model.graph.node]
    while pending:
        for node in walk.nested_nodes(pending.pop()):
            if (at := unused.pop(walk.callee(node), None)) is not None:
                pending.append(model.functions[at].node)
    for at in sorted(unused.values(), reverse=True):
        del model.functions[at]


class _Index:
    """Look-ups into the source graph, built once for all its cuts."""

    def __init__(self, graph: GraphProto) -> None:
        self.inputs = {info.name: (at, info) for at, info in enumerate(graph.input)}
        self.outputs = {info.name: (at, info) for at, info in enumerate(graph.output)}
        self.value_info = {info.name: info for info in graph.value_info}
        self.sparse = {sparse.values.name: sparse for sparse in graph.sparse_initializer}


@run_cache(2)
def _index(recording: Recording) -> _Index:
    return _Index(recording.case.model.graph)


def _add_sources(
    model: ModelProto, recording: Recording, order: list[str], style: CutStyle
) -> dict[str, Handle]:
    """Declare all that the nodes read and do not make. Returns the values of the new inputs."""
    flow, index, case = recording.flow, _index(recording), recording.case
    made = {tensor for name in order for tensor in flow.writes[name]}
    needed = dict.fromkeys(t for name in order for t in flow.reads[name] if t not in made)
    structural = {tensor for name in order for tensor in structural_operands(flow.nodes[name])}
    old_inputs = sorted(index.inputs[name] for name in needed if name in index.inputs)
    model.graph.input.extend(info for _, info in old_inputs)
    inputs: dict[str, Handle] = {}
    for name in needed:
        if name in recording.initializers:
            model.graph.initializer.append(
                case.model.graph.initializer[recording.initializers[name]]
            )
        elif name in index.sparse:
            model.graph.sparse_initializer.append(index.sparse[name])
        elif name not in index.inputs:
            if not recording.has(name):
                raise _NoValue
            value = recording.value(name)
            frozen = style.constant_data or (style.constant_shapes and name in structural)
            if isinstance(value, np.ndarray) and (frozen or name in recording.constants):
                add_initializer(model, case.store.put(value, name))
            else:
                model.graph.input.append(_declare(recording, name, style))
                inputs[name] = case.store.put_value(value)
    return inputs


def _open_ends(recording: Recording, order: list[str], style: CutStyle) -> list[str]:
    """The source's own outputs in their order, then the tensors whose consumers are gone."""
    flow, outputs, kept = recording.flow, _index(recording).outputs, set(order)
    made = [tensor for name in order for tensor in flow.writes[name]]
    ends = sorted((tensor for tensor in made if tensor in outputs), key=lambda t: outputs[t][0])
    for tensor in made:
        left = [consumer in kept for consumer in flow.consumers.get(tensor, ())]
        tapped = style.keep_taps and not walk.is_constant(flow.nodes[flow.producer[tensor]])
        if left and tensor not in outputs and not (all(left) if tapped else any(left)):
            ends.append(tensor)
    return ends or flow.writes[order[-1]]


def _declare(recording: Recording, name: str, style: CutStyle) -> ValueInfoProto:
    declared = _type_at_cut(recording, name, style)
    if declared is None:
        raise _NoValue
    return ValueInfoProto(name=name, type=declared)


def _type_at_cut(
    recording: Recording, name: str, style: CutStyle = DEFAULT_STYLE
) -> TypeProto | None:
    """The recorded value's own type, loosened to the symbolic sizes that the style keeps."""
    if not recording.has(name):
        output = _index(recording).outputs.get(name)
        return output[1].type if output else None
    value = recording.value(name)
    symbolic = style.symbolic and recording.has_symbolic_inputs
    plain = isinstance(value, np.ndarray) and not symbolic and not _may_be_optional(recording)
    inferred = None if plain else recording.inferred.get(name)
    declared = type_of(value, inferred)
    if declared is None or not symbolic or not declared.HasField("tensor_type"):
        return declared
    dims = declared.tensor_type.shape.dim
    if inferred and inferred.tensor_type.HasField("shape") and conforms(value, inferred):
        for dim, loose in zip(dims, inferred.tensor_type.shape.dim, strict=True):
            if loose.dim_param and not is_invented(loose.dim_param):
                dim.dim_param = loose.dim_param
            elif not loose.HasField("dim_value"):
                dim.Clear()
    elif style.unknown_sizes and name not in recording.constants:
        for dim in dims:
            dim.Clear()
    return declared


@run_cache(2)
def _may_be_optional(recording: Recording) -> bool:
    """A full optional is recorded as its content, so only inference can tell it from a tensor."""
    graph = recording.case.model.graph
    return any(
        info.type.HasField("optional_type") for info in (*graph.input, *graph.output)
    ) or any(node.op_type.startswith("Optional") for node in walk.all_nodes(recording.case.model))
