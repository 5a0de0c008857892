"""A model's opset of standard operators, and the same model in another."""

from copy import deepcopy

from onnx import ModelProto, helper, version_converter

from reducer.graph import walk
from reducer.graph.types import INFERENCE_ERRORS

OPTIONAL_INPUTS_IR = 4
"""Before this IR version, every initializer had to be listed as an input, and was still fixed."""


def opset_of(model: ModelProto) -> int:
    imports = model.opset_import
    return next((each.version for each in imports if each.domain in walk.STANDARD_DOMAINS), 0)


def in_opset(original: ModelProto, version: int) -> ModelProto | None:
    """None if onnx's converter cannot do it. Nodes that it adds have no names.

    The converter loses metadata and declares sizes of its own, so only its nodes are taken.
    """
    if original.functions or not opset_of(original):
        return None
    try:
        converted = version_converter.convert_version(original, version).graph
    except (*INFERENCE_ERRORS, version_converter.ConvertError):
        return None
    model, known = deepcopy(original), walk.initializer_names(original.graph)
    model.graph.initializer.extend(each for each in converted.initializer if each.name not in known)
    notes = {node.name: node.metadata_props for node in walk.all_nodes(original)}
    del model.graph.node[:]
    model.graph.node.extend(converted.node)
    for node in walk.all_nodes(model):
        del node.metadata_props[:]
        node.metadata_props.extend(notes.get(node.name, ()))
    for each in model.opset_import:
        each.version = version if each.domain in walk.STANDARD_DOMAINS else each.version
    if model.ir_version < OPTIONAL_INPUTS_IR:
        walk.remove(model.graph.input, lambda info: info.name in known)
    lowest = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.ir_version = max(model.ir_version, lowest, OPTIONAL_INPUTS_IR)
    return model
