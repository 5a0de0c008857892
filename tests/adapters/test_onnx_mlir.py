import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from reducer.adapters import onnx_mlir
from tests.adapters.replay import identity, replay, save_model, simulated_program

real = pytest.mark.skipif(not os.environ.get("ONNX_MLIR"), reason="ONNX_MLIR is not set")

RMS_NORM = """(float[1,2] x) => (float[1,2] y) <float eps = {0.01}, float[2] gamma = {1, 2}> {
    sq = Mul(x, x)
    ms = ReduceMean<axes=[1]>(sq)
    e = Add(ms, eps)
    r = Sqrt(e)
    n = Div(x, r)
    y = Mul(n, gamma)
}"""
NEG = "(float[2] x) => (float[2] y) {y = Neg(x)}"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(model, feeds, options=None):
    return onnx_mlir.run(onnx_mlir.compile(model, options or {}), feeds)


@pytest.mark.parametrize(
    ("recording", "kind", "reason"),
    [
        ("no-lowering", NotImplementedError, "failed to legalize operation 'onnx.Det'"),
        ("unknown-op", NotImplementedError, "Implementation of shape helper for op onnx.Custom"),
        ("unsupported-attribute", NotImplementedError, "Resize: attribute value not supported"),
        ("dynamic-axes", NotImplementedError, "Slice: Axes must be known at compile time"),
        ("bufferization", RuntimeError, "Neg: failed to legalize operation 'bufferization.clone'"),
        ("wrong-declared-shape", subprocess.CalledProcessError, "[ShapeInferenceError] (op_type"),
    ],
)
def test_failures_are_told_apart_by_their_text(recording, kind, reason, tmp_path):
    with pytest.raises(kind) as caught:
        onnx_mlir.compile(*replay(f"onnx-mlir/{recording}", tmp_path))
    assert caught.type is kind
    assert identity(caught.value).startswith(reason)


@pytest.mark.parametrize("recording", ["gemm", "gemm-unnamed", "gemm-with-bystander"])
def test_a_crash_keeps_its_identity_while_the_model_changes(recording, tmp_path):
    with pytest.raises(subprocess.CalledProcessError) as caught:
        onnx_mlir.compile(*replay(f"onnx-mlir/{recording}", tmp_path))
    assert caught.value.returncode == -6
    assert identity(caught.value) == (
        "Gemm: bias add has bad dimension on first dim; "
        """Assertion `succeeded(res) && "Failed to compute shape"' failed in ShapeHelper.cpp"""
    )
    assert "src/" not in caught.value.stderr


def test_another_program_is_refused(tmp_path):
    with pytest.raises(ValueError, match="is not the onnx-mlir compiler"):
        onnx_mlir.version(simulated_program(tmp_path, "echo LLVM version 19.1.7"))


def test_the_probe_works_outside_the_users_folder(tmp_path):
    """It is killed if the run ends first, and then cannot clear up."""
    with pytest.raises(ValueError):
        onnx_mlir.version(simulated_program(tmp_path, f"ls -A {tmp_path} > {tmp_path}/seen"))
    assert (tmp_path / "seen").read_text().split() == ["seen", "simulated"]


def test_bin_wins_over_the_variable_and_a_missing_program_has_a_remedy(monkeypatch):
    monkeypatch.setenv("ONNX_MLIR", "from-variable")
    with pytest.raises(FileNotFoundError, match=r"from-variable.*ONNX_MLIR"):
        onnx_mlir.version({})
    with pytest.raises(FileNotFoundError, match="from-option"):
        onnx_mlir.version({"bin": "from-option"})


def test_flags_come_from_the_options_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_MLIR_FLAGS", "--hidden")
    echo = simulated_program(tmp_path, 'echo "$ONNX_MLIR_FLAGS$1|$2" >&2; exit 1')
    with pytest.raises(RuntimeError) as caught:
        onnx_mlir.compile(save_model(NEG, 17), {**echo, "flags": "--tag='a b'"})
    assert identity(caught.value) == "-O3|--tag=a b"


def test_a_switch_replaces_the_users_setting_of_it():
    options = {"flags": "--onnx-hybrid-pass=true -v"}
    off = onnx_mlir.switch_off(options, ["--onnx-hybrid-pass=false"])
    assert off == {"flags": "-v --onnx-hybrid-pass=false"}


@pytest.mark.parametrize(
    ("node", "opset", "warned"),
    [
        ("y = LogSoftmax(x)", 11, True),
        ("y = LogSoftmax(x)", 13, False),
        ("y = GroupNormalization<num_groups=1>(x, x, x)", 21, True),
        ('y = ScatterND<reduction="add">(x, x, x)', 16, True),
        ("y = ScatterND(x, x, x)", 16, False),
        ("y = Relu(x)", 23, False),
    ],
)
def test_only_misread_operators_are_warned_of(node, opset, warned):
    model = save_model(f"(float[4] x) => (float[4] y) {{{node}}}", opset)
    assert bool(onnx_mlir.caveats(model, {})) == warned


@real
def test_wrong_options_are_refused_at_once():
    assert "LLVM" in onnx_mlir.version({})
    with pytest.raises(ValueError, match="use 0, 1, 2 or 3"):
        onnx_mlir.version({"opt": "4"})
    with pytest.raises(ValueError, match="--nonesuch"):
        onnx_mlir.version({"flags": "--nonesuch"})
    assert os.listdir() == []


@real
def test_an_unknown_operator_is_named():
    with pytest.raises(NotImplementedError, match="unknown operator Nonesuch"):
        onnx_mlir.compile(save_model("(float[2] x) => (float[2] y) {y = Nonesuch(x)}", 17), {})


@real
def test_outputs_may_share_a_buffer():
    graph = """(float[2] x) => (float[2] y, float[2] z, float[2,1] w, float[2] x)
        <int64[2] s = {2, 1}> {y = Neg(x) z = Identity(y) w = Reshape(y, s)}"""
    compiled = onnx_mlir.compile(save_model(graph, 17), {})
    for n in range(3):
        results = onnx_mlir.run(compiled, {"x": np.float32([n, 2])})
        assert [r.tolist() for r in results] == [[-n, -2], [-n, -2], [[-n], [-2]], [n, 2]]


@real
def test_feeds_are_checked_and_may_be_strided():
    compiled = onnx_mlir.compile(save_model(NEG, 17), {})
    assert_array_equal(onnx_mlir.run(compiled, {"x": np.float32([1, 2, 3])[::2]})[0], [-1, -3])
    for feed in np.float64([1, 2]), np.float32([1]):
        with pytest.raises(ValueError, match="input 'x' is float32"):
            onnx_mlir.run(compiled, {"x": feed})


@real
def test_a_second_model_in_the_same_folder_is_not_the_first():
    first = onnx_mlir.compile(save_model(NEG, 17), {})
    second = onnx_mlir.compile(save_model(NEG.replace("Neg", "Abs"), 17), {})
    feeds = {"x": np.float32([1, 2])}
    assert_array_equal([onnx_mlir.run(c, feeds)[0] for c in (first, second)], [[-1, -2], [1, 2]])


@real
@pytest.mark.slow
def test_the_recomposition_is_shown_and_switched_off(tmp_path):
    model, x = save_model(RMS_NORM, 13), np.float32([[0.1, 0.1]])
    assert "--disable-recompose" in onnx_mlir.switches(model, {})
    off = onnx_mlir.switch_off({}, ["--disable-recompose"])
    assert_allclose(run(model, {"x": x}, off)[0], x / np.sqrt(0.02) * [1, 2], rtol=1e-5)
    texts = onnx_mlir.inspect(model, {})
    assert "onnx.Sqrt" in texts["imported.mlir"]
    assert "onnx.RMSLayerNormalization" in texts["optimized.mlir"]
    assert "memref" in texts["lowered.mlir"]
    assert str(tmp_path) not in "".join(texts.values())


@real
def test_the_command_line_compiles_the_model():
    x = np.float32([1, 2])
    recipe = onnx_mlir.command_line(save_model(NEG, 17), {"x": x}, [-x], {"opt": "1"})
    Path("own").mkdir()
    (argv,) = recipe["commands"]
    subprocess.run(argv, executable=os.environ["ONNX_MLIR"], cwd="own", check=True)
    assert "-O1" in argv
    assert Path("own/model.so").exists()
    for name, array in ("input_0.pb", x), ("output_0.pb", -x):
        tensor = onnx.load_tensor_from_string(recipe["files"][name])
        assert_array_equal(onnx.numpy_helper.to_array(tensor), array)
