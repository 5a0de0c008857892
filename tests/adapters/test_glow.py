import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from reducer.adapters import glow
from tests.adapters.replay import identity, replay, save_model, simulated_program

real = pytest.mark.skipif(not os.environ.get("GLOW_REPRO"), reason="GLOW_REPRO is not set")

SHARED_BUFFER = """(float[2] x, float[2] c, float[1,2] k) => (float[1,1] y) {
    ["/a/Sub"] s1 = Sub(x, c)
    ["/b/Sub"] s2 = Sub(s1, c)
    ["/b/Add"] t = Add(s2, k)
    ["/b/Mul"] m = Mul(s1, t)
    ["/b/Sum"] y = ReduceSum<axes=[1]>(m)
}"""
FEEDS = {"x": np.float32([5, 7]), "c": np.float32([1, 2]), "k": np.float32([[10, 20]])}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(model, feeds, options=None):
    return glow.run(glow.compile(model, options or {}), feeds)


def ones(model):
    types = {value.name: value.type.tensor_type for value in onnx.load(model).graph.input}
    return {
        name: np.ones(
            [d.dim_value for d in t.shape.dim], onnx.helper.tensor_dtype_to_np_dtype(t.elem_type)
        )
        for name, t in types.items()
    }


def test_a_good_run_is_read_despite_its_exit_code(tmp_path):
    model, options = replay("glow/ok", tmp_path)
    y, s = run(model, {"x": np.float32([1.5, np.nan])}, options)
    assert_array_equal(y, np.float32([-1.5, np.nan]), strict=True)
    assert_array_equal(s, np.int64([2]), strict=True)


@pytest.mark.parametrize(
    ("recording", "reason"),
    [
        ("unsupported-op", "Failed to load operator Softplus"),
        ("unsupported-type", "Unsupported node after optimizing: Abs"),
        ("empty", "Neg: empty tensors are unsupported"),
        ("dynamic-shape", "Reshape: Non-constant shape tensors are unsupported by Glow"),
    ],
)
def test_a_refusal_is_a_limit_although_it_aborts(recording, reason, tmp_path):
    model, options = replay(f"glow/{recording}", tmp_path)
    with pytest.raises(NotImplementedError) as caught:
        run(model, ones(model), options)
    assert identity(caught.value) == reason


@pytest.mark.parametrize(
    ("recording", "code", "ending"),
    [
        ("assert", -6, """"Invalid type"' failed in glow::Function::createConcat"""),
        ("division-by-zero", -8, "Repro died without a message"),
    ],
)
def test_assertions_and_signals_are_crashes(recording, code, ending, tmp_path):
    model, options = replay(f"glow/{recording}", tmp_path)
    with pytest.raises(subprocess.CalledProcessError) as caught:
        run(model, ones(model), options)
    assert caught.value.returncode == code
    assert identity(caught.value).endswith(ending)
    assert not any(noise in caught.value.stderr for noise in ("0x", "E2026", "src/lib"))


def test_the_overwrite_is_found_in_recorded_ir(tmp_path):
    model, options = replay("glow/ir-sharebuffers", tmp_path)
    overwrite = glow.find_overwrite(model, options, "Mul_m", "s1", "t")
    assert overwrite["pass"] == "ShareBuffers"
    assert overwrite["instruction"].startswith("%Sub_s2 = elementsub @out %broadcast_Sub_s2")


@pytest.mark.parametrize(
    "claim", [("Mul_m", "s1", "s2"), ("Mul_m", "t", "s1"), ("Add_t", "s1", "s2"), ("?", "s1", "t")]
)
def test_no_overwrite_is_made_up(claim, tmp_path):
    assert glow.find_overwrite(*replay("glow/ir-sharebuffers", tmp_path), *claim) is None


def test_another_program_is_refused_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    viewer = simulated_program(tmp_path, 'touch "$HOME/glow.yml"; echo Render markdown on the CLI')
    with pytest.raises(ValueError, match="is not the Glow compiler's Repro tool"):
        glow.version(viewer)
    assert os.listdir(tmp_path) == ["simulated"]


def test_the_probe_works_outside_the_users_folder(tmp_path):
    """It is killed if the run ends first, and then cannot clear up."""
    with pytest.raises(ValueError):
        glow.version(simulated_program(tmp_path, f"ls -A {tmp_path} > {tmp_path}/seen"))
    assert (tmp_path / "seen").read_text().split() == ["seen", "simulated"]


def test_bin_wins_over_the_variable_and_a_missing_program_has_a_remedy(monkeypatch):
    monkeypatch.setenv("GLOW_REPRO", "from-variable")
    with pytest.raises(FileNotFoundError, match=r"from-variable.*GLOW_REPRO"):
        glow.version({})
    with pytest.raises(FileNotFoundError, match="from-option"):
        glow.version({"bin": "from-option"})


@pytest.mark.parametrize("feed", [np.float32([1]), np.float64([1, 2]), np.float32([[1, 2]])])
def test_a_feed_that_does_not_fit_is_never_padded(feed):
    with pytest.raises(ValueError, match="input 'x' is float32"):
        run(save_model("(float[2] x) => (float[2] y) {y = Neg(x)}", 11), {"x": feed})


@pytest.mark.parametrize("kind", ["int8[2]", "double[2]", "float[1,1,1,1,1,1,1]"])
def test_inputs_that_glow_cannot_hold_are_limits(kind):
    model = save_model(f"({kind} x) => ({kind} y) {{y = Neg(x)}}", 11)
    with pytest.raises(NotImplementedError, match="Glow takes no"):
        run(model, ones(model))


@pytest.mark.parametrize(
    ("node", "opset", "warned"),
    [
        ("y, z = Split(x, n)", 13, True),
        ("y, z = Split(x)", 13, False),
        ("y = ReduceMax(x, n)", 18, True),
        ("y = Softmax(x)", 17, True),
        ("y = Softmax(x)", 11, False),
        ("y = Relu(x)", 21, False),
    ],
)
def test_only_misread_operators_are_warned_of(node, opset, warned):
    model = save_model(f"(float[4] x, int64[2] n) => (float[?] y) {{{node}}}", opset)
    assert bool(glow.caveats(model, {})) == warned


def test_a_switch_is_added_to_the_users_flags_and_offered_once():
    options = glow.switch_off({"flags": "-a='b c'"}, glow.switches("model.onnx", {}))
    assert options == {"flags": "'-a=b c' -optimize-ir=false"}
    assert glow.switches("model.onnx", options) == []


@real
def test_wrong_options_are_refused_at_once():
    assert "LLVM" in glow.version({})
    with pytest.raises(ValueError, match="Nonesuch"):
        glow.version({"backend": "Nonesuch"})
    with pytest.raises(ValueError, match="-nonesuch"):
        glow.version({"flags": "-nonesuch"})


@real
def test_the_shared_buffer_is_seen_cured_and_explained():
    model = save_model(SHARED_BUFFER, 11)
    assert run(model, FEEDS)[0] == 698
    assert run(model, FEEDS, glow.switch_off({}, glow.switches(model, {})))[0] == 167
    overwrite = glow.find_overwrite(model, {}, "/b/Mul", "s1", "t")
    assert overwrite["pass"] == "ShareBuffers"
    assert overwrite["instruction"].startswith("%_b_Sub = elementsub")
    texts = glow.inspect(model, {})
    assert "= copy" in texts["glow-ir-unoptimized.txt"]
    assert "elementmul" in texts["glow-ir.txt"]
    assert os.listdir() == ["model.onnx"]


@real
@pytest.mark.parametrize(("flags", "verdict"), [("", "failed"), ("-optimize-ir=false", "passed")])
def test_the_command_line_shows_the_bug(flags, verdict):
    model = save_model(SHARED_BUFFER, 11)
    recipe = glow.command_line(model, FEEDS, [np.float32([[167]])], {"flags": flags})
    for name, content in recipe["files"].items():
        Path(name).write_bytes(content)
    (argv,) = recipe["commands"]
    done = subprocess.run(argv, executable=os.environ["GLOW_REPRO"], capture_output=True, text=True)
    assert verdict in done.stdout
    assert done.returncode == (verdict == "failed")


@real
def test_names_that_glow_would_confuse_stay_apart():
    graph = """(float[N] "a.b", float[N] "a/b") => (float[N] out_y, float[N] y, float[N] "a.b") {
        [out_y] out_y = Sub("a.b", "a/b")
        [in_a_b] y = Neg("a/b")
    }"""
    feeds = {"a.b": np.float32([5, 5, 5]), "a/b": np.float32([1, 2, 3])}
    assert_array_equal(run(save_model(graph, 11), feeds), [[4, 3, 2], [-1, -2, -3], [5, 5, 5]])


@real
def test_nothing_is_computed_in_float16():
    model = save_model("(float x) => (float y) {y = Add(x, x)}", 11)
    assert run(model, {"x": np.array(1e5, np.float32)}) == [2e5]


@real
def test_shape_arithmetic_is_folded():
    graph = """(float[N,3,4] x) => (float[N,12] y) <int64 zero = {0}, int64[1] rest = {-1}> {
        s = Shape(x)
        n = Gather(s, zero)
        u = Unsqueeze<axes=[0]>(n)
        c = Concat<axis=0>(u, rest)
        y = Reshape(x, c)
    }"""
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    assert_array_equal(run(save_model(graph, 11), {"x": x})[0], x.reshape(2, 12), strict=True)


@real
@pytest.mark.slow
@pytest.mark.parametrize(("first", "most_runs"), [(1, 2), (np.nan, 5)])
def test_hundreds_of_outputs_take_few_runs(first, most_runs, monkeypatch):
    count, calls, execute = 200, [], glow._execute
    outputs = ", ".join(f"float[2] t{i + 1}" for i in range(count))
    nodes = "\n".join(f"t{i + 1} = Add(t{i}, t0)" for i in range(count))
    model = save_model(f"(float[2] t0) => ({outputs}) {{{nodes}}}", 11)
    monkeypatch.setattr(glow, "_execute", lambda *args: calls.append(args) or execute(*args))
    x = np.float32([first, 2])
    assert_array_equal(run(model, {"t0": x}), [x * (i + 2) for i in range(count)])
    assert len(calls) <= most_runs
