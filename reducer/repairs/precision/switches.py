"""One float32 model that rounds like any of `Halves.write`'s, as its extra inputs say.

Compiling takes longer than a run, and this is compiled once for a whole search.
"""

from collections.abc import Iterator, Set
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from reducer.graph import walk
from reducer.graph.arithmetic import is_exact
from reducer.graph.float16 import LARGEST
from reducer.graph.store import Array
from reducer.repairs.precision.halves import Halves, cast
from reducer.repairs.precision.preparation import drop_unused_weights

RANGE_LIMIT = LARGEST / 2
"""Other inputs give larger values, so what exceeds this on the given ones may overflow."""


@dataclass(frozen=True)
class _Switch:
    node: str
    """It is on if this node is converted..."""
    unless: str = ""
    """...and this one is not, which would have done the same already."""
    rounds: bool = True
    overflows: bool = False


class Switches:
    def __init__(self, halves: Halves, large: Set[str]) -> None:
        """`large` has the tensors that may pass `RANGE_LIMIT`, and the weights beyond float16."""
        self._halves, self._large = halves, large
        self.model = deepcopy(halves.model)
        self._taken = walk.tensor_names(self.model)
        self._input = walk.fresh_name("switches", self._taken)
        self._switches: list[_Switch] = []
        self._held: list[TensorProto] = []
        self._producers = {n: node for node in walk.all_nodes(halves.model) for n in node.output}
        for graph in reversed(list(walk.all_graphs(self.model))):
            nodes = [made for node in graph.node for made in self._switched(node)]
            del graph.node[:]
            graph.node.extend(nodes)
        self.model.graph.initializer.extend(self._held)
        declared = helper.make_tensor_value_info(self._input, TensorProto.BOOL, [None])
        self.model.graph.input.append(declared)
        drop_unused_weights(self.model)

    @property
    def at_risk(self) -> list[str]:
        """The nodes that read or give a large value."""
        touching = {each.node for each in self._switches if each.overflows}
        return [name for name in self._halves.convertible if name in touching]

    def feeds(self, kept: Set[str], *, range_only: bool) -> dict[str, Array]:
        """With `range_only`, no digits are lost, and values overflow at `RANGE_LIMIT`."""
        converted = self._halves.convertible.keys() - kept
        on = [
            (each.overflows if range_only else each.rounds)
            and each.node in converted
            and (each.unless not in converted or range_only)
            for each in self._switches
        ]
        return {self._input: np.array(on, bool)}

    def _switched(self, node: NodeProto) -> Iterator[NodeProto]:
        halves, after = self._halves, []
        for at in halves.operands.get(node.name, ()):
            source = node.input[at]
            if source in halves.weights:
                switch = _Switch(node.name, overflows=source in self._large)
                made = self._either(switch, self._narrow_weight(source), source)
            else:
                made = self._conversion(node.name, source, source in self._large)
            node.input[at] = made[-1].output[0]
            yield from made
        for at in () if is_exact(node) else halves.results.get(node.name, ()):
            result, node.output[at] = node.output[at], self._name()
            after += self._conversion(node.name, node.output[at], result in self._large)
            after[-1].output[0] = result
        yield from (node, *after)

    def _conversion(self, node: str, source: str, is_large: bool) -> list[NodeProto]:
        producer = self._producers[source].name if source in self._producers else ""
        rounding = self._halves.rounding(source, self._taken)
        nodes = self._either(_Switch(node, producer), rounding, source)
        if is_large:
            rounded, switch = nodes[-1].output[0], _Switch(node, rounds=False, overflows=True)
            nodes += self._either(switch, self._overflow(rounded), rounded)
        return nodes

    def _narrow_weight(self, name: str) -> list[NodeProto]:
        half = self._name()
        source = name in self._producers and self._halves.source_in_half(
            self._producers[name], half
        )
        if not source:
            self._held.append(deepcopy(self._halves.narrow_weights[name]))
            self._held[-1].name = half
        return [*([source] if source else []), cast(half, self._name(), TensorProto.FLOAT)]

    def _overflow(self, source: str) -> list[NodeProto]:
        """x + x * (what |x| exceeds the limit by) * huge * huge, as old opsets have no Where."""
        limit, huge = (self._constant(TensorProto.FLOAT, each) for each in (RANGE_LIMIT, 3e38))
        steps = (
            ("Abs",), ("Sub", limit), ("Relu",),
            ("Mul", huge), ("Mul", huge), ("Mul", source), ("Add", source),
        )  # fmt: skip
        nodes, last = [], source
        for operator, *others in steps:
            nodes.append(helper.make_node(operator, [last, *others], [last := self._name()]))
        return nodes

    def _either(self, switch: _Switch, nodes: list[NodeProto], source: str) -> list[NodeProto]:
        """The last result of `nodes` if the switch is on, and else `source`."""
        position, is_on = self._constant(TensorProto.INT64, len(self._switches)), self._name()
        self._switches.append(switch)
        same = [helper.make_node("Identity", [source], [self._name()])]
        branches: dict[str, Any] = {}
        for key, body in (("then_branch", nodes), ("else_branch", same)):
            result = helper.make_tensor_value_info(body[-1].output[0], TensorProto.FLOAT, None)
            branches[key] = helper.make_graph(body, key, [], [result])
        return [
            helper.make_node("Gather", [self._input, position], [is_on]),
            helper.make_node("If", [is_on], [self._name()], **branches),
        ]

    def _constant(self, code: int, value: float) -> str:
        self._held.append(helper.make_tensor(self._name(), code, [], [value]))
        return str(self._held[-1].name)

    def _name(self) -> str:
        return walk.fresh_name(f"switch{len(self._taken)}", self._taken)
