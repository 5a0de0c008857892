"""Each element is held to its own noise, in the precision that the backend is seen to have."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.graphs import parse
from tests.search.in_process import healthy
from tests.verdicts.sides import check, installed, reduce, repro, said, simulated, with_weights

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
DETECTOR = """g ({t}[200] at, {t}[200] logit) => ({t}[400] y) <float width = {{1920}}> {{
    k = CastLike(width, at)\n box = Mul(at, k)\n score = Softsign(logit)
    y = Concat<axis=0>(box, score) }}"""


def detections(dtype):
    return {
        "at": RNG.uniform(0.5, 1, 200).astype(dtype),
        "logit": RNG.uniform(0.3, 0.6, 200).astype(dtype),
    }


@pytest.mark.parametrize(("name", "dtype"), [("float", "f"), ("float16", "e")])
def test_scores_are_not_hidden_by_the_boxes_beside_them(name, dtype):
    model, inputs = DETECTOR.format(t=name), detections(dtype)
    found = check(model, simulated("swap=Softsign>Tanh"), inputs)
    assert (found.kind, found.first_wrong_node) == ("mismatch", "Softsign_score")
    assert check(model, simulated("gain=1"), inputs).status == "agrees"


def test_the_script_of_a_small_float16_error_tells_it_from_a_fix(tmp_path):
    model = "g (float16[8] x) => (float16[8] y) { a = Abs(x)\n y = Sqrt(a) }"
    result = reduce(model, simulated("gain=1.02"), tmp_path, {"x": np.arange(1, 9, dtype="e")})
    assert (result.kind, repro(result), repro(result, "gain=1")) == ("mismatch", 1, 0)


def test_a_bfloat16_table_does_not_excuse_the_float32_arithmetic_behind_it():
    model = parse("""g (float[3] x) => (float[3] y) <bfloat16[3] w = {16256, 16384, 16448}> {
        wide = Cast<to=1>(w)\n y = Mul(x, wide) }""")
    assert check(model, simulated("gain=1.005"), {"x": np.float32([1, 2, 3])}).kind == "mismatch"


def test_a_state_near_zero_may_be_off_in_the_eighth_place():
    model = with_weights(
        "g (float[2,1,4] x) => (float[1,1,3] h) { all, h = GRU<hidden_size=3>(x, w, r) }",
        w=np.full((1, 9, 4), 1, "f"),
        r=np.full((1, 9, 3), 1, "f"),
    )
    inputs = {"x": np.full((2, 1, 4), 3.7, "f")}  # the update gate is all but shut
    assert check(model, "ort", inputs, reference="onnx-reference").agrees


@pytest.mark.parametrize("opset", [18, 23])
def test_rounding_that_grows_inside_a_loop_is_rounding(opset, tmp_path):
    adapter = tmp_path / "simulated_last_bit.py"
    adapter.write_text(
        "from reducer.adapters.ort import compile, run as right\n"
        "import numpy as np\n"
        "def run(model, feeds):\n"
        "    return right(model, {k: np.nextafter(x, 1, dtype=x.dtype) for k, x in feeds.items()})"
    )
    text = """g (float[16] x) => (float[16] y) <int64 n = {60}, float r = {3.9}, float one = {1}> {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[16] p) => (bool d, float[16] q) {
            d = Identity(c)\n u = Sub(one, p)\n v = Mul(p, u)\n q = Mul(v, r) }> }"""
    inputs = {"x": np.linspace(0.1, 0.4, 16, dtype="f")}
    found = check(parse(text, opset), str(adapter), inputs)
    assert found.status == "rounding"
    assert "Loop_y (Loop) magnifies rounding" in said(found)


def test_a_flushed_exponential_is_rounding():
    model = "g (float[40] x) => (float[40] y) { e = Exp(x)\n y = Log(e) }"
    inputs = {"x": np.linspace(-103, -80, 40, dtype="f")}
    found = check(model, "ort:session.set_denormal_as_zero=1", inputs, reference="onnx-reference")
    assert found.status == "rounding"


def test_an_exponential_may_become_infinite_a_little_early():
    inputs = {"x": np.linspace(87, 89, 40, dtype="f")}
    model = "g (float[40] x) => (float[40] y) { y = Exp(x) }"
    assert check(model, installed("openvino"), inputs).agrees


def test_a_dequantized_zero_has_the_error_of_its_range(tmp_path):
    adapter = tmp_path / "simulated_offset.py"
    adapter.write_text(
        "from reducer.adapters.ort import compile, run as right\n"
        "def run(model, feeds):\n"
        "    return [y + y.dtype.type(4e-6) for y in right(model, feeds)]"
    )
    model = """g (uint8[8] x) => (float[8] y) <float s = {0.1}, uint8 z = {128}> {
        y = DequantizeLinear(x, s, z) }"""
    inputs = {"x": np.uint8([128, 129, 129, 129, 129, 127, 128, 255])}
    assert check(model, str(adapter), inputs).agrees


QUANTIZER = """g (float[{n}] x) => (uint8[{n}] y) <float s = {{{scale}}}, uint8 z = {{3}}> {{
    y = QuantizeLinear(x, s, z) }}"""
QUANTIZING_ADAPTER = """
import numpy as np, onnx
def compile(model, options):
    held = {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(model).graph.initializer}
    if "s" not in held:
        raise NotImplementedError("only a quantizer is simulated")
    return held["s"], held["z"], options["way"]
def run(compiled, feeds):
    (s, z, way), x = compiled, feeds["x"]
    steps = {
        "reciprocal": lambda: np.rint(x * (np.float32(1) / s)) + z,
        "zero-point-first": lambda: np.rint(x / s + np.float32(z)),
        "truncating": lambda: np.trunc(x / s) + z,
    }[way]()
    return [steps.clip(0, 255).astype(np.uint8)]
"""


@pytest.mark.parametrize(
    ("scale", "way", "status"),
    [
        (0.007, "reciprocal", "rounding"),
        (0.007, "zero-point-first", "rounding"),
        (0.007, "truncating", "fails"),
        (0.25, "zero-point-first", "fails"),  # nothing is inexact, so the tie has one right answer
    ],
)
def test_only_an_inexact_tie_is_rounding(tmp_path, scale, way, status):
    adapter = tmp_path / "simulated_quantizer.py"
    adapter.write_text(QUANTIZING_ADAPTER)
    x = (np.arange(800, dtype="f") / 4) * np.float32(scale)
    found = check(QUANTIZER.format(n=x.size, scale=scale), f"{adapter}:way={way}", {"x": x})
    assert found.status == status


@pytest.mark.parametrize(("options", "agrees"), [("tf32=1", True), ("tf32=1,gain=1.02", False)])
def test_tf32_in_a_convolution_is_measured_and_hides_no_bug(options, agrees):
    model = with_weights(
        "g (float[1,32,8,8] x) => (float[1,8,6,6] y) { y = Conv(x, w) }",
        w=RNG.normal(size=(8, 32, 3, 3)).astype("f"),
    )
    inputs = {"x": RNG.normal(3, 1, (1, 32, 8, 8)).astype("f")}
    found = check(model, simulated(options), inputs)
    assert found.agrees == agrees
    assert "multiplies float32 with 10 of its 23 bits, as TF32 does" in said(found)


def test_a_backend_with_all_its_bits_is_not_said_to_lack_any():
    model = "g (float[4,4] x) => (float[4,4] y) { y = MatMul(x, x) }"
    assert "Probes" not in said(check(model, simulated("gain=1.3")))


def test_float64_that_is_computed_in_float32_is_said_to_be():
    model = "g (double[4,4] x) => (double[4,4] y) { y = MatMul(x, x) }"
    found = check(model, installed("openvino") + ":precision=f32", {"x": RNG.normal(size=(4, 4))})
    assert found.agrees
    assert "computes float64 in float32" in said(found)


def test_an_approximation_that_passes_is_mentioned_with_its_node():
    model = with_weights(
        """g (float[8,64] x) => (float[8,64] y) {
            a = MatMul(x, w)\n gelu = Gelu(a)\n b = MatMul(gelu, w)\n y = Add(b, bias) }""",
        opset=20,
        w=RNG.normal(0, 0.1, (64, 64)).astype("f"),
        bias=np.full(64, 3, "f"),
    )
    inputs = {"x": RNG.normal(size=(8, 64)).astype("f")}
    rough = check(model, simulated("approximate=tanh"), inputs)
    assert rough.status == "agrees"
    assert "larger than rounding explains" in said(rough)
    assert "It begins at Gelu_gelu" in said(rough)
    assert "larger than rounding explains" not in said(check(model, "ort", inputs))


def test_a_faint_error_in_all_of_a_long_output_is_mentioned_though_some_elements_move_more():
    model = "g (float[2000] x, float[2000] z) => (float[2000] y) { a = Sqrt(x)\n y = Sub(a, z) }"
    x, z = np.linspace(1, 2, 2000, dtype="f"), np.zeros(2000, "f")
    x[:100], z[:100] = 1e4 + x[:100], 99  # these cancel, and so move by far more
    found = check(model, simulated("gain=1.00003"), {"x": x, "z": z})
    assert found.status == "agrees"
    assert "larger than rounding explains" in said(found)


def test_an_output_that_was_in_doubt_is_still_mentioned():
    """The element that cancels needs draws to pass, and the mention then reuses them."""
    model = "g (float[4] x, float[4] z) => (float[4] y) { a = Sqrt(x)\n y = Sub(a, z) }"
    inputs = {"x": np.float32([2, 3, 5, 7]), "z": np.float32([0, 0, 0, 7**0.5])}

    def off(model, feeds):
        (y, *_) = results = healthy(model, feeds)
        is_ours = model.graph.output[0].name == "y"
        return [y + np.float32([3e-4, 0, 0, 2.2e-5]), *results[1:]] if is_ours else results

    found = check(model, off, inputs)
    assert found.status == "agrees"
    assert "larger than rounding explains" in said(found)


def test_a_small_score_is_not_taken_for_a_blurred_zero():
    inputs = {"at": np.linspace(0.5, 1, 300, dtype="f"), "logit": np.full(100, 2e-3, "f")}
    model = DETECTOR.format(t="float").replace("[200] at", "[300] at").replace("[200]", "[100]")
    assert check(model, simulated("swap=Softsign>Neg"), inputs).kind == "mismatch"


@pytest.mark.parametrize(("x", "status"), [(0.501, "rounding"), (0.6, "fails")])
def test_a_backend_in_bfloat16_rounds_its_inputs_too(x, status):
    def in_bfloat16(model, feeds):
        """A simulated one. It calls any value below 0.7 small, which is a bug for some."""
        if model.graph.node[0].op_type == "Greater":
            return [feeds["x"] > 0.7]
        return healthy(model, {k: x.astype(bfloat16).astype(x.dtype) for k, x in feeds.items()})

    model = "g (float[1] x) => (bool[1] y) <float half = {0.5}> { y = Greater(x, half) }"
    assert check(model, in_bfloat16, {"x": np.float32([x])}).status == status


def test_a_few_elements_just_above_the_noise_are_mentioned():
    def with_strays(model, feeds):
        (y, *others) = healthy(model, feeds)
        y.flat[:20] *= np.float32(1 + 6e-6)
        return [y, *others]

    model = "g (float[5000] x) => (float[5000] y) { y = Mul(x, x) }"
    found = check(model, with_strays, {"x": RNG.uniform(1, 1.1, 5000).astype("f")})
    assert found.status == "agrees"
    assert "larger than rounding explains: 20 of 5000" in said(found)


@pytest.mark.parametrize(
    ("node", "shape", "x", "error"),
    [
        ("LogSoftmax(x)", "1,2", [[0, -17]], 4e-8),
        ("DFT(x)", "1,4,2", [[[900, 0], [900, 0], [900, 0], [900, 0]]], 2e-4),
    ],
)
def test_a_zero_that_comes_from_mixing_elements_has_their_error(node, shape, x, error):
    def a_little_off(model, feeds):
        return [each + np.float32(error) for each in healthy(model, feeds)]

    model = f"g (float[{shape}] x) => (float[{shape}] y) {{ y = {node} }}"
    assert check(model, a_little_off, {"x": np.float32(x)}).agrees
