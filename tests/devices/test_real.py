"""Real bugs of WebGPU, on Mesa's software driver, and of onnxruntime-web."""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import reducer
from tests.adapters.hosted import Hosted, require
from tests.graphs import parse

pytestmark = pytest.mark.slow

CASES = Path(__file__).with_name("cases")
WEBGPU = "ort:provider=webgpu"
KNOWN_TO_FAIL = {WEBGPU: "0.4.0", "ort-web": "1.31.1"}


def require_webgpu():
    require("webgpu")
    require("vulkan")


def reduced(name, output):
    about = json.loads((CASES / name / "case.json").read_text())
    model, inputs, backend = (
        CASES / name / "model.onnx",
        CASES / name / "inputs.npz",
        about["backend"],
    )
    result = reducer.reduce(model, inputs=inputs, backend=backend, output=output, jobs=1)
    release = result.record["versions"]["backend"]
    if backend == WEBGPU:
        release = importlib.metadata.version("onnxruntime-ep-webgpu")
    if result.status == "agrees" and release != KNOWN_TO_FAIL[backend]:
        pytest.skip(f"upstream has fixed this bug by {release}")
    assert (result.status, result.kind, result.nodes_after) == ("reduced", about["kind"], 1)
    assert not result.record["reader_must_supply"]  # so repro.py itself has shown the failure
    return result


def test_a_webgpu_bug_is_reduced_and_its_report_says_where_it_shows(tmp_path):
    require_webgpu()
    result = reduced("webgpu-slice-negative-step", tmp_path / "out")
    device, report = result.record["device"], (result.folder / "report.md").read_text()
    assert device["name"] in report and device["driver"] in report
    assert "libvulkan.so.1" in report and "webgpu" in report.splitlines()[0]
    assert "onnxruntime-ep-webgpu==" in result.record["install"]


def test_a_healthy_float16_model_is_cleared_and_what_the_cpu_ran_is_named():
    require_webgpu()
    model = parse(
        """g (float16[8,64] x) => (float16[8,16] y) {
        h = MatMul(x, w1) n = LayerNormalization(h, scale) a = Tanh(n)
        z = MatMul(a, w2) y = Softmax(z) }"""
    )
    rng = np.random.default_rng(0)
    for name, shape in {"w1": (64, 96), "scale": (96,), "w2": (96, 16)}.items():
        weights = (rng.normal(size=shape) / len(shape) ** 3).astype(np.float16)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    found = reducer.check(model, backend=f"{WEBGPU},provider.forceCpuNodeNames=Tanh_a", repeat=1)
    assert found.agrees
    assert found.outputs[0].max_error > 0  # it did compute in float16
    assert any("Tanh_a to CPU" in note for note in found.notes)
    assert any(note.startswith("It ran on ") for note in found.notes)


def test_a_model_that_webgpu_leaves_to_the_cpu_is_not_tested():
    require_webgpu()
    model = parse("g (double[4] x) => (double[4] y) { y = Neg(x) }")
    with pytest.raises(reducer.InputError, match=r"nothing was tested.* Neg_y to CPU"):
        reducer.check(model, backend=WEBGPU)


def test_a_plugin_is_loaded_by_path_and_its_options_are_checked(tmp_path):
    require_webgpu()
    import onnxruntime_ep_webgpu

    options = {"provider": "webgpu+cpu", "plugin": onnxruntime_ep_webgpu.get_library_path()}
    with Hosted("ort", tmp_path) as ort:
        assert ort.version(options | {"provider.preferredLayout": "NCHW"})
        with pytest.raises(ValueError, match="Did you mean preferredLayout"):
            ort.version(options | {"provider.webgpu.preferedLayout": "NCHW"})


def test_iree_runs_on_vulkan_and_names_the_device(tmp_path):
    require("iree")
    require("vulkan")
    onnx.save(parse("g (float[3] x) => (float[3] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    options, x = {"target": "vulkan-spirv"}, np.float32([1, -2, 3])
    with Hosted("iree", tmp_path) as iree:
        np.testing.assert_array_equal(iree.outputs(tmp_path / "m.onnx", {"x": x}, **options), [-x])
        assert iree.device(options)["driver"]
        assert iree.device({}) is None


def test_a_bug_of_the_wasm_build_is_reduced_from_a_project_that_has_the_package(
    tmp_path, monkeypatch
):
    require("ort_web")
    (tmp_path / "app" / "models").mkdir(parents=True)
    (tmp_path / "app" / "node_modules").symlink_to(os.environ["NODE_PATH"])
    monkeypatch.delenv("NODE_PATH")
    monkeypatch.chdir(tmp_path / "app" / "models")
    result = reduced("wasm-gemm-k0-beta", tmp_path / "out")
    assert result.record["install"].startswith("npm install onnxruntime-web@")
    script = [sys.executable, result.folder / "repro.py", "package=.."]
    assert subprocess.run(script, capture_output=True).returncode == 1
    # The package in the current directory could have come with a stranger's result.
    with pytest.raises(reducer.InputError, match="give --backend yourself"):
        reducer.check(result.folder)
