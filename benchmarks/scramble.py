"""Gives a model's inner tensors and nodes names that mislead."""

import random

from onnx import ModelProto

from reducer.graph import walk


def scrambled(model: ModelProto, seed: int = 0) -> ModelProto:
    """A copy in which each inner tensor has the name of another, and each node a number."""
    copy, rng = ModelProto(), random.Random(seed)
    copy.CopyFrom(model)
    graph = copy.graph
    inner = sorted(walk.defined_in(graph) - {"", *(i.name for i in (*graph.input, *graph.output))})
    renames = dict(zip(inner, rng.sample(inner, len(inner)), strict=True))
    walk.redirect(graph.node, renames)
    for node, number in zip(graph.node, rng.sample(range(10**6), len(graph.node)), strict=True):
        node.name, node.output[:] = f"n{number}", [renames.get(n, n) for n in node.output]
    for tensor in graph.initializer:
        tensor.name = renames.get(tensor.name, tensor.name)
    for info in graph.value_info:
        info.name = renames.get(info.name, info.name)
    return copy
