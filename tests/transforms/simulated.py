"""A SIMULATED rewriting tool, with a fault planted where a Sin feeds a Tanh.

fault=KIND   differs (default): the Sin becomes a Cos; invalid: it is removed, and still read;
             loses: the first output is renamed; throws; crashes; hangs; none

It also drops unused inputs and reverses the outputs, as a tool may.
"""

import os
import time

OPTIONS = {"fault": "", "disable": ""}


def version(options):
    return "1.2.3"


def switches(options):
    return ["harmless", "fuse_sin_tanh"]


def code(options):
    return f"model = simulated(model, off={options.get('disable', '').split()})"


def transform(model, options):
    graph, fault = model.graph, options.get("fault", "differs")
    read = {node.input[0] for node in graph.node if node.op_type == "Tanh"}
    sines = [node for node in graph.node if node.op_type == "Sin" and node.output[0] in read]
    for node in sines * ("fuse_sin_tanh" not in options.get("disable", "")):
        _plant(fault, graph, node)
    used = {name for each in graph.node for name in each.input} | {o.name for o in graph.output}
    for info in [info for info in graph.input if info.name not in used]:
        graph.input.remove(info)
    graph.output.reverse()
    return model


def _plant(fault, graph, node):
    if fault == "differs":
        node.op_type = "Cos"
    elif fault == "invalid":
        graph.node.remove(node)
    elif fault == "loses":
        graph.output[0].name += "_new"
    elif fault == "crashes":
        os.abort()
    elif fault == "hangs":
        time.sleep(600)
    elif fault == "throws":
        try:
            _fuse(None)
        except AttributeError as error:
            raise RuntimeError("a pass failed") from error


def _fuse(bound):
    return bound.dtype
