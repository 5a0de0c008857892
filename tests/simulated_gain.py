"""A SIMULATED faulty backend: a built-in one, on which one tensor comes out a little too large."""

import importlib

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPTIONS = {
    "on": "the built-in backend that runs the model",
    "tensor": "the tensor that is wrong, where the model computes it",
    "error": "by which share of its value",
    "type": "its type (default float32)",
    "precision": "an option for that backend",
}


def compile(model, options):
    adapter = importlib.import_module(f"reducer.adapters.{options['on']}")
    proto, tensor = onnx.load(model), options["tensor"]
    for at, node in enumerate(proto.graph.node):
        if tensor in node.output:
            node.output[list(node.output).index(tensor)] = "right"
            share = np.array(float(options["error"]), options.get("type", "float32"))
            planted = [
                helper.make_node("Constant", [], ["share"], value=numpy_helper.from_array(share)),
                helper.make_node("Mul", ["right", "share"], ["error"]),
                helper.make_node("Add", ["right", "error"], [tensor]),
            ]
            for each in reversed(planted):
                proto.graph.node.insert(at + 1, each)
            break
    onnx.save(proto, "planted.onnx")
    own = {key: options[key] for key in options.keys() & {"precision"}}
    return adapter, adapter.compile("planted.onnx", own)


def run(compiled, feeds):
    adapter, model = compiled
    return adapter.run(model, feeds)
