"""Where onnx's evaluator is wrong or lacking, the adapter must agree with ONNX Runtime."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
BODY = """<body = b (int64 i, bool c, float[2,3,4] s) => (bool d, float[2,3,4] t, int64 j) {
    d = Less(i, two) t = Add(s, x) j = Identity(i)}>"""
LOOP = "(float[2,3,4] x) => (float[2,3,4] y, int64[3] steps) <int64 two = {2}, int64 n = {3}>"
CASES = {
    "counted loop": (17, f'{LOOP} {{y, steps = Loop(n, "", x) {BODY}}}'),
    "while loop": (
        17,
        f'{LOOP} {{go = Less(two, n) y, steps = Loop("", go, x) {BODY}}}',
    ),
    "dequantize per axis": (
        13,
        """(float[2,3,4] x) => (float[2,3,4] y)
        <float[3] s = {0.1, 0.2, 0.3}, uint8[3] z = {100, 128, 200}>
        {q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)}""",
    ),
    "dequantize per tensor": (
        10,
        """(float[2,3,4] x) => (float[2] y) <int8[2] q = {-128, 127}, float s = {0.5}>
        {y = DequantizeLinear(q, s)}""",
    ),
    "optional": (
        18,
        """(float[2,3,4] x) => (float[2,3,4] y, bool has, bool lacks) {
        o = Optional(x) y = OptionalGetElement(o) has = OptionalHasElement(o)
        e = Optional<type: type_proto = float[1]>() lacks = OptionalHasElement(e)}""",
    ),
    **{
        f"{op}{axis}": (11, f"(float[2,3,4] x) => (float[2,3,4] y) {{y = {op}{axis}(x)}}")
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for axis in ("", "<axis = 0>", "<axis = -1>")
    },
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnx_runtime(host, save, name):
    opset, graph = CASES[name]
    model = save(graph, opset)
    expected = host("ort").outputs(model, {"x": X}, opt="none")
    for got, wanted in zip(host("onnx_reference").outputs(model, {"x": X}), expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)


def test_erf_keeps_float64(host, save):
    model = save("(double[1] x) => (double[1] y) {y = Erf(x)}")
    (y,) = host("onnx_reference").outputs(model, {"x": np.array([0.5])})
    assert_allclose(y, [0.5204998778130465], rtol=1e-15)


def test_an_error_names_the_operator_and_the_cause(host, save):
    model = save("(float[N] a, float[M] b) => (float[?] y) {y = Add(a, b)}")
    with pytest.raises(RuntimeError, match=r"^Add: ValueError: .*broadcast"):
        host("onnx_reference").outputs(model, {"a": X[0, 0], "b": X[0, 0, :3]})
