"""A SIMULATED device: ONNX Runtime's CPU, which gets Neg wrong wherever the "device" runs it.

It leaves every Tanh to the CPU, and Neg too once all inputs have a single element.
"""

import math

import onnx

from reducer.adapters import ort

OPTIONS = {"free": "the device's free memory in GiB", "software": "it is a software driver"}


def compile(model, options):
    proto = onnx.load(model)
    shapes = ([d.dim_value for d in each.type.tensor_type.shape.dim] for each in proto.graph.input)
    lacks = {"Tanh", *["Neg"] * all(math.prod(shape) == 1 for shape in shapes)}
    left = {node.name: "CPU" for node in proto.graph.node if node.op_type in lacks}
    for node in proto.graph.node:
        if node.op_type == "Neg" and node.name not in left:
            node.op_type = "Identity"
    session = ort.compile(proto.SerializeToString(), {"opt": "none"})
    return session, {"nodes": left, "device_unused": len(left) == len(proto.graph.node)}


def run(compiled, feeds):
    return ort.run(compiled[0], feeds)


def fallback(compiled):
    return compiled[1]


def device(options):
    free = int(options["free"]) * 2**30 if "free" in options else None
    return {"name": "Abacus 9", "driver": "beads 1.2", "libraries": ["librod.so.3"]} | {
        "free_bytes": free,
        "software": "software" in options,
    }


def declarations(options):
    return {"INSTALL": "pip install abacus==9"}
