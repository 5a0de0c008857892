"""The backends that the tests of verdicts compare."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from onnx import numpy_helper

import reducer
from tests.graphs import parse

SIMULATED = Path(__file__).with_name("simulated.py")


def installed(spec):
    if spec in ("openvino", "tract", "tvm") and not find_spec(spec):
        pytest.skip(f"{spec} is not installed")
    return spec


def simulated(options):
    return f"{SIMULATED}:{options}"


def check(model, backend, inputs=(), **options):
    """`model` may be the graph part of ONNX's text syntax."""
    model = parse(model) if isinstance(model, str) else model
    inputs = [inputs] if isinstance(inputs, dict) else inputs
    return reducer.check(model, backend=backend, inputs=inputs, repeat=1, **options)


def reduce(model, backend, folder, inputs=(), **options):
    model = parse(model) if isinstance(model, str) else model
    inputs = [inputs] if isinstance(inputs, dict) else inputs
    options = {"output": folder / "out", "repeat": 1, **options}  # no fault here comes and goes
    return reducer.reduce(model, backend=backend, inputs=inputs, **options)


def said(found):
    return " ".join(found.notes)


def with_weights(text, opset=18, **weights):
    model = parse(text, opset)
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def repro(result, *options):
    script = [sys.executable, result.folder / "repro.py", *options]
    return subprocess.run(script, capture_output=True, check=False).returncode
