"""Says what differs between two regions: nodes, attributes, weights or wiring."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, defs, helper

from reducer.align.likeness import is_numeric, relative_error
from reducer.align.matcher import Match
from reducer.align.regions import Region, Regions
from reducer.graph import walk
from reducer.graph.arithmetic import is_quantized
from reducer.graph.dataflow import Dataflow
from reducer.graph.operands import schema_of
from reducer.graph.store import Array, Store
from reducer.oracle.distance import distance

FEW_ELEMENTS = 8

_Operands = dict[str, tuple[str, Array]]
"""The name and value of each weight or shape that a node reads, by its role in the operator."""


@dataclass(frozen=True)
class Change:
    node: str | None
    """Of the second model; or None, where it only lacks something."""
    text: str


def changes_in(regions: Regions, matches: Mapping[str, Match]) -> list[Change]:
    sides = regions.before, regions.after
    old, new = ([each.recording.flow.nodes[name] for name in each.nodes] for each in sides)
    operators = regions.before.operators, regions.after.operators
    found = []
    for what, a, a_end, b, b_end in SequenceMatcher(None, *operators, False).get_opcodes():
        gone, come = old[a:a_end], new[b:b_end]
        if what == "equal":
            for first, second in zip(gone, come, strict=True):
                texts = *_between(regions, first, second), *_inside(regions, first, second)
                found += [Change(second.name, f"In {_named([second])}, {each}.") for each in texts]
        elif not come:
            found.append(Change(None, f"{_named(gone)} {'are' if gone[1:] else 'is'} gone."))
        elif not gone:
            found.append(Change(come[0].name, f"{_named(come)} {'are' if come[1:] else 'is'} new."))
        else:
            found.append(
                Change(
                    come[0].name,
                    f"{_named(gone)} became {_named(come)}{_settings(regions.after, come)}.",
                )
            )
    return found or list(dict.fromkeys(_wiring(regions, matches)))


def _named(nodes: list[NodeProto]) -> str:
    names = [f"{node.name} ({node.op_type})" for node in nodes]
    return f"{len(nodes)} nodes up to {names[-1]}" if names[2:] else " and ".join(names)


def _settings(region: Region, nodes: list[NodeProto]) -> str:
    """Of a lone node, such as a fusion makes."""
    stated = [f"{n}={_text(each)}" for n, each in _attributes(region, nodes[0], None).items()]
    return f", with {', '.join(stated)}" if stated and not nodes[1:] else ""


def _between(regions: Regions, first: NodeProto, second: NodeProto) -> Iterator[str]:
    schemas = [
        schema_of(node, side.recording.case.model)
        for node, side in ((first, regions.before), (second, regions.after))
    ]
    old, new = map(_attributes, (regions.before, regions.after), (first, second), schemas)
    if schemas[0] and schemas[1] and schemas[0].since_version != schemas[1].since_version:
        versions = schemas[1].since_version, schemas[0].since_version
        yield "the operator is that of opset {}, and was that of opset {}".format(*versions)
    stated = {each.name for each in (*first.attribute, *second.attribute)}
    for name in sorted(stated | (old.keys() & new.keys())):
        now, then = (each.get(name, np.array("not set")) for each in (new, old))
        if (now.shape, now.tobytes()) != (then.shape, then.tobytes()):
            yield f"the attribute {name} {_how_it_differs(then, now)}"
    if added := [f"{name}={_text(new[name])}" for name in sorted(new.keys() - old.keys() - stated)]:
        yield f"new attributes take their defaults: {', '.join(added)}"
    roles = schemas if all(schemas) else [None, None]
    held, holds = map(_constants, (regions.before, regions.after), (first, second), roles)
    yield from _weights(held, holds, regions.after.recording.flow)


def _inside(regions: Regions, first: NodeProto, second: NodeProto) -> list[str]:
    """For bodies of the same operators. Others differ as attributes."""
    old, new = (
        [node for node in walk.nested_nodes([each]) if not walk.is_constant(node)][1:]
        for each in (first, second)
    )
    if not old or [node.op_type for node in old] != [node.op_type for node in new]:
        return []
    return [
        f"{text}, in its body's {_named([now])}"
        for then, now in zip(old, new, strict=True)
        for text in _between(regions, then, now)
    ] or ["its body has the same nodes and weights, but they may be wired otherwise"]


def _attributes(region: Region, node: NodeProto, schema: defs.OpSchema | None) -> dict[str, Array]:
    """With the defaults filled in, if there is a schema."""
    defaults = {n: each.default_value for n, each in (schema.attributes if schema else {}).items()}
    given = {**defaults, **{each.name: each for each in node.attribute}}
    store = region.recording.case.store
    return {name: _as_array(each, store) for name, each in given.items() if each.type}


def _as_array(attribute: AttributeProto, store: Store) -> Array:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.TENSOR:
        return store.get(value)
    if attribute.type in (AttributeProto.FLOAT, AttributeProto.FLOATS):
        return np.array(value, np.float32)
    if attribute.type in (AttributeProto.INT, AttributeProto.INTS):
        return np.array(value)
    if attribute.type in (AttributeProto.STRING, AttributeProto.STRINGS):
        return np.char.decode(np.array(value, bytes), errors="replace")
    return np.array(_summary(value) if isinstance(value, GraphProto) else str(value))


def _summary(body: GraphProto) -> str:
    operators = [
        node.op_type for node in walk.nested_nodes(body.node) if not walk.is_constant(node)
    ]
    return f"a body of {', '.join(operators[:12])}" + f" and {len(operators) - 12} more" * (
        len(operators) > 12
    )


def _constants(region: Region, node: NodeProto, schema: defs.OpSchema | None) -> _Operands:
    recording, formal = region.recording, [each.name for each in schema.inputs] if schema else []
    data = {*region.inputs, *(t for name in region.nodes for t in recording.flow.writes[name])}
    values = {n: recording.value(n) for n in node.input if n not in data and recording.has(n)}
    if node.name not in recording.flow.nodes:
        values |= _held_in_bodies(region, node.input)
    return {
        formal[at] if formal[at:] else f"operand {at + 1}": (name, np.asarray(values[name]))
        for at, name in enumerate(node.input)
        if is_numeric(values.get(name))
    }


def _held_in_bodies(region: Region, names: Collection[str]) -> dict[str, Array]:
    recording, held = region.recording, dict[str, TensorProto]()
    for node in walk.nested_nodes(map(recording.flow.nodes.__getitem__, region.nodes)):
        held |= {tensor.name: tensor for body in walk.bodies(node) for tensor in body.initializer}
        if walk.is_constant(node) and node.attribute[0].name == "value":
            held[node.output[0]] = node.attribute[0].t
    return {name: recording.case.store.get(held[name]) for name in names if name in held}


def _weights(old: _Operands, new: _Operands, flow: Dataflow) -> Iterator[str]:
    """An operand that has only moved, or is only rounded to a narrower type, is no change."""

    def is_same(then: Array, now: Array) -> bool:
        with np.errstate(over="ignore"):
            return not relative_error(then.astype(now.dtype), now)

    for role, (name, now) in new.items():
        if role in old and not is_same(old[role][1], now):
            how, error = _how_it_differs(old[role][1], now), relative_error(old[role][1], now)
            if name in flow.producer and is_quantized(flow.nodes[flow.producer[name]]):
                how = f"is quantized, and off by {error:.1%}" if error < np.inf else how
            yield f"the operand {name} {how}"
        elif role not in old and not any(is_same(then, now) for _, then in old.values()):
            yield f"the operand {name} is new, as {role}, and is {_text(now)}"
    for role, (name, then) in old.items():
        if role not in new and not any(is_same(then, now) for _, now in new.values()):
            yield f"the operand {name}, which was {_text(then)}, is gone"


def _how_it_differs(then: Array, now: Array) -> str:
    if then.shape != now.shape or now.size <= FEW_ELEMENTS or not is_numeric(now):
        return f"is {_text(now)}, and was {_text(then)}"
    with np.errstate(over="ignore"):
        apart = distance(then.astype(now.dtype), now)
    count = np.count_nonzero(apart)
    where = f" at {[*map(int, np.unravel_index(apart.argmax(), now.shape))]}"
    return f"differs in {count:,} of {now.size:,} elements, by up to {apart.max():.3g}{where}"


def _text(value: Array) -> str:
    if value.size > FEW_ELEMENTS:
        return f"of shape {list(value.shape)}"
    return " ".join(np.array2string(value, separator=", ", formatter={"all": str}).split())


def _wiring(regions: Regions, matches: Mapping[str, Match]) -> Iterator[Change]:
    """For regions whose nodes are alike."""
    flows = regions.before.recording.flow, regions.after.recording.flow
    for first, second in zip(regions.before.nodes, regions.after.nodes, strict=True):
        node = flows[1].nodes[second]
        for then, now in zip(flows[0].reads[first], flows[1].reads[second], strict=False):
            if (partner := regions.partners.get(now, then)) != then:
                yield Change(second, f"{_named([node])} reads {partner} in place of {then}.")
            elif now in regions.partners and (shape := matches[now].layout.shape):
                yield Change(second, f"{_named([node])} gets {then} in the shape {list(shape)}.")
