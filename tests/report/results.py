"""Makes results, and reads them as their reader would."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import reducer
from reducer.explain.experiments import OWN_FAULT
from tests.graphs import make_model, parse

SAMPLES = Path(__file__).parents[2] / "samples"
HOSTILE = (
    "</script><img src=x onerror=window.injected=1>",
    '"]; click n0 call alert() %% `**b**` $$x$$ fa:fa-car',
    "```\n# heading @someone #1 [link](https://example.invalid) | \\| www.example.invalid",
    "'''\"\"\"; import os; os._exit(7) # \x1b[31m \u202e $(touch x) ${title} &amp; #35;",
    "/encoder/layer.0/Add _under_ 模型",
    "1. direction LR end",
)
X = np.arange(-3, 5, dtype="f").reshape(2, 4)


def hostile_model():
    """Relu feeding Sin, with the worst names for its nodes and tensors."""
    x, a, y, relu, sin, graph = HOSTILE
    nodes = [helper.make_node("Relu", [x], [a], relu), helper.make_node("Sin", [a], [y], sin)]
    model = make_model(nodes, [x], [y])
    model.graph.name = graph
    return model, {x: X}


SCOPE = "/text_encoder/layers.0/self_attention/"
MESSAGE = (
    f"[CPU] Pad node with name '{SCOPE}Pad' has the shape {{1, 2 - ?, 1}}, which is not the "
    "expected one. Its descriptor cannot be cloned with the new dimensions {1, 1, 1}"
)


def exported_model():
    """Pads by an amount that it computes, under the names that PyTorch would give."""
    model = parse("""g (float[1, 1, N] x) => (float[1, ?, 1] Pad)
        <int64 Two = {2}, int64 Three = {3}, int64[1] Zero = {0}, int64[2] Pairs = {-1, 2},
         int64[1] Flat = {-1}, float[1, 5, 1] w = {1, 2, 3, 4, 5}> {
        Shape = Shape(x)  Gather = Gather(Shape, Two)  Sub = Sub(Gather, Three)
        Unsqueeze = Unsqueeze(Sub, Zero)
        Concat = Concat<axis = 0>(Zero, Zero, Unsqueeze, Zero, Zero, Zero)
        Reshape = Reshape(Concat, Pairs)  Transpose = Transpose(Reshape)
        Reshape_1 = Reshape(Transpose, Flat)  Pad = Pad(w, Reshape_1) }""")
    graph, own = model.graph, {"x": "x", "w": "text_encoder.layers.0.emb_rel_k"}

    def renamed(name):
        return own.get(name, f"{SCOPE}{name}_output_0")

    for node in graph.node:
        node.name = SCOPE + node.output[0]
        node.input[:], node.output[:] = map(renamed, [*node.input]), map(renamed, [*node.output])
    for each in (*graph.initializer, *graph.output):
        each.name = renamed(each.name)
    return model, {"x": np.ones((1, 1, 4), "f")}


def fails_on_the_whole_export(model, feeds):
    """A SIMULATED backend."""
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    if len(model.graph.node) == len(exported_model()[0].graph.node):
        raise RuntimeError(MESSAGE)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def reduce(model, folder, **options):
    result = reducer.reduce(model, output=folder, **{"jobs": 1, **options})
    assert OWN_FAULT not in repr(result.record)
    return result


def reduce_sample(name, folder, **options):
    sample = SAMPLES / name
    result = reduce(sample / "model.onnx", folder, inputs=sample / "inputs.npz", **options)
    if result.status != "reduced":
        pytest.skip(f"{name} no longer fails on {result.record['versions']['backend']}")
    return result


def run_script(folder, *arguments, cwd=None):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    argv = [sys.executable, str(folder / "repro.py"), *arguments]
    return subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, check=False)


def zipped(result):
    with zipfile.ZipFile(result.zip_path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def files_holding(words, files):
    """Which of the files, by their name or content, hold which of the words."""
    return [
        (name, word)
        for name, data in files.items()
        for word in words
        if word in name or word.encode() in data
    ]
