"""Writes the nodes that move a tensor's values at random."""

import random
from functools import cache, cached_property

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto, helper, numpy_helper

from reducer.graph import walk
from reducer.graph.case import Case

_NO_RANDOM_KERNELS = 22  # from this opset on, ONNX Runtime's only source of chance is Dropout
_SIGN_AND_WHERE, _SLICE_BY_OPERANDS = 9, 10
LARGE_ELEMENTS = 100_000
_PERIOD = 8191  # a prime, so that no row or channel gets the same numbers as another


class Jitter:
    """Each method appends to `nodes`, and returns the name of its result."""

    def __init__(self, opset: int, taken: set[str], seed: int) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []
        """What the nodes need as initializers."""
        self.large: set[str] = set()
        """The float32 tensors that are known to have `LARGE_ELEMENTS`."""
        self._opset, self._taken, self._seeds = opset, taken, random.Random(seed)

    def scale(self, source: str, size: float) -> str:
        return self.add("Mul", source, self._draw(source, 1 - size, 1 + size))

    def shift(self, source: str, size: float, weight: str | None = None) -> str:
        shift = self._draw(source, -size, size)
        return self.add("Add", source, self.add("Mul", shift, weight) if weight else shift)

    def flush(self, source: str, limit: float) -> str:
        """Each float32 that is smaller than `limit` becomes 0 or `limit`."""
        if self._opset < _SIGN_AND_WHERE:
            return source
        bound = self.constant(limit)
        small = self.add("Less", self.add("Abs", source), bound)
        either = self.add("Mul", self.add("Floor", self._draw(source, 0.0, 2.0)), bound)
        return self.add("Where", small, either, source)

    def overflow(self, source: str, limit: float) -> str:
        """Each float32 that is larger than `limit` may become infinite."""
        if self._opset < _SIGN_AND_WHERE:
            return source
        large = self.add("Greater", self.add("Abs", source), self.constant(limit))
        return self.add(
            "Where", large, self.add("Mul", source, self._draw(source, 0.5, 4.0)), source
        )

    def sign(self, source: str) -> str:
        return self.add("Tanh" if self._opset < _SIGN_AND_WHERE else "Sign", source)

    def constant(self, value: float, code: int = TensorProto.FLOAT) -> str:
        tensor = helper.make_tensor("", code, [], [value])
        self.nodes.append(helper.make_node("Constant", [], [self.name()], value=tensor))
        return str(self.nodes[-1].output[0])

    def add(self, operator: str, *operands: str) -> str:
        self.nodes.append(NodeProto(op_type=operator, input=operands, output=[name := self.name()]))
        if not self.large.isdisjoint(operands):
            self.large.add(name)
        return name

    def name(self) -> str:
        return walk.fresh_name(f"nudge{len(self._taken)}", self._taken)

    def _draw(self, like: str, low: float, high: float) -> str:
        """A large tensor gets one row of numbers over and over: to draw costs 5 times as much."""
        if like not in self.large or self._opset < _SLICE_BY_OPERANDS:
            return self._draw_each(like, low, high)
        row, period, start = self._for_rows
        beyond = self.add("Add", self.add("Size", like), period)
        rows = self.add("Tile", self._draw_each(row, low, high), self.add("Div", beyond, period))
        flat = self.add("Slice", rows, start, self.add("Sub", beyond, period))
        return self.add("Reshape", flat, self.add("Shape", like))

    @cached_property
    def _for_rows(self) -> list[str]:
        arrays = np.zeros(_PERIOD, np.float32), np.array([_PERIOD], np.int64), np.zeros(1, np.int64)
        self.weights += [numpy_helper.from_array(each, self.name()) for each in arrays]
        return [each.name for each in self.weights]

    def _draw_each(self, like: str, low: float, high: float) -> str:
        seed = self._seeds.randrange(1, 2**23)
        if self._opset >= _NO_RANDOM_KERNELS:
            return self._toss(like, low, high, seed)
        node = NodeProto.FromString(_draw_between(low, high))
        node.input.append(like)
        node.output.append(self.name())
        node.attribute[-1].f = seed
        self.nodes.append(node)
        return str(node.output[0])

    def _toss(self, like: str, low: float, high: float, seed: int) -> str:
        """One of two values, which spread as much as a uniform draw does."""
        middle, spread = (low + high) / 2, (high - low) / 12**0.5
        spreads = self.add("Expand", self.constant(spread), self.add("Shape", like))
        training = self.constant(True, TensorProto.BOOL)
        tossed = self.add("Dropout", spreads, self.constant(0.5), training)
        self.nodes[-1].attribute.append(helper.make_attribute("seed", seed))
        return self.add("CastLike", self.add("Add", tossed, self.constant(middle - spread)), like)


def reseeded(twin: Case, seed: int) -> Case:
    """The twin with other random numbers. Seed 0 is the one that it was made with."""
    if not seed:
        return twin
    model, seeds = twin.copy_model(), random.Random(seed)
    for node in walk.all_nodes(model):
        for each in () if node.name else node.attribute[-1:]:  # only ours have no name
            if each.name == "seed":
                each.CopyFrom(_seed(node.op_type, seeds))
    return twin.with_model(model)


def _seed(operator: str, seeds: random.Random) -> AttributeProto:
    seed = seeds.randrange(1, 2**23)
    return helper.make_attribute("seed", seed if operator == "Dropout" else float(seed))


@cache
def _draw_between(low: float, high: float) -> bytes:
    """Making each anew is slow. The seed is its last attribute."""
    node = helper.make_node("RandomUniformLike", [], [], high=high, low=low, seed=0.0)
    return bytes(node.SerializeToString())
