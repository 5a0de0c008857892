"""The samples are real bugs of real backends. One that upstream has fixed is skipped, saying so."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import reducer
from tests.adapters.hosted import require

SAMPLES = Path(__file__).parents[1] / "samples"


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
        slow("iree-pow", "iree", "mismatch", 1),
        slow("onnx-mlir-rmsnorm", "onnx-mlir", "mismatch", 6),
        slow("glow-sharebuffers", "glow", "mismatch", 5),
    ],
)
def test_sample(tmp_path, sample, backend, kind, nodes):
    require(backend.partition(":")[0].replace("-", "_"))
    folder, output = SAMPLES / sample, tmp_path / "réduit à peu"
    result = reducer.reduce(
        folder / "model.onnx", inputs=folder / "inputs.npz", backend=backend, output=output
    )
    version = result.record["versions"]["backend"]
    if result.status == "agrees":
        # On the versions that samples/README.md names, the bug is there and it is we who missed it.
        assert version not in (SAMPLES / "README.md").read_text(encoding="utf-8")
        pytest.skip(f"upstream has fixed this bug: {backend} {version} gets {sample} right")
    assert (result.status, result.kind) == ("reduced", kind)
    assert result.nodes_after <= nodes
    assert result.record["minimal"]
    onnx.checker.check_model(result.model_path, full_check=True)
    files = [result.model_path, *(output / "test_data_set_0").glob("input_*")]
    assert sum(path.stat().st_size for path in files) < 4096
    assert subprocess.run([sys.executable, output / "repro.py"], cwd=tmp_path).returncode == 1


@pytest.mark.slow
def test_a_result_is_a_fixed_point_and_its_zip_can_be_checked(tmp_path):
    folder = SAMPLES / "ort-transpose-matmul"
    first = reducer.reduce(
        folder / "model.onnx", inputs=folder / "inputs.npz", output=tmp_path / "a"
    )
    if first.status == "agrees":
        pytest.skip("upstream has fixed this bug")
    again = reducer.reduce(first.folder, output=tmp_path / "b")
    assert again.model_path.read_bytes() == first.model_path.read_bytes()
    assert not reducer.check(tmp_path / "a.zip").agrees
    assert reducer.check(tmp_path / "a.zip", backend="ort:opt=basic", repeat=1).agrees


@pytest.mark.slow
def test_generated_inputs_find_the_bug_too(tmp_path):
    model = SAMPLES / "ort-transpose-matmul" / "model.onnx"
    with np.load(model.with_name("inputs.npz")) as given:
        real = reducer.check(model, inputs=dict(given))
    assert reducer.check(model).status == real.status
