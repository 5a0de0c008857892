"""Two models, and the places where they differ."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from benchmarks.scramble import scrambled
from reducer.align.effects import output_error
from reducer.report.places import operators
from tests.align.models import differences, unoptimized
from tests.graphs import assert_valid, chain, parse, random_graph

RNG = np.random.default_rng(0)
PLAIN, TURNED = "(float[4,6] x) => (float[4,6] y)", "(float[4,6] x) => (float[6,4] y)"


def model(body, weights=None, signature=PLAIN, opset=18):
    made = parse(f"g {signature} {{ {body.replace('; ', chr(10))} }}", opset)
    held = (weights or {}).items()
    made.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), n) for n, x in held)
    return made


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def differing(found):
    return [each for each in found.places if each.differs]


def assert_shown(found):
    """Each pair is valid, takes one set of data, and gives other outputs when it is run afresh."""
    assert len(found.shown) == len(differing(found)) > 0
    for shown in found.shown:
        before, after = shown.pair.before, shown.pair.after
        assert_valid(before), assert_valid(after)
        assert list(before.inputs) == list(after.inputs)
        assert before.output_names == after.output_names
        (a,), (b,) = (unoptimized(each.model, before.feeds()) for each in (before, after))
        assert a.dtype == b.dtype and (a.shape != b.shape or not np.allclose(a, b, 1e-4, 1e-6))


W, V, BIAS = normal(6, 6), normal(6, 6), normal(6)
LAYERS = "a = MatMul(x, w); b = Add(a, bias); c = Tanh(b); d = MatMul(c, v); y = Softmax(d)"
WEIGHTS = {"w": W, "v": V, "bias": BIAS}


def test_a_harmless_fusion_agrees(tmp_path):
    fused = model("b = Gemm(x, w, bias); c = Tanh(b); d = MatMul(c, v); y = Softmax(d)", WEIGHTS)
    found = differences(model(LAYERS, WEIGHTS), fused, tmp_path)
    assert (found.status, found.places) == ("agrees", ())


def test_a_weight_is_named_behind_a_fusion(tmp_path):
    changed = V.copy()
    changed[1, 2] += 0.5
    body = "b = Gemm(x, w, bias); c = Tanh(b); d = MatMul(c, v); y = Softmax(d)"
    found = differences(model(LAYERS, WEIGHTS), model(body, WEIGHTS | {"v": changed}), tmp_path)
    (place,) = differing(found)
    assert place.changes == (
        "In MatMul_d (MatMul), the operand v differs in 1 of 36 elements, by up to 0.5 at [1, 2].",
    )
    assert place.effect == pytest.approx(found.error, rel=1e-3)
    assert_shown(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ("b = Softmax(a)", "b = Softmax<axis = 0>(a)", "the attribute axis is 0, and was -1"),
        ("b = Cos(a)", "b = Sin(a)", "Cos_b (Cos) became Sin_b (Sin)"),
        ("r = Neg(a); b = Exp(r)", "b = Exp(a)", "Neg_r (Neg) is gone"),
        ("b = Exp(a)", "r = Neg(a); b = Exp(r)", "Neg_r (Neg) is new"),
        ("c = Cos(a); b = Sub(c, a)", "c = Cos(a); b = Sub(c, x)", "reads x in place of a"),
        ("c = Cos(a); b = Sub(c, a)", "c = Cos(a); b = Sub(a, c)", "reads a in place of c"),
        ("b = Transpose<perm = [0, 2, 1]>(a)", "b = Transpose<perm = [1, 0, 2]>(a)", "perm is"),
    ],
)
def test_what_differs_is_said(tmp_path, before, after, said):
    around, signature = (
        "a = Tanh(x); {}; f = Atan(b); y = Mul(f, a)",
        "(float[3,3,3] x) => (float[3,3,3] y)",
    )
    found = differences(
        *(model(around.format(e), None, signature) for e in (before, after)), tmp_path
    )
    (place,) = differing(found)
    assert said in " ".join(place.changes) and len(place.before) + len(place.after) <= 3
    assert_shown(found)


@pytest.mark.slow
def test_several_differences_are_listed_by_their_effect(tmp_path):
    before = chain(40, {9: "LeakyRelu", 21: "LeakyRelu", 33: "LeakyRelu"})
    after = onnx.ModelProto.FromString(before.SerializeToString())
    for at in (9, 21, 33):
        before.graph.node[at].attribute.append(helper.make_attribute("alpha", 0.5))
    for at, alpha in ((9, 0.55), (21, 0.9), (33, 0.51)):
        after.graph.node[at].attribute.append(helper.make_attribute("alpha", alpha))
    found = differences(before, scrambled(after), tmp_path)
    assert [each.before for each in differing(found)] == [("n21",), ("n9",), ("n33",)]
    assert_shown(found)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3, 26, 35, 56, 60, 93])
def test_a_changed_node_is_found_in_any_graph(tmp_path, seed):
    before = random_graph(seed, 40)
    after = onnx.ModelProto.FromString(before.SerializeToString())
    nodes = [
        each
        for each in after.graph.node
        if each.op_type in ("Tanh", "Sin", "Sigmoid", "Neg", "Relu")
    ]
    node = nodes[len(nodes) // 2]
    node.op_type = "Softplus"
    found = differences(before, scrambled(after, seed), tmp_path)
    (place,) = differing(found)
    assert place.before == (node.name,)
    assert_shown(found)


def test_a_change_of_layout_is_seen_through(tmp_path):
    signature = "(float[2,3,4] x) => (float[2,3,4] y)"
    before = model("a = Sin(x); b = Softmax<axis = 1>(a); c = Exp(b); y = Cos(c)", None, signature)
    after = model(
        "t = Transpose<perm = [2, 0, 1]>(x); a = Sin(t); b = Softmax<axis = 1>(a); c = Exp(b); "
        "d = Cos(c); y = Transpose<perm = [1, 2, 0]>(d)",
        None,
        signature,
    )
    found = differences(before, after, tmp_path)
    assert [(each.before, each.after) for each in differing(found)] == [(("Softmax_b",),) * 2]
    assert_shown(found)


def test_a_fused_node_starts_where_its_parts_did(tmp_path):
    rest = "; c = Tanh(b); s = Sin(a); y = Add(c, s)"
    before = model("a = MatMul(x, w); b = Mul(a, bias)" + rest, {"w": W, "bias": BIAS})
    after = model("a = MatMul(x, w); b = MatMul(x, v)" + rest, {"w": W, "v": W * BIAS[:, None]})
    found = differences(before, after, tmp_path)
    assert [each.before for each in differing(found)] == [("MatMul_a", "Mul_b")]
    assert list(found.shown[0].pair.before.inputs) == ["x"]


def test_a_harmless_rescaling_beside_the_difference_is_not_blamed(tmp_path):
    body = (
        "q = MatMul(x, w); n = Neg(q); k = MatMul(x, v); t = Tanh(k); p = Mul(n, t); {}; y = Sin(s)"
    )
    before = model(body.format("s = Mul(p, half)"), {"w": W, "v": V, "half": np.float32(0.5)})
    after = model(body.format("s = Identity(p)"), {"w": W / 2, "v": V.T.copy()})
    assert [e.before for e in differing(differences(before, after, tmp_path))] == [("MatMul_k",)]


def test_a_change_of_shape_is_located(tmp_path):
    body = "a = Sin(x); p = MaxPool<kernel_shape = [2], strides = [2]{}>(a); e = Exp(p); "
    body += "y = GlobalAveragePool(e)"
    signature = "(float[2,8,5] x) => (float[2,8,1] y)"
    pair = (model(body.format(each), None, signature) for each in (", ceil_mode = 1", ""))
    found = differences(*pair, tmp_path)
    assert [(each.before, each.error) for each in differing(found)] == [(("MaxPool_p",), None)]
    assert_shown(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("axis = 1", "axis = 0", "attribute axis is 0, and was 1, in its body's Softmax_q"),
        ("{1.5}", "{2.0}", "operand k is 2.0, and was 1.5, in its body's Mul_p"),
        ("{0.5}", "{0.75}", "operand h is 0.75, and was 0.5, in its body's Add_r"),
    ],
)
def test_what_differs_inside_a_body_is_said(tmp_path, old, new, said):
    text = """g (float[3,4] x) => (float[3,4] y) <int64 n = {3}, bool t = {1}, float k = {1.5}> {
        y = Loop(n, t, x) <body = b (int64 i, bool c, float[3,4] s) => (bool d, float[3,4] r) {
            d = Identity(c)
            h = Constant<value = float {0.5}>()
            p = Mul(s, k)
            q = Softmax<axis = 1>(p)
            r = Add(q, h) }> }"""
    found = differences(parse(text), parse(text.replace(old, new)), tmp_path)
    (change,) = found.places[0].changes
    assert said in change


def in_float16(body, weights):
    inner = body.replace("(x,", "(h,").replace("y =", "z =")
    halves = {name: each.astype(np.float16) for name, each in weights.items()}
    return model(f"h = Cast<to = 10>(x); {inner}; y = Cast<to = 1>(z)", halves)


@pytest.mark.slow
def test_a_float16_copy_is_ranked_by_where_it_loses_most(tmp_path):
    body = "a = MatMul(x, w); b = Add(a, big); c = Sub(b, big); d = Tanh(c); y = MatMul(d, v)"
    weights = {"w": W, "v": V, "big": np.float32(60)}
    found = differences(model(body, weights), scrambled(in_float16(body, weights)), tmp_path)
    assert found.status != "fails" and found.copy == "float16"
    assert {each.node for each in found.places[:2]} == {"Add_b", "Sub_c"}
    assert sum(each.share for each in found.places) == pytest.approx(1)


@pytest.mark.slow
def test_a_wrong_weight_in_a_float16_copy_is_no_rounding(tmp_path):
    after = in_float16(LAYERS, WEIGHTS | {"v": V * 1.2})
    found = differences(model(LAYERS, WEIGHTS), after, tmp_path)
    assert [each.before for each in differing(found)] == [("MatMul_d",)]
    assert_shown(found)


@pytest.mark.slow
def test_the_first_node_to_overflow_is_named(tmp_path):
    body = "a = Mul(x, big); b = Mul(a, a); c = Sqrt(b); d = Div(c, big); y = Add(d, d)"
    weights = {"big": np.float32(400)}
    found = differences(model(body, weights), in_float16(body, weights), tmp_path)
    assert (found.status, found.overflow.node) == ("fails", "Mul_b")
    assert "Mul_b" in found.places[0].before and found.places[0].share == 1


SECOND_PRODUCT = "b = QLinearMatMul(a, sa, z, v, sw, z, sy, z)"


def quantized(coarse, second=SECOND_PRODUCT, signature=PLAIN):
    """Two products on integers, with nothing in floats between them."""
    scales = {"sx": 0.03, "sw": 0.03, "sa": coarse, "sy": 0.25}
    weights = {name: np.float32(each) for name, each in scales.items()} | {"z": np.int8(0)}
    weights |= {n: np.rint(each / 0.03).astype(np.int8) for n, each in (("w", W), ("v", V))}
    return model(
        "q = QuantizeLinear(x, sx, z); a = QLinearMatMul(q, sx, z, w, sw, z, sa, z); "
        f"{second}; y = DequantizeLinear(b, sy, z)",
        weights,
        signature,
    )


@pytest.mark.slow
def test_quantized_tensors_are_matched_by_what_they_stand_for(tmp_path):
    before = model("a = MatMul(x, w); y = MatMul(a, v)", {"w": W, "v": V})
    healthy = differences(before, quantized(0.1), tmp_path)
    assert (healthy.status, healthy.copy) == ("rounding", "quantized")
    assert {each.before for each in healthy.places} == {("MatMul_a",), ("MatMul_y",)}
    clipped = differences(before, quantized(0.01), tmp_path)
    assert clipped.status == "fails" and "MatMul_a" in clipped.places[0].before
    assert_shown(clipped)


@pytest.mark.slow
def test_a_wrong_node_is_reported_although_the_outputs_barely_show_it(tmp_path):
    body = "a = {}(x); b = Mul(a, tiny); c = Exp(x); y = Add(b, c)"
    pair = (model(body.format(each), {"tiny": np.float32(4e-4)}) for each in ("Tanh", "Cos"))
    found = differences(*pair, tmp_path, {"x": RNG.uniform(0, 0.3, (4, 6)).astype(np.float32)})
    assert (found.status, found.seen.failure) == ("fails", None)
    assert [each.node for each in differing(found)] == ["Cos_a"]


@pytest.mark.slow
def test_a_product_is_not_taken_for_its_sum_with_a_small_bias(tmp_path):
    weights = WEIGHTS | {"bias": BIAS / 50}
    fused = model("b = Gemm(x, w, bias); c = Tanh(b); d = MatMul(c, v); y = Softmax(d)", weights)
    found = differences(fused, in_float16(LAYERS, weights), tmp_path)
    assert not differing(found)
    assert ("MatMul_a", "Add_b") in [each.after for each in found.places]


def test_a_change_deep_in_a_long_attribute_is_found(tmp_path):
    def scaler(scales):
        made = parse("g (float[2,99] x) => (float[2,99] y) { y = ai.onnx.ml.Scaler(x) }")
        made.opset_import.add(domain="ai.onnx.ml", version=1)
        given = {"scale": scales, "offset": [0.0] * 99}
        made.graph.node[0].attribute.extend(map(helper.make_attribute, given, given.values()))
        return made

    found = differences(scaler([0.1] * 99), scaler([0.1] * 98 + [0.6]), tmp_path)
    assert found.places[0].changes[0].endswith("1 of 99 elements, by up to 0.5 at [98].")


@pytest.mark.slow
def test_a_copy_whose_sequence_is_far_off_does_not_pass_for_rounding(tmp_path):
    signature = "(float[4,6] x) => (seq(float[4,6]) y)"
    before = model("a = Sin(x); y = SequenceConstruct(a)", None, signature)
    body = "h = Cast<to = 10>(x); a = Cast<to = 1>(h); y = SequenceConstruct(a)"
    assert differences(before, model(body, None, signature), tmp_path).status == "fails"


@pytest.mark.slow
def test_a_dropped_node_with_several_readers_is_one_place(tmp_path):
    body = "a = Sin(x); f = MatMul(a, w); {}c = Tanh({b}); d = MatMul(c, v); y = Add({b}, d)"
    before = model(body.format("b = Add(a, f); ", b="b"), WEIGHTS)
    found = differences(before, scrambled(model(body.format("", b="a"), WEIGHTS)), tmp_path)
    assert [(e.before, e.after, e.changes) for e in differing(found)] == [
        (("Add_b",), (), ("Add_b (Add) is gone.",))
    ]
    assert operators(found.places[0]) == "Add → nothing"
    assert_shown(found)


@pytest.mark.slow
def test_an_error_that_fades_in_a_copy_is_found_where_it_begins(tmp_path):
    body = "t = Max(x, x); a = {}(t); b = MatMul(a, w); c = Sin(b); d = Mul(c, little); "
    body += "e = Exp(t); y = Add(d, e)"
    weights = {"w": W, "little": np.float32(0.012)}
    before = model(body.format("Tanh"), weights)
    after = in_float16(body.format("Cos").replace("x, x", "x, h"), weights)
    feeds = {"x": np.linspace(0, 1, 24, dtype=np.float32).reshape(4, 6)}
    found = differences(before, after, tmp_path, feeds)
    assert [each.before for each in differing(found)] == [("Tanh_a",)]


@pytest.mark.slow
def test_a_wrong_weight_fails_a_float16_copy_although_the_outputs_barely_show_it(tmp_path):
    body = "a = Mul(x, little); y = Add(a, one)"
    weights = {"little": np.float32(0.05), "one": np.float32(1)}
    after = in_float16(body, weights | {"little": np.float32(0.0509)})
    found = differences(model(body, weights), after, tmp_path)
    assert (found.status, found.seen.failure) == ("fails", None)
    assert [each.before for each in differing(found)] == [("Mul_a",)]


@pytest.mark.slow
def test_a_node_that_only_moves_quantized_values_is_no_difference(tmp_path):
    before = model("a = MatMul(x, w); p = Transpose(a); y = MatMul(v, p)", {"w": W, "v": V}, TURNED)
    after = quantized(
        0.1,
        "p = Transpose(a); b = QLinearMatMul(v, sw, z, p, sa, z, sy, z); "
        "u = QLinearMatMul(a, sa, z, v, sw, z, sy, z)",
        TURNED,
    )
    assert differences(before, after, tmp_path).status == "rounding"


@pytest.mark.slow
def test_weights_that_eight_bits_fit_badly_are_no_difference(tmp_path):
    weight = W.copy()
    weight[0, 0] = 250
    step, body = np.float32(250 / 127), "a = MatMul(x, w); y = Sin(a)"
    weights = {"q": np.rint(weight / step).astype(np.int8), "step": step}
    after = model(f"w = DequantizeLinear(q, step); {body}", weights)
    feeds = {"x": normal(4, 6) * np.float32([0, 1, 1, 1, 1, 1])}
    found = differences(model(body, {"w": weight}), after, tmp_path, feeds)
    assert found.adds_up and found.places[0].error > 0.25
    assert "the operand w is quantized, and off by" in found.places[0].changes[0]


@pytest.mark.slow
def test_a_tensor_that_noise_brings_nearer_to_its_neighbour_is_no_difference(tmp_path):
    """The quantizer's error leans the way of the bias, so `a` looks like `b`."""
    body = "a = Sum({}); b = Add(a, small); c = Mul(b, b); y = Neg(c)"
    weights = {"small": np.float32(0.02), "step": np.float32(0.25), "z": np.int8(0)}
    rounding = "q = QuantizeLinear(x, step, z); r = DequantizeLinear(q, step, z); "
    feeds = {"x": np.resize(np.float32([0.55, 0.64, 1.05, 1.14]), (4, 6))}
    before = model(body.format("x, x"), weights)
    after = model(rounding + body.format("r, x").replace("Sum", "Add"), weights)
    assert not differing(differences(before, after, tmp_path, feeds))


def test_one_flipped_label_among_many_is_a_small_error():
    labels = np.arange(100) % 3
    assert output_error({"y": labels}, {"y": np.append(labels[:-1], 999)}) == 0.01


@pytest.mark.slow
def test_a_large_difference_in_a_copy_does_not_hide_a_small_one(tmp_path):
    body = "a = Mul(x, little); b = Add(a, x); c = {}(b); y = Add(c, one)"
    weights = {"little": np.float32(0.1), "one": np.float32(1)}
    after = in_float16(
        body.format("Cos").replace("x)", "h)"), weights | {"little": np.float32(0.1017)}
    )
    found = differences(model(body.format("Sin"), weights), after, tmp_path)
    assert [each.before for each in differing(found)] == [("Sin_c",), ("Mul_a",)]
