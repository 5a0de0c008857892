"""Lower precision that a backend chooses on purpose is named as such, with what ends it."""

import numpy as np
import pytest

from reducer.adapters import ort
from tests.verdicts.sides import check, installed, reduce, said, with_weights

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
PRODUCT = "g (uint8[4,64] x) => (int32[4,16] y) { y = MatMulInteger(x, w) }"
FULL = {"x": np.full((4, 64), 255, np.uint8)}


def test_the_reference_does_not_saturate():
    model = with_weights(PRODUCT, w=np.full((64, 16), 127, np.int8))
    assert check(model, "onnx-reference", FULL).status == "agrees"


def test_saturation_is_named_and_the_search_keeps_to_it(tmp_path):
    model = with_weights(PRODUCT, w=np.full((64, 16), 127, np.int8))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    if ort.run(ort.compile(str(tmp_path / "m.onnx"), {}), FULL)[0][0, 0] == 255 * 127 * 64:
        pytest.skip("this processor's int8 products do not saturate")
    model = with_weights(
        """g (float[4,64] x) => (float[4,16] y)
            <float s = {0.004}, uint8 z = {0}, float ws = {0.01}, int8 wz = {0}, float ys = {0.3}> {
            q = QuantizeLinear(x, s, z)\n d = DequantizeLinear(q, s, z)
            dw = DequantizeLinear(w, ws, wz)\n m = MatMul(d, dw)
            qm = QuantizeLinear(m, ys, z)\n y = DequantizeLinear(qm, ys, z) }""",
        w=RNG.integers(100, 128, (64, 16)).astype(np.int8),
    )
    result = reduce(model, "ort", tmp_path, {"x": RNG.uniform(0.8, 1, (4, 64)).astype("f")})
    cause = result.record["cause"]
    assert (cause["passes"], cause["on_original"]) == (["session.x64quantprecision=1"], "cured")
    assert "by design" in cause["summary"]
    assert "add_session_config_entry('session.x64quantprecision', '1')" in cause["workaround"]
    assert "no need to report it" in (result.folder / "report.md").read_text()


def test_quantized_weights_that_pull_the_other_operand_down_are_named():
    model = with_weights(
        """g (float[4,64] x) => (float[4,32] y) <float s = {0.01}, int8 z = {0}> {
            d = DequantizeLinear(w, s, z)\n y = MatMul(x, d) }""",
        w=RNG.integers(-60, 60, (64, 32)).astype(np.int8),
    )
    found = check(model, "ort", {"x": RNG.normal(size=(4, 64)).astype("f")})
    assert "MatMulNBits" in found.by_design
    assert "session.qdq_matmulnbits_accuracy_level=1, the model was run again" in said(found)


def test_int64_in_32_bits_is_named():
    model = "g (int64[2] x) => (int64[2] y) { y = Mul(x, x) }"
    found = check(model, installed("openvino"), {"x": np.array([100_000, 3])})
    assert found.kind == "mismatch"
    assert found.by_design.startswith("it computes int64 in 32 bits")


def test_the_reference_does_not_saturate_in_its_own_operators_either():
    model = with_weights(
        """g (uint8[4,64] x) => (float[4,16] y) <float one = {1}, uint8 z = {0}, int8 wz = {0}> {
            y = com.microsoft.QGemm(x, one, z, w, one, wz) }""",
        w=np.full((64, 16), 127, np.int8),
    )
    model.opset_import.add(domain="com.microsoft", version=1)

    def exact(model, feeds):
        return [np.full((4, 16), 255 * 127 * 64, "f")]

    assert check(model, exact, FULL).status == "agrees"


SATURATING = """
"A SIMULATED backend that knows no setting: its QDQ products saturate, and it may have a bug too."
import numpy as np, onnx
def compile(model, options):
    graph = onnx.load(model).graph
    if [node.op_type for node in graph.node][-1:] != ["MatMul"] or len(graph.node) != 4:
        raise NotImplementedError("only a quantized MatMul is simulated")
    weights = next(onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name == "w")
    return weights.astype(int), float(options.get("gain", 1))
def run(compiled, feeds):
    w, gain = compiled
    products = feeds["x"].astype(int)[:, :, None] * w
    pairs = (products[:, ::2] + products[:, 1::2]).clip(-(2**15), 2**15 - 1)
    return [(pairs.sum(1) * (gain if w.shape[1] == 16 else 1)).astype("f")]
"""


@pytest.mark.parametrize(("gain", "on_purpose"), [(1, True), (1.5, False)])
def test_any_backend_is_probed_for_saturation_which_excuses_no_bug(tmp_path, gain, on_purpose):
    (tmp_path / "simulated_pairs.py").write_text(SATURATING)
    model = with_weights(
        """g (float[4,64] x) => (float[4,16] y) <float one = {1}, uint8 z = {0}, int8 wz = {0}> {
            q = QuantizeLinear(x, one, z)\n d = DequantizeLinear(q, one, z)
            dw = DequantizeLinear(w, one, wz)\n y = MatMul(d, dw) }""",
        w=np.full((64, 16), 120, np.int8),
    )
    backend = f"{tmp_path / 'simulated_pairs.py'}:gain={gain}"
    found = check(model, backend, {"x": np.full((4, 64), 200, "f")})
    assert (found.kind, "reduce_range" in (found.by_design or "")) == ("mismatch", on_purpose)
