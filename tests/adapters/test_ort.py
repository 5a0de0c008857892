import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

from reducer.adapters._hooks.ort_passes import find_switches
from tests.adapters.hosted import ADAPTERS

X = np.float32([[1, -2, 3], [-4, 5, -6]])
RELU_CLIP = """(float[2,3] x) => (float[2,3] y) <float low = {-1}, float high = {4}>
    {t = Relu(x) y = Clip(t, low, high)}"""
LAYER_NORM = """(float[3] x) => (float[3] y)
    <float two = {2}, float e = {1e-5}, float[3] g = {1, 2, 3}, float[3] b = {1, 1, 1}> {
    m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes = [-1]>(p)
    a = Add(v, e) s = Sqrt(a) n = Div(d, s) t = Mul(n, g) y = Add(t, b)}"""
DIES_AFTER_LOADING = """
import os, sys
from reducer.adapters import ort
from reducer.adapters._hooks.ort import switches
load = ort.new_session
ort.new_session = lambda *arguments: (load(*arguments), os._exit(1))
print(*switches(sys.argv[1], {}))
"""
LISTS_CUDA = """
import_ort().get_available_providers = lambda: ["CUDAExecutionProvider", CPU]
version({"provider": "cuda"})
"""


@pytest.fixture
def ort(host):
    return host("ort")


def optimized(ort, model, options):
    data = ort.inspect(model, options)["optimized.onnx"]
    return [node.op_type for node in onnx.load_from_string(data).graph.node]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"opt": "3"}, "none, basic, extended, all"),
        ({"threads": "many"}, "whole number"),
        ({"provider": "abacus"}, "use one of .*CPU"),
        ({"custom_ops": "missing.so"}, "custom operator library"),
    ],
)
def test_bad_options_are_refused_with_the_remedy(ort, options, remedy):
    with pytest.raises(ValueError, match=remedy):
        ort.version(options)


@pytest.mark.parametrize("provider", ["cpu", "CPU", "CPUExecutionProvider"])
def test_providers_go_by_full_or_short_name(ort, save, provider):
    (y,) = ort.outputs(save(RELU_CLIP), {"x": X}, provider=provider, threads="2")
    assert_array_equal(y, X.clip(0, 4))


@pytest.mark.parametrize("disable", ["A,FuseReluClip", "FuseReluClip;B", "A+FuseReluClip"])
def test_disable_takes_any_separator(ort, save, disable):
    assert optimized(ort, save(RELU_CLIP), {}) == ["Clip"]
    assert optimized(ort, save(RELU_CLIP), {"disable": disable}) == ["Relu", "Clip"]


def test_config_entries_reach_the_session(ort, save):
    options = {"optimization.disable_specified_optimizers": "FuseReluClip"}
    assert optimized(ort, save(RELU_CLIP), options) == ["Relu", "Clip"]


def test_switches_name_rules_and_never_their_container(ort, save):
    names = ort.switches(save(RELU_CLIP), {})
    assert "FuseReluClip" in names
    assert not [name for name in names if "RuleBased" in name]
    assert ort.switches(save(RELU_CLIP), {"opt": "none"}) == []


def test_switches_include_a_rule_that_older_releases_have_in_the_first_level():
    """As 1.17.3 logs a Relu that is dropped before a QuantizeLinear."""

    def log(model, off):
        applied = "GraphTransformer Level1_RuleBasedTransformer modified: 1 with status: OK\n"
        return applied * (not off) + "Session successfully initialized"

    assert "ReluQuantRewrite" in find_switches("model.onnx", log)


def test_switches_include_the_passes_that_redo_a_fusion(ort, save):
    model = save(LAYER_NORM)
    names = ort.switches(model, {})
    assert len(names) < 6
    assert len(optimized(ort, model, {})) == 1
    assert len(optimized(ort, model, ort.switch_off({}, names))) == 9


def test_switches_are_found_when_the_session_cannot_be_made(ort, save):
    model = save(
        """(bfloat16[1] x) => (bfloat16[1] y, float[1] z) <float[1] w = {1}>
        {y = Erf(x) z = Neg(w)}"""
    )
    with pytest.raises(RuntimeError):
        ort.outputs(model, {})
    assert ort.switches(model, {}) == ["ConstantFolding"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux loads the model in a fork")
def test_switches_are_found_when_loading_kills_the_process(ort, save, tmp_path):
    dying = tmp_path / "dying.py"
    dying.write_text(DIES_AFTER_LOADING)
    model = save(LAYER_NORM)
    done = subprocess.run([sys.executable, dying, model], capture_output=True, cwd=tmp_path)
    assert done.stdout.decode().split() == ort.switches(model, {}) != []


def test_a_model_that_does_not_load_has_no_switches_and_no_dump(ort, save):
    model = save("(float[1] x) => (float[1] y) {y = my.Frobnicate(x)}")
    assert ort.switches(model, {}) == []
    assert ort.inspect(model, {}) == {}


def test_the_workaround_is_code_that_runs(ort, save):
    code = ort.workaround({"disable": "A"}, ["FuseReluClip"])
    assert "['A', 'FuseReluClip']" in code
    session = eval(code, {"onnxruntime": onnxruntime, "model": save(RELU_CLIP)})
    assert_array_equal(session.run(None, {"x": X})[0], X.clip(0, 4))


def test_a_missing_kernel_is_a_limit(ort, save):
    model = save("(bfloat16[1] x) => (bfloat16[1] y) {y = Erf(x)}")
    with pytest.raises(NotImplementedError, match="Erf"):
        ort.outputs(model, {"x": np.ones(1, ml_dtypes.bfloat16)})


def test_an_opset_from_the_future_is_a_limit(ort, save):
    with pytest.raises(NotImplementedError):
        ort.outputs(save(RELU_CLIP, opset=999), {"x": X})


def test_a_kernel_error_names_its_operator_without_source_paths(ort, save):
    model = save("(float[N] a, float[M] b) => (float[?] y) {y = Add(a, b)}")
    with pytest.raises(RuntimeError, match=r"Add node.*broadcast") as error:
        ort.outputs(model, {"a": X[0], "b": X[0, :2]})
    assert not isinstance(error.value, NotImplementedError)
    assert "onnxruntime" not in str(error.value)


@pytest.mark.parametrize("shape", [(), (0,), (5,), (2, 3)])
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4", "uint4"])
def test_types_that_numpy_lacks(ort, save, name, shape):
    values = np.resize([3, 0, 7 if name == "uint4" else -2, 1, 6], shape)
    x = values.astype(getattr(ml_dtypes, name))
    number = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    kind = name.replace("_", "")
    model = save(
        f"({kind}[] x, float[] f) => (float[] wide, {kind}[] narrow)"
        f"{{wide = Cast<to = 1>(x) narrow = Cast<to = {number}>(f)}}",
        opset=21,
    )
    wide, narrow = ort.outputs(model, {"x": x, "f": values.astype(np.float32)})
    assert_array_equal(wide, values.astype(np.float32), strict=True)
    assert_array_equal(narrow, x, strict=True)


def test_strings_sequences_and_optionals_beside_bfloat16(ort, save):
    model = save(
        """(string[1] s, seq(float[3]) q, optional(float[3]) o)
        => (bfloat16[6] b, string[1] t, seq(float[3]) r, bool has) {
        c = ConcatFromSequence<axis = 0>(q) b = Cast<to = 16>(c)
        t = Identity(s) r = Identity(q) has = OptionalHasElement(o)}"""
    )
    b, t, r, has = ort.outputs(model, {"s": np.array(["é"], object), "q": list(X), "o": None})
    assert_array_equal(b, X.ravel().astype(ml_dtypes.bfloat16), strict=True)
    assert (t.tolist(), has.item()) == (["é"], False)
    assert isinstance(r, list)
    assert_array_equal(r, X)


def test_thousands_of_outputs(ort, save):
    outputs = ", ".join(f"float[2,3] t{i + 1}" for i in range(3000))
    body = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(3000))
    results = ort.outputs(save(f"(float[2,3] t0) => ({outputs}) {{{body}}}"), {"t0": X})
    assert_array_equal(results, [-X, X] * 1500)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"disable": "ConstantFolding,FuseReluClp"}, "'FuseReluClp' .* Did you mean FuseReluClip"),
        ({"disable": "PadFusion"}, "Did you mean Pad_Fusion"),
        ({"disable": "Relu"}, "no pass or rewrite rule"),
        ({"optimization.disable_specified_optimizers": "ConstantFolding,Pad_Fusion"}, "no pass"),
        ({"session.disable_prepaking": "1"}, "Did you mean session.disable_prepacking"),
        ({"session.disable_prepack": "1"}, "no config entry"),
        ({"ep.context_enabled": "1"}, "Did you mean ep.context_enable"),
        ({"mlas.turbo": "1"}, "no config entry"),
        ({"provider.device_id": "1"}, "name another with provider="),
        ({"session.disable_cpu_ep_fallback": "1"}, "even a lone Relu.*Conflicting"),
    ],
)
def test_options_that_onnx_runtime_would_ignore_or_choke_on_are_refused(ort, options, remedy):
    with pytest.raises(ValueError, match=remedy):
        ort.version(options)


@pytest.mark.parametrize(
    "options",
    [
        {"disable": "GeluApproximation+Level1_RuleBasedTransformer+NchwcTransformer"},
        {"disable": "ConvActivationFusion+Pad_Fusion", "opt": "none"},
        {"session.disable_prepacking": "1", "session.intra_op.allow_spinning": "0"},
        {"ep.context_enable": "0", "ep.share_ep_contexts": "0", "ep.some_plugin.level": "2"},
        {"mlas.enable_gemm_fastmath_arm64_bfloat16": "0"},
    ],
)
def test_real_names_and_keys_are_accepted(ort, save, options):
    assert ort.version(options) == onnxruntime.__version__
    assert_array_equal(ort.outputs(save(RELU_CLIP), {"x": X}, **options)[0], X.clip(0, 4))


def test_every_switch_can_be_given_back_as_an_option(ort, save):
    names = ort.switches(save(RELU_CLIP), {}) + ort.switches(save(LAYER_NORM), {})
    assert ort.version(ort.switch_off({}, names)) == onnxruntime.__version__


def test_a_provider_that_is_listed_but_does_not_start_is_refused(tmp_path):
    script = tmp_path / "listed.py"
    script.write_text((ADAPTERS / "ort.py").read_text() + LISTS_CUDA)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "ValueError: CUDAExecutionProvider cannot run even a lone Relu" in done.stderr
