"""Brings a parsed model into the form that a `Case` requires."""

from collections.abc import Iterator
from itertools import chain

from google.protobuf.message import Message
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from reducer.files.models import repair, structure
from reducer.files.refusal import FETCH_AGAIN, Refusal, listing
from reducer.files.weights import Weights
from reducer.graph import walk
from reducer.graph.clutter import messages_in


def normalise(model: ModelProto, weights: Weights) -> tuple[dict[str, tuple[str, int]], list[str]]:
    """Works in place. Returns each node's original name and position, and notes for the user."""
    notes = []
    if repair.escape_invalid_text(model):
        notes.append("Some of the model's names or texts are not UTF-8; such bytes are escaped.")
    if model.training_info:
        model.ClearField("training_info")
        notes.append("The model's training information plays no part, and is left out.")

    nodes = []
    for node in walk.all_nodes(model):  # which enters bodies only once their attributes have types
        nodes.append(node)
        for attribute in node.attribute[:]:
            if not attribute.type:
                repair.declare_type(attribute)
    graphs = walk.all_graphs(model)
    originals = structure.name_nodes(nodes)
    if repeated := [old for name, (old, _) in originals.items() if old and old != name]:
        names = listing(dict.fromkeys(repeated))
        notes.append(f"Several nodes share a name ({names}); the later ones are numbered.")
    if dropped := [name for graph in graphs for name in _drop_repeated_initializers(graph)]:
        notes.append(f"Initializers are listed twice ({listing(dropped)}); one of each is kept.")
    if structure.sort_nodes(model):
        notes.append("The model's nodes were not in topological order, and have been sorted.")
    if not model.opset_import and model.ir_version not in (1, 2):
        raise Refusal(
            f"it names no opset, as happens when a file is truncated. {FETCH_AGAIN} In ONNX's "
            'text syntax, begin with <ir_version: 9, opset_import: ["": 18]>.'
        )

    # Last, so that a broken graph is refused before gigabytes are copied.
    for tensor in _tensors_beyond_walks(model, nodes):
        weights.settle(tensor, inline=True)
    for tensor in walk.all_tensors(model):
        weights.settle(tensor)
    return originals, notes


def _drop_repeated_initializers(graph: GraphProto) -> list[str]:
    """Exact repeats only: which of two different ones is meant, nobody can tell."""
    first: dict[str, TensorProto] = {}
    repeats = [
        index
        for index, tensor in enumerate(graph.initializer)
        if first.setdefault(tensor.name, tensor) is not tensor and first[tensor.name] == tensor
    ]
    return [graph.initializer.pop(index).name for index in reversed(repeats)]


def _tensors_beyond_walks(model: ModelProto, nodes: list[NodeProto]) -> Iterator[TensorProto]:
    """Tensors that `walk.all_tensors` passes over, and that therefore must hold their data."""
    holders: list[Message] = [each for f in model.functions for each in f.attribute_proto]
    for attribute in chain(*(node.attribute[:] for node in nodes)):
        holders += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else []
        holders += attribute.sparse_tensors
    return (each for each in chain(*map(messages_in, holders)) if isinstance(each, TensorProto))
