"""The samples are real bugs of real backends. To miss one fails, unless upstream has fixed it."""

import copy
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import reducer
from reducer.workers.transform_spec import parse_transform
from reducer.workers.worker_main import load
from tests.adapters.hosted import Hosted, require
from tests.graphs import evaluate, make_case

SAMPLES = Path(__file__).parents[1] / "samples"

KNOWN_TO_FAIL = {
    "ort": "1.32.0",
    "ort_transformers": "1.32.0",
    "onnxoptimizer": "0.4.2",
    "iree": "3.14.0",
    "onnx_mlir": "0.4.2",
}
"""The releases that the samples were made on. Glow states no version, and has no later one."""


def skip_if_fixed(sample, backend, version, scratch):
    """For a sample on which we found nothing. Fails where the bug is there to be found."""
    name, _, option = backend.partition(":")
    name = name.replace("-", "_")
    release = re.search(r"\d+\.\d+\.\d+", version)
    assert name in KNOWN_TO_FAIL and release, f"missed {sample} on {version}"
    assert release[0] != KNOWN_TO_FAIL[name], f"missed {sample} on {version}, which has the bug"
    if name in ("ort_transformers", "onnxoptimizer"):
        return skip_if_rewritten_rightly(sample, backend, scratch)
    # Of any other release, ask the backend itself, without the reducer's comparison.
    model, feeds = SAMPLES / sample / "model.onnx", dict(np.load(SAMPLES / sample / "inputs.npz"))
    case = make_case(onnx.load(model), scratch, feeds)
    with Hosted(name, scratch) as hosted:
        outputs = hosted.outputs(model, feeds, **dict([option.split("=")] if option else []))
    expected = evaluate(case)
    for output, value in zip(case.output_names, outputs, strict=True):
        close = np.allclose(value, expected[output], rtol=1e-3, atol=1e-3, equal_nan=True)
        assert close, f"missed {sample} on {version}, which gets {output} wrong"
    pytest.skip(f"upstream has fixed this bug: {backend} {version} gets {sample} right")


def skip_if_rewritten_rightly(sample, transform, scratch):
    spec, feeds = parse_transform(transform), dict(np.load(SAMPLES / sample / "inputs.npz"))
    names = {"model": onnx.load(SAMPLES / sample / "model.onnx")}
    before = evaluate(case := make_case(copy.deepcopy(names["model"]), scratch, feeds))
    exec(load("transform_under_test", spec.adapter).code(spec.options), names)
    after = evaluate(make_case(names["model"], scratch, feeds))
    for output in case.output_names:
        assert np.allclose(after[output], before[output], rtol=1e-3, atol=1e-3), f"missed {sample}"
    pytest.skip(f"upstream has fixed this bug: {transform} gets {sample} right")


def reduced(sample, backend, output, **options):
    require(backend.partition(":")[0].replace("-", "_"))
    result = reducer.reduce(
        SAMPLES / sample / "model.onnx", backend=backend, output=output, **options
    )
    if result.status == "agrees":
        skip_if_fixed(sample, backend, result.record["versions"]["backend"], output.parent)
    return result


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("sample", "backend", "kind", "nodes"),
    [
        ("ort-relu-clip", "ort", "mismatch", 2),
        slow("ort-transpose-matmul", "ort", "mismatch", 2),
        slow("ort-layernorm-pow", "ort", "mismatch", 9),
        slow("ort-cast-divmul", "ort", "error", 3),
        slow("ort-unwritten-output", "ort", "flaky", 3),
        slow("ort-transformers-layernorm", "ort-transformers:opt_level=0", "mismatch", 9),
        slow("onnx-mlir-rmsnorm", "onnx-mlir", "mismatch", 6),
        slow("glow-sharebuffers", "glow", "mismatch", 5),
    ],
)
def test_sample(tmp_path, sample, backend, kind, nodes):
    output = tmp_path / "réduit à peu"
    result = reduced(sample, backend, output, inputs=SAMPLES / sample / "inputs.npz")
    assert (result.status, result.kind) == ("reduced", kind)
    assert result.nodes_after <= nodes
    assert result.record["minimal"]
    onnx.checker.check_model(result.model_path, full_check=True)
    files = [result.model_path, *(output / "test_data_set_0").glob("input_*")]
    assert sum(path.stat().st_size for path in files) < 4096
    assert subprocess.run([sys.executable, output / "repro.py"], cwd=tmp_path).returncode == 1


@pytest.mark.slow
def test_the_sample_of_iree(tmp_path):
    """Only its nodes are reduced: each compile takes a second, and the tensors need 30 more."""
    inputs = SAMPLES / "iree-pow" / "inputs.npz"
    result = reduced("iree-pow", "iree", tmp_path / "réduit", inputs=inputs, passes=["grow"])
    assert (result.kind, result.nodes_after) == ("mismatch", 1)
    assert subprocess.run([sys.executable, result.folder / "repro.py"]).returncode == 1


@pytest.mark.slow
def test_the_sample_of_a_transform(tmp_path):
    require("onnxoptimizer")
    sample = "onnxoptimizer-pad-averagepool"
    model, inputs = SAMPLES / sample / "model.onnx", SAMPLES / sample / "inputs.npz"
    result = reducer.reduce(model, inputs=inputs, transforms="onnxoptimizer", output=tmp_path / "a")
    if result.status == "agrees":
        skip_if_fixed(sample, "onnxoptimizer", result.record["transforms"][0]["version"], tmp_path)
    assert (result.nodes_after, result.record["cause"]["passes"]) == (2, ["fuse_pad_into_pool"])
    assert reducer.check(result.zip_path).blame.outcome == "differs"
    assert reducer.check(result.zip_path, transforms="opset:to=18", repeat=1).agrees


@pytest.mark.slow
def test_generated_inputs_give_a_fixed_point_whose_zip_can_be_checked(tmp_path):
    first = reduced("ort-transpose-matmul", "ort", tmp_path / "a")
    assert (first.status, first.kind, first.nodes_after) == ("reduced", "mismatch", 2)
    again = reducer.reduce(first.folder, output=tmp_path / "b")
    assert again.model_path.read_bytes() == first.model_path.read_bytes()
    assert not reducer.check(tmp_path / "a.zip").agrees
    assert reducer.check(tmp_path / "a.zip", backend="ort:opt=basic", repeat=1).agrees
