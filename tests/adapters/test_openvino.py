import numpy as np
import pytest
from numpy.testing import assert_allclose

pytestmark = pytest.mark.slow


@pytest.fixture
def openvino(host):
    return host("openvino")


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"device": "abacus"}, "CPU"),
        ({"precision": "f64"}, "f32, f16, bf16"),
        ({"config.NO_SUCH_KEY": "1"}, "INFERENCE_NUM_THREADS"),
        ({"config.INFERENCE_NUM_THREADS": "many"}, "integer"),
    ],
)
def test_bad_options_are_refused_with_the_remedy(openvino, options, remedy):
    with pytest.raises(ValueError, match=remedy):
        openvino.version(options)


@pytest.mark.parametrize("options", [{}, {"device": "cpu", "config.INFERENCE_NUM_THREADS": "1"}])
def test_computes_in_float32_on_request_even_on_a_cpu_with_bfloat16(openvino, save, options):
    options = {**options, "precision": "f32"}
    a, b = np.random.default_rng(0).random((2, 32, 32), np.float32)
    model = save("(float[32,32] a, float[32,32] b) => (float[32,32] y) {y = MatMul(a, b)}")
    openvino.version(options)
    assert_allclose(openvino.outputs(model, {"a": a, "b": b}, **options)[0], a @ b, rtol=1e-5)


def test_the_setting_for_quantized_weights_keeps_the_other_operand_whole(openvino, save):
    weights = ", ".join(str(at % 7 - 3) for at in range(64 * 4))
    model = save(
        f"(float[2,64] x) => (float[2,4] y) <int8[64,4] q = {{{weights}}}, float s = {{1}}>"
        "{w = DequantizeLinear(q, s) y = MatMul(x, w)}"
    )
    x, options = np.random.default_rng(0).normal(size=(2, 64)).astype("f"), {"precision": "f32"}
    (setting,) = openvino.lower_precision(str(model), options)
    options = openvino.switch_off(options, [setting])
    expected = x @ (np.arange(64 * 4) % 7 - 3).reshape(64, 4)
    assert_allclose(openvino.outputs(model, {"x": x}, **options)[0], expected, atol=1e-4)
    assert not openvino.lower_precision(str(model), options)


@pytest.mark.parametrize(
    ("options", "pinning"),
    [({}, "NO"), ({"config.ENABLE_CPU_PINNING": "YES"}, "YES"), ({"device": "GPU"}, None)],
)
def test_threads_are_pinned_only_on_request(openvino, options, pinning):
    assert openvino._config(options).get("ENABLE_CPU_PINNING") == pinning


def test_saturating_8_bit_arithmetic_is_a_caveat(openvino, save):
    (caveat,) = openvino.caveats(save("(uint8[1] x) => (uint8[1] y) {y = Add(x, x)}"), {})
    assert "saturates" in caveat


def test_the_device_chooses_the_precision_by_default(openvino, save):
    model = save("(float[1] x) => (float[1] y) {y = Relu(x)}")
    assert "INFERENCE_PRECISION_HINT" not in openvino._config({})
    assert list(openvino.lower_precision(str(model), {"precision": "bf16"})) == ["precision=f32"]


def test_an_error_leads_with_its_operator_and_cause(openvino, save):
    model = save("(float[3] a, float[2] b) => (float[?] y) {y = Add(a, b)}")
    with pytest.raises(RuntimeError, match=r"^Add.*inconsistent\.\n") as error:
        openvino.outputs(model, {"a": np.ones(3, np.float32), "b": np.ones(2, np.float32)})
    assert not isinstance(error.value, NotImplementedError)


def test_inputs_that_openvino_renames_are_fed(openvino, save):
    model = save(
        """(float[1] a, float[1] b, float[1] c) => (float[1] y) {
            s = Dropout(a) t = Dropout(c) u = Sub(s, t) y = Mul(u, b)}"""
    )
    feeds = {"a": np.float32([5]), "b": np.float32([10]), "c": np.float32([3])}
    assert openvino.outputs(model, feeds)[0] == 20
