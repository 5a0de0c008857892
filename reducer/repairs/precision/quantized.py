"""Writes a model in int8 (QDQ), but for some of its matrix products and convolutions.

ONNX Runtime's quantizer runs once, on all of them. Each model of the search is the original with
that result's pairs of QuantizeLinear and DequantizeLinear put around the nodes not kept. Told to
exclude a node, the quantizer would still round an operand that it shares with another.
"""

from collections.abc import Callable, Sequence, Set
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto, NodeProto, TensorProto

from reducer.files.source import open_source
from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.opsets import opset_of
from reducer.inputs.sets import Example
from reducer.repairs.precision.accuracy import Accuracy
from reducer.repairs.precision.preparation import drop_unused_weights, outputs_of
from reducer.search.chunks import listed
from reducer.workers.backend import Backend
from reducer.workers.runner import Fault
from reducer.workers.worker import Adapter
from reducer.workers.workers import Trial

QUANTIZED = ("Conv", "Gemm", "MatMul")
PER_CHANNEL_OPSET = 13
_PAIR = ("QuantizeLinear", "DequantizeLinear")


def quantized(accuracy: Accuracy, case: Case, examples: Sequence[Example]) -> "Quantized | Fault":
    """Calibrated on the examples."""
    case = Case(_with_constants_as_weights(case.model), {}, case.store)
    spec, scratch = accuracy.simulator.spec, accuracy.checker.workers.host.scratch
    assert spec is not None
    tool = replace(spec, name="quantizer", adapter=Path(__file__).with_stem("quantizer_main"))
    folder = scratch.new_path("quantized")
    folder.mkdir()
    per_channel = int(opset_of(case.model) >= PER_CHANNEL_OPSET)
    options = {"target": str(folder / "model.onnx"), "per_channel": str(per_channel)}
    feeds = {
        f"{number}/{name}": value
        for number, example in enumerate(examples)
        for name, value in example.case.feeds().items()
    }
    backend = Backend(Adapter(tool), switched=options)
    if isinstance(outcome := accuracy.checker.run(backend, case, Trial(feeds=feeds)), Fault):
        return outcome
    return Quantized(case.model, open_source(folder / "model.onnx", case.store, folder).model)


def _with_constants_as_weights(model: ModelProto) -> ModelProto:
    """To the quantizer, the result of a Constant or of an Identity of a weight is an activation."""
    model = deepcopy(model)
    graph, outputs = model.graph, outputs_of(model)
    held = {tensor.name: tensor for tensor in graph.initializer}
    held = {n: t for n, t in held.items() if n not in {info.name for info in graph.input}}
    moved = set()
    for node in graph.node:
        if walk.is_constant(node) and node.attribute[0].name == "value":
            value = node.attribute[0].t
        elif walk.is_standard(node, "Identity") and node.input[0] in held:
            value = held[node.input[0]]
        else:
            continue
        if value.data_type == TensorProto.FLOAT and node.output[0] not in outputs:
            held[node.output[0]] = tensor = graph.initializer.add()
            tensor.CopyFrom(value)
            tensor.name = node.output[0]
            moved.add(node.name)
    walk.remove(graph.node, lambda node: node.name in moved)
    return model


class Quantized:
    def __init__(self, model: ModelProto, quantized: ModelProto) -> None:
        self.model, graph = model, quantized.graph
        self._nodes = {node.name: node for node in graph.node}
        self._producers = {name: node for node in graph.node for name in node.output}
        self._readers = {node.input[0]: node for node in graph.node if node.input}
        own = walk.initializer_names(model.graph)
        self._weights = {each.name: each for each in graph.initializer if each.name not in own}
        self._own = {node.name for node in model.graph.node}
        self.convertible = {
            node.name: node
            for node in model.graph.node
            if walk.is_standard(node, *QUANTIZED)
            and node.name in self._nodes
            and all(map(self._pair_before, self._nodes[node.name].input[:2]))
        }

    def write(self, kept: Set[str]) -> ModelProto:
        model = deepcopy(self.model)
        taken, nodes = walk.tensor_names(model), list[NodeProto]()
        shared: dict[str, str] = {}
        for node in model.graph.node:
            if node.name in self.convertible and node.name not in kept:
                nodes += self._around(node, shared, lambda name: walk.fresh_name(name, taken))
            else:
                nodes.append(node)
        del model.graph.node[:]
        model.graph.node.extend(nodes)
        model.graph.initializer.extend(self._weights.values())
        drop_unused_weights(model)
        return model

    def left_out(self) -> list[str]:
        products = (n for n in walk.all_nodes(self.model) if walk.is_standard(n, *QUANTIZED))
        names = [node.name for node in products if node.name not in self.convertible]
        inner = [name for name in names if name not in self._own]
        refused = [name for name in names if name in self._own]
        return [
            *[f"Nodes in a body are not quantized: {listed(inner)}."] * bool(inner),
            *[f"The quantizer does not take {listed(refused)}."] * bool(refused),
        ]

    def twin(self, node: NodeProto, taken: set[str]) -> tuple[list[NodeProto], list[TensorProto]]:
        twin = deepcopy(node)
        twin.output[0] = walk.fresh_name(node.output[0], taken)
        # A Conv's pair may clip its result as the Relu after it does, which is no error.
        nodes = self._around(twin, {}, lambda name: walk.fresh_name(name, taken), result=False)
        for each in nodes:
            each.name = ""
        read = (name for each in nodes for name in each.input)
        return nodes, [self._weights[name] for name in read if name in self._weights]

    def _around(
        self,
        node: NodeProto,
        shared: dict[str, str],
        fresh: Callable[[str], str],
        *,
        result: bool = True,
    ) -> list[NodeProto]:
        """`shared` has our name for each dequantized operand that is already written."""
        nodes, theirs = [], self._nodes[node.name]
        for at, name in enumerate(theirs.input):
            if pair := self._pair_before(name):
                if name not in shared:
                    nodes += _chained(pair, node.input[at], fresh)
                    shared[name] = nodes[-1].output[0]
                node.input[at] = shared[name]
        nodes.append(node)
        after = self._readers.get(theirs.output[0])
        # Runtimes fuse a Conv only if its result is quantized too. The others may give floats.
        if result and node.op_type == "Conv" and after and self._is_added(after):
            name, node.output[0] = node.output[0], fresh(node.output[0] + "_float")
            pair = [after, self._readers[after.output[0]]]
            nodes += _chained(pair, node.output[0], fresh)
            nodes[-1].output[0] = shared[pair[1].output[0]] = name
        return nodes

    def _pair_before(self, name: str) -> list[NodeProto]:
        """A weight has only the second of the two."""
        pair: list[NodeProto] = []
        while len(pair) < 2 and (node := self._producers.get(name)) and self._is_added(node):
            pair, name = [node, *pair], node.input[0]
        return pair

    def _is_added(self, node: NodeProto) -> bool:
        return node.op_type in _PAIR and node.name not in self._own


def _chained(pair: list[NodeProto], source: str, fresh: Callable[[str], str]) -> list[NodeProto]:
    nodes = deepcopy(pair)
    for node in nodes:
        if len(nodes) == len(_PAIR):
            node.input[0] = source
        node.name = source = node.output[0] = fresh(node.output[0] + "_int8")
    return nodes
