"""ONNX's maps, such as a classifier's probabilities by label.

We hold a map as the list `[keys, values]` of two vectors, sorted by key, so that whatever stores,
compares or shows a sequence does so for a map too. Backends take and give dicts.
"""

from typing import Any

import numpy as np
from onnx import MapProto, ModelProto, SequenceProto, TensorProto, TypeProto, numpy_helper

from reducer.graph import walk
from reducer.graph.store import Array
from reducer.graph.types import innermost


def as_dicts(value: Any, declared: TypeProto) -> Any:
    """The value with each map in it as a dict of 0-d arrays, as `numpy_helper.to_dict` gives."""
    match declared.WhichOneof("value"):
        case "map_type":
            keys, values = value
            return {key: values[at, ...] for at, key in enumerate(keys.tolist())}
        case "sequence_type":
            return [as_dicts(item, declared.sequence_type.elem_type) for item in value]
        case "optional_type" if value is not None:
            return as_dicts(value, declared.optional_type.elem_type)
    return value


def keys_for(model: ModelProto, name: str) -> Array:
    """The keys of a generated input: those that its DictVectorizers know, or else a few."""
    declared = innermost(next(info.type for info in model.graph.input if info.name == name))
    readers = [node for node in walk.all_nodes(model) if name in node.input]
    lists = [each for node in readers for each in node.attribute if "vocabulary" in each.name]
    if declared.map_type.key_type == TensorProto.STRING:
        words = {word.decode(errors="replace") for each in lists for word in each.strings}
        return np.array(sorted(words or "abc"), object)
    return np.array(sorted({key for each in lists for key in each.ints} or range(3)), np.int64)


def map_proto(entries: dict[Any, Array], name: str, key_type: int) -> MapProto:
    """Unlike `numpy_helper.from_dict`, this takes an empty map and keeps the type of its keys."""
    tensors = [numpy_helper.from_array(np.asarray(value)) for value in entries.values()]
    values = SequenceProto(elem_type=SequenceProto.TENSOR, tensor_values=tensors)
    proto = MapProto(name=name, key_type=key_type, values=values)
    if key_type == TensorProto.STRING:
        proto.string_keys.extend(key.encode() for key in entries)
    else:
        proto.keys.extend(entries)
    return proto
