"""Writes the nodes that take one node's place, validly for the model's own opset."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, defs, helper

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.cut import empty_like
from reducer.graph.dtypes import is_float
from reducer.graph.loops import Evaluate
from reducer.graph.operands import schema_of
from reducer.graph.opsets import opset_of
from reducer.graph.store import Array, element_type
from reducer.repairs.workarounds.sites import Declined, Site, Tensor, inferred, require

Operand: TypeAlias = Tensor | Array | Sequence[int] | float | None
"""A number takes the type of the operands beside it. A list holds int64, and None is omitted."""
Results: TypeAlias = Tensor | Sequence[Tensor | None]
Build: TypeAlias = Callable[["Builder"], Results]

_OLDEST_OPSET = 7  # before it, operators did not broadcast unless told to


@dataclass(frozen=True)
class Rewrite:
    how: str
    """Completes a sentence that begins with the operator, such as "Softplus"."""
    build: Build
    operators: tuple[str, ...] = ()
    """Those of another domain are named with it. Empty for any."""

    def suits(self, node: NodeProto) -> bool:
        return not self.operators or operator_of(node) in self.operators


class Rewrites(list[Rewrite]):
    def of(self, operators: str, how: str) -> Callable[[Build], Build]:
        """A decorator that lists a function here."""

        def listed(build: Build) -> Build:
            self.append(Rewrite(how, build, tuple(operators.split())))
            return build

        return listed


def operator_of(node: NodeProto) -> str:
    standard = node.domain in walk.STANDARD_DOMAINS
    return node.op_type if standard else f"{node.domain}.{node.op_type}"


class Builder:
    """`b.Add(x, 1)` adds a node. Whatever is invalid or not known raises `Declined`.

    A keyword becomes an attribute or a constant operand, whichever the opset wants.
    """

    def __init__(self, site: Site, case: Case, evaluate: Evaluate, taken: set[str]) -> None:
        """`taken` holds the names of all nodes and tensors."""
        self.site, self.node, self.operator = site, site.node, site.node.op_type
        self.operands, self.schema = site.operands, schema_of(site.node, case.model)
        self._case, self._evaluate, self._taken = case, evaluate, taken
        self._nodes: list[NodeProto] = []

    # What is to be replaced.

    @property
    def opset(self) -> int:
        return opset_of(self._case.model)

    @property
    def x(self) -> Tensor:
        return self.operand(0)

    @property
    def result(self) -> Tensor:
        if (first := self.site.results[0]) is None:
            raise Declined
        return first

    def optional(self, at: int) -> Tensor | None:
        return self.operands[at] if at < len(self.operands) else None

    def operand(self, at: int) -> Tensor:
        if (tensor := self.optional(at)) is None:
            raise Declined
        return tensor

    def precise(self, at: int = 0) -> Tensor:
        """A float operand in 32 bits or more, as one kernel would hold its inner values."""
        tensor = self.operand(at)
        require(is_float(tensor.dtype))
        return tensor if tensor.dtype.itemsize >= 4 else self.cast(tensor, TensorProto.FLOAT)

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, or the constant operand that has taken its place in later opsets."""
        given = [each for each in self.node.attribute if each.name == name]
        if self.schema and name in self.schema.attributes:
            given.append(self.schema.attributes[name].default_value)
        if given and given[0].type:
            value = helper.get_attribute_value(given[0])
            return value.decode() if isinstance(value, bytes) else value
        names = [each.name.lower() for each in self.schema.inputs] if self.schema else []
        tensor = self.optional(names.index(name)) if name in names else None
        return tensor.value.tolist() if tensor else default

    def run_on(self, operands: Sequence[Array | None], **changed: Any) -> Array:
        """What the reference makes of these operands with this operator."""
        model = empty_like(self._case.model)
        names = ["" if each is None else f"x{at}" for at, each in enumerate(operands)]
        model.graph.node.append(self._like_the_node(names, ["y"], changed))
        fed = {n: each for n, each in zip(names, operands, strict=True) if each is not None}
        model.graph.input.extend(
            helper.make_tensor_value_info(name, element_type(each), each.shape)
            for name, each in fed.items()
        )
        handles = {name: self._case.store.put(each) for name, each in fed.items()}
        values = self._evaluate(Case(model, handles, self._case.store)) or {}
        return Tensor("y", load=lambda: values.get("y")).value

    # What takes its place.

    def __getattr__(self, operator: str) -> Callable[..., Tensor]:
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *operands, **named: self.add(operator, operands, named)[0]

    def add(
        self, operator: str, operands: Sequence[Operand], named: Mapping[str, Any], count: int = 1
    ) -> list[Tensor]:
        """A standard node with `count` results."""
        require(self.opset >= _OLDEST_OPSET)
        node = NodeProto(op_type=operator, name=self._name(operator))
        if (schema := schema_of(node, self._case.model)) is None:
            raise Declined
        given, attributes = _sorted_out(schema, operands, named)
        tensors = list(self._as_tensors(schema, given))
        node.input[:] = [each.name if each else "" for each in tensors]
        node.output[:] = [self._name(f"{operator}_output") for _ in range(count)]
        node.attribute.extend(
            helper.make_attribute(name, value, attr_type=_attribute_type(schema, name))
            for name, value in attributes.items()
        )
        types = inferred(node, [each for each in tensors if each], self._case.model)
        self._nodes.append(node)
        return [Tensor(name, types.get(name, TypeProto())) for name in node.output]

    def again(
        self, replaced: Mapping[int, Operand] | None = None, **changed: Any
    ) -> list[Tensor | None]:
        """The node itself, with other operands or attributes. None takes one away."""
        merged: dict[int, Operand] = {**dict(enumerate(self.operands)), **(replaced or {})}
        given = [merged.get(at) for at in range(max(merged, default=-1) + 1)]
        if self.schema:
            given, changed = _sorted_out(self.schema, given, changed, removing=True)
        tensors = list(self._as_tensors(self.schema, given))
        outputs = [name and self._name("output") for name in self.node.output]
        node = self._like_the_node(
            [each.name if each else "" for each in tensors], outputs, changed
        )
        if any(each.name == node.name for each in self._nodes):
            node.name = self._name(self.operator)
        present = [each for each in tensors if each]
        types = {n: old.type for n, old in zip(outputs, self.site.results, strict=True) if old}
        if self.schema and not walk.bodies(node) and all(each.element for each in present):
            types |= inferred(node, present, self._case.model)
        self._nodes.append(node)
        return [Tensor(name, types[name]) if name else None for name in outputs]

    def once_more(self, replaced: Mapping[int, Operand] | None = None, **changed: Any) -> Tensor:
        """`again`, for the first result alone."""
        if (first := self.again(replaced, **changed)[0]) is None:
            raise Declined
        return first

    def constant(self, value: Any, dtype: Any = None) -> Tensor:
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        name, stored = self._name("Constant_output"), self._case.store.put(array)
        node = helper.make_node("Constant", [], [name], self._name("Constant"), value=stored)
        self._nodes.append(node)
        return Tensor(
            name, helper.make_tensor_type_proto(stored.data_type, array.shape), lambda: array
        )

    def cast(self, x: Tensor, element: int) -> Tensor:
        return x if x.element == element else self.Cast(x, to=element)

    def size(self, x: Tensor, axis: int) -> Tensor:
        """An int64 scalar."""
        if x.has_rank and x.shape[axis] is not None:
            return self.constant(x.size(axis), np.int64)
        return self.Gather(self.Shape(x), self.constant(axis, np.int64))

    def positions(self, x: Tensor, axis: int) -> Tensor:
        """0, 1, 2... along an axis of `x`, in a shape that broadcasts to it."""
        behind = -1 - axis if axis < 0 else x.rank - 1 - axis
        if x.has_rank and x.shape[axis] is not None:
            return self.constant(np.arange(x.size(axis)).reshape(-1, *[1] * behind), np.int64)
        row = self.Range(0, self.size(x, axis), 1)
        return self.Unsqueeze(row, axes=list(range(1, behind + 1))) if behind else row

    def branch(
        self, condition: Tensor, then: Callable[[], Results], otherwise: Callable[[], Results]
    ) -> list[Tensor]:
        """An If, whose branches each give all the results of the node."""
        graphs = {"then_branch": self._graph(then), "else_branch": self._graph(otherwise)}
        outputs = [self._name("If_output") for _ in self.node.output]
        node = helper.make_node("If", [condition.name], outputs, self._name("If"))
        node.attribute.extend(helper.make_attribute(*each) for each in graphs.items())
        self._nodes.append(node)
        return list(map(Tensor, outputs))

    def replacement(self, results: Results) -> list[NodeProto]:
        """The nodes that give `results`, under the names and in the types of the node's own."""
        made = [results] if isinstance(results, Tensor) else list(results)
        renames: dict[str, str] = {}
        for at, old in enumerate(self.site.results):
            new = made[at] if at < len(made) else None
            require(new or not (old and (old.readers or old.is_output)))
            if old and new:
                new = self.cast(new, old.element) if old.element and new.element else new
                if new.name in renames or all(new.name not in n.output for n in self._nodes):
                    new = self.Identity(new)
                renames[new.name] = old.name
        needed, kept = set(renames), []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(walk.reads(node))
                node.output[:] = [renames.get(name, name) for name in node.output]
                kept.append(node)
        walk.redirect(kept, renames)
        return kept[::-1]

    def _graph(self, build: Callable[[], Results]) -> GraphProto:
        start, made = len(self._nodes), build()
        results = [made] if isinstance(made, Tensor) else made
        outputs = [helper.make_value_info(each.name, each.type) for each in results if each]
        nodes, self._nodes[start:] = self._nodes[start:], []
        return helper.make_graph(nodes, self._name("branch"), [], outputs)

    def _name(self, suffix: str) -> str:
        return walk.fresh_name(f"{self.node.name}/{suffix}", self._taken)

    def _as_tensors(
        self, schema: defs.OpSchema | None, given: Sequence[Operand]
    ) -> Iterator[Tensor | None]:
        for at, each in enumerate(given):
            if each is None or isinstance(each, Tensor):
                yield each
                continue
            assert schema is not None
            wanted = _formal(schema.inputs, at).type_str
            beside = (
                other.dtype
                for place, other in enumerate(given)
                if isinstance(other, Tensor) and _formal(schema.inputs, place).type_str == wanted
            )
            yield self.constant(each, next(beside, getattr(each, "dtype", np.int64)))

    def _like_the_node(
        self, inputs: Sequence[str], outputs: Sequence[str], changed: Mapping[str, Any]
    ) -> NodeProto:
        node = NodeProto()
        node.CopyFrom(self.node)
        node.input[:], node.output[:] = inputs, outputs
        walk.remove(node.attribute, lambda attribute: attribute.name in changed)
        node.attribute.extend(
            helper.make_attribute(name, value, attr_type=_attribute_type(self.schema, name))
            for name, value in changed.items()
            if value is not None
        )
        return node


def _formal(formals: Sequence[Any], at: int) -> Any:
    """The last may be variadic."""
    return formals[min(at, len(formals) - 1)]


def _attribute_type(schema: defs.OpSchema | None, name: str) -> Any:
    require(schema is None or name in schema.attributes)
    return schema and schema.attributes[name].type


def _sorted_out(
    schema: defs.OpSchema,
    operands: Sequence[Operand],
    named: Mapping[str, Any],
    removing: bool = False,
) -> tuple[list[Operand], dict[str, Any]]:
    """The operands and the attributes. A keyword that is None is dropped, unless `removing`."""
    given, attributes = dict(enumerate(operands)), {}
    positions = {each.name.lower(): at for at, each in enumerate(schema.inputs)}
    for name, value in named.items():
        if name in positions and name not in schema.attributes:
            given[positions[name]] = value
        elif value is not None or removing:
            require(not isinstance(value, Tensor))
            attributes[name] = value
    last = max((at for at, each in given.items() if each is not None), default=-1)
    return [given.get(at) for at in range(last + 1)], attributes
