"""The cheapest check that a user of Polygraphy could write. Started by path, in any interpreter.

Exits with PRESENT only if the case's own kind of failure shows. It imports just the runtime that
it needs, and takes both inputs and expected outputs from the recorded values where it can.
"""

import argparse
import base64
import contextlib
import io
import json
import os
import runpy
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

PRESENT = 42
TOLERANCE = 1e-3
ADAPTERS = os.path.join(os.path.dirname(__file__), "..", "reducer", "adapters")

Values = dict[str, Any]
Lookup = Callable[[str], Any]


def recorded_values(path: str) -> Lookup:
    """Reads what `polygraphy data merge` wrote, decoding only the tensors asked for."""
    with open(path) as file:
        encoded = json.load(file)[0]
    return lambda name: np.load(io.BytesIO(base64.b64decode(encoded[name]["array"])))


def run(spec: str, model: str, recorded: Lookup) -> Values:
    name, _, option = spec.partition(":")
    if name == "ort":
        return _onnxruntime(model, recorded, optimize=option != "opt=none")
    if name == "openvino":
        return _openvino(model, recorded)
    options = dict([option.split("=")] if option else [])
    if name == "ort-transformers":
        return _transformers(options, model, recorded)
    return _adapter(name, options, model, recorded)


def _onnxruntime(model: str, recorded: Lookup, *, optimize: bool) -> Values:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    if not optimize:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    results = session.run(None, {port.name: recorded(port.name) for port in session.get_inputs()})
    return {port.name: value for port, value in zip(session.get_outputs(), results, strict=True)}


def _openvino(model: str, recorded: Lookup) -> Values:
    modules: dict[str, Any] = sys.modules
    modules["openvino_telemetry"] = None  # or the import would send an event
    import openvino

    compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    results = compiled([recorded(port.any_name) for port in compiled.inputs])
    return {port.any_name: results[port] for port in compiled.outputs}


def _transformers(options: dict[str, str], model: str, recorded: Lookup) -> Values:
    import onnx

    tool = runpy.run_path(os.path.join(ADAPTERS, "transforms", "ort_transformers.py"))
    given = onnx.load(model)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return _onnxruntime(tool["transform"](given, options), recorded, optimize=False)


def _adapter(name: str, options: dict[str, str], model: str, recorded: Lookup) -> Values:
    import onnx

    adapter = runpy.run_path(os.path.join(ADAPTERS, name.replace("-", "_") + ".py"))
    graph = onnx.load(model).graph
    feeds = {port.name: recorded(port.name) for port in graph.input}
    results = adapter["run"](adapter["compile"](os.path.abspath(model), options), feeds)
    return {port.name: value for port, value in zip(graph.output, results, strict=True)}


def shows_failure(given: argparse.Namespace) -> bool:
    recorded = recorded_values(given.values)
    try:
        got = run(given.backend, given.model, recorded)
    except Exception as error:
        if not (given.error and given.error in str(error)):
            raise
        if given.reference:
            run(given.reference, given.model, recorded)
        return True
    if given.error:
        return False
    expected = run(given.reference, given.model, recorded).get if given.reference else recorded
    return not all(_close(value, expected(name)) for name, value in got.items())


def _close(got: Any, expected: Any) -> bool:
    same_shape = got.shape == expected.shape
    return bool(same_shape and np.allclose(got, expected, TOLERANCE, TOLERANCE, equal_nan=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("values")
    parser.add_argument("--backend", required=True)
    parser.add_argument("--reference", help="run this in place of trusting the recorded values")
    parser.add_argument("--error", help="a part of the error's message; without it, a mismatch")
    parser.add_argument("--keep", help="a folder to link the model into, to be counted later")
    given = parser.parse_args()
    if given.keep:
        os.link(given.model, os.path.join(given.keep, str(len(os.listdir(given.keep)))))
    return PRESENT if shows_failure(given) else 0


if __name__ == "__main__":
    raise SystemExit(main())
