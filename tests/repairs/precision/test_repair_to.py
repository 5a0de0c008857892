"""`repair --to` from end to end. Its results are judged by code that is not the product's."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import reducer
from benchmarks import precision_judge as judge
from tests.graphs import parse

pytestmark = pytest.mark.slow
CASES = Path(judge.__file__).with_name("precision_cases")
RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 8)).astype("f")

NORM = """g (float[N,8] x) => (float[N,8] y) <float k = {%s}, float eps = {1e-12}> {
    a = Tanh(x) b = Mul(a, k) square = Mul(b, b) mean = ReduceMean<axes = [1]>(square)
    sum = Add(mean, eps) root = Sqrt(sum) y = Div(b, root) }"""


def repair(tmp_path, model, x=X, to="fp16", **options):
    model = parse(model, opset=17) if isinstance(model, str) else model
    inputs = x if isinstance(x, dict | list) else {"x": x}
    return reducer.repair(model, to=to, inputs=inputs, output=tmp_path / "out", jobs=1, **options)


def on_evaluator(model, x):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, {"x": x})[0]


@pytest.mark.parametrize("name", ["fp16-norm", "fp16-mask", "int8-attention"])
def test_a_case_passes_the_judge_with_the_fewest_known_nodes(tmp_path, name):
    case = json.loads((CASES / name / "case.json").read_text())
    model, feeds = (
        onnx.load(CASES / name / "model.onnx"),
        dict(np.load(CASES / name / "inputs.npz")),
    )
    result = repair(tmp_path, model, feeds, case["to"], rtol=case["rtol"], atol=case["atol"])
    repaired = onnx.load(result.model_path)
    assert judge.kept(repaired, case["to"]) == len(result.kept_nodes) == case["best_known_kept"]
    assert (result.folder / "kept-nodes.txt").read_text().split() == list(result.kept_nodes)
    right, converted = judge.runner(model), judge.runner(judge.faithful(repaired))
    for noise in np.linspace(0, 0.2, 10):
        image = feeds["image"] + noise * RNG.standard_normal(feeds["image"].shape)
        near = {**feeds, "image": image.astype("f")}
        assert judge.excess(right(near), converted(near), case) <= 1


@pytest.mark.parametrize(
    ("gain", "why"), [("1000", "float16 ends at"), ("200", "too little room"), ("1e-4", "digits")]
)
def test_a_chain_is_kept_for_either_end_of_the_range(tmp_path, gain, why):
    result = repair(tmp_path, NORM % gain)
    assert {"Mul_square", "ReduceMean_mean"} <= set(result.kept_nodes)
    assert "Tanh_a" not in result.kept_nodes
    assert why in result.record["changes"][0]["why"]
    expected = on_evaluator(parse(NORM % gain, opset=17), 2 * X)
    np.testing.assert_allclose(on_evaluator(str(result.model_path), 2 * X), expected, atol=0.03)


def test_lost_digits_are_found_where_nothing_overflows(tmp_path):
    text = """g (float[4,8] x) => (float[4,8] y) <float k = {900}> {
        phase = Mul(x, k) wave = Sin(phase) y = Tanh(wave) }"""
    assert repair(tmp_path, text).kept_nodes == ("Mul_phase", "Sin_wave")


def test_a_harmless_overflow_keeps_nothing(tmp_path):
    text = """g (float[4,8] x) => (float[4,8] y) <float[8] mask = {0,0,0,0,0,0,-1e9,-1e9}> {
        scores = Add(x, mask) y = Softmax(scores) }"""
    result = repair(tmp_path, text)
    assert (result.repaired, result.kept_nodes) == (True, ())


def test_an_overflow_in_a_loop_is_found_and_keep_adds_to_it(tmp_path):
    text = """g (float[4,8] x) => (float[4,8] y) <int64 n = {2}, bool c = {1}> {
        y = Loop(n, c, x) <body = b (int64 i, bool go, float[4,8] v) => (bool on, float[4,8] w) {
          on = Identity(go) square = Mul(v, v) root = Sqrt(square) t = Neg(root) w = Abs(t) }> }"""
    result = repair(tmp_path, text, 400 * X, keep="Abs*")
    assert result.kept_nodes == ("Mul_square", "Sqrt_root", "Abs_w")
    assert result.record["conversion"]["multiply_adds_kept"] is None


def test_a_body_that_no_input_runs_is_not_converted(tmp_path):
    text = """g (float[4,8] x, bool c) => (float[4,8] y) { h = Abs(x)
        y = If(c) <then_branch = t () => (float[4,8] a) { a = Neg(h) },
                   else_branch = e () => (float[4,8] b) { s = Mul(h, h) b = Sqrt(s) }> }"""
    result = repair(tmp_path, text, {"x": 400 * X, "c": np.array(True)})
    assert result.kept_nodes == ("Mul_s", "Sqrt_b")
    assert "None of the search's inputs" in result.record["changes"][0]["why"]


def test_open_sizes_are_also_tried_larger(tmp_path):
    text = """g (float[H,W] x) => (float[H,W] y) {
        n = Size(x) count = Cast<to = 1>(n) a = Neg(x) y = Div(a, count) }"""
    result = repair(tmp_path, text, RNG.uniform(1e3, 2e3, (160, 160)).astype("f"))
    assert result.kept_nodes == ("Div_y",)
    assert "tried up to H = 320, W = 320" in (result.folder / "report.md").read_text()


def test_the_default_tolerance_is_no_leave_for_every_element_to_be_far_off(tmp_path):
    text = """g (float[4,8] x) => (float[4,8] y) <float k = {40}> {
        a = Add(x, k) b = Sub(a, k) y = Neg(b) }"""
    result = repair(tmp_path, text, 1 + X / 10, "bf16")
    assert result.kept_nodes == ("Add_a", "Sub_b")
    average, most = map(float, re.findall(r"by ([\d.]+)%", result.record["after"]))
    assert 0.05 < average < most <= 100 * 2**-8


def convolution():
    model = parse(
        """g (float[N,2,6,6] x) => (float[N,3] y) {
        c = Conv(x, w) r = Relu(c) f = Flatten(r) y = Gemm(f, v) }""",
        opset=11,
    )
    for name, shape in (("w", (4, 2, 3, 3)), ("v", (64, 3))):
        weight = np.random.default_rng(1).uniform(0, 1, shape).astype("f")
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    return model, np.random.default_rng(2).uniform(0, 1, (2, 2, 6, 6)).astype("f")


@pytest.mark.parametrize(("to", "opset", "code"), [("bf16", 22, 16), ("int8", 13, 3)])
def test_a_convolution_of_an_old_opset_is_converted(tmp_path, to, opset, code):
    model, x = convolution()
    result = repair(tmp_path, model, x, to, keep="Gemm_y")
    written = onnx.load(result.model_path)
    assert written.opset_import[0].version == opset
    assert [t.data_type for t in written.graph.initializer if len(t.dims) == 4] == [code]
    share = result.record["conversion"]["multiply_adds_kept"]
    assert share == pytest.approx(64 * 3 / (64 * 3 + 64 * 18))


def test_a_backend_that_needs_more_gets_more(tmp_path):
    def simulated(model, feeds):
        """Its Tanh is wrong in float16."""
        inferred = onnx.shape_inference.infer_shapes(model).graph
        halves = {i.name for i in inferred.value_info if i.type.tensor_type.elem_type == 10}
        for node in model.graph.node:
            if node.op_type == "Tanh" and node.output[0] in halves:
                node.op_type = "Sin"
        return ReferenceEvaluator(model).run(None, feeds)

    result = repair(tmp_path, NORM % "2", backend=simulated)
    assert result.kept_nodes == ("Tanh_a",)


def test_a_reference_that_differs_a_little_is_no_overflow(tmp_path):
    def reference(model, feeds):
        return [1.002 * each for each in ReferenceEvaluator(model).run(None, feeds)]

    assert len(repair(tmp_path, NORM % "1000", reference=reference).kept_nodes) == 4


def test_a_backend_that_cannot_run_it_means_no_model(tmp_path):
    result = repair(tmp_path, NORM % "2", to="bf16", backend="ort")
    assert not result.repaired and "cannot run it" in result.record["reason"]
    assert sorted(each.name for each in result.folder.iterdir()) == ["repair.json", "report.md"]


def test_a_tolerance_that_nothing_meets_means_no_model(tmp_path):
    result = repair(tmp_path, NORM % "2", rtol=1e-7, atol=0)
    assert result.model_path is None and result.record["tried"]


def test_a_set_that_was_held_back_joins_the_search_if_it_fails(tmp_path):
    text = "g (float[4,8] x) => (float[4,8] y) { s = Mul(x, x) r = Sqrt(s) y = Neg(r) }"
    result = repair(tmp_path, text, [{"x": X * scale} for scale in (1, 2, 3, 500)])
    assert result.kept_nodes == ("Mul_s", "Sqrt_r")
    assert len(result.record["unseen_inputs"]) == 4


def test_a_model_that_draws_numbers_is_compared_on_the_same_draws(tmp_path):
    text = "g (float[4,8] x) => (float[4,8] y) { n = RandomNormalLike(x) y = Add(x, n) }"
    result = repair(tmp_path, text)
    assert (result.repaired, result.kept_nodes) == (True, ())
    assert b"seed" not in result.model_path.read_bytes()


def test_a_limit_gives_a_larger_repair_that_resuming_shrinks(tmp_path):
    text = """g (float[4,8] x) => (float[4,8] y) <float k = {900}> {
        a = Mul(x, k) b = Neg(a) c = Sin(b) d = Tanh(c) y = Neg(d) }"""
    first = repair(tmp_path, text, max_checks=1)
    assert first.repaired and first.record["stopped"]
    second = repair(tmp_path, text, resume=True)
    assert set(second.kept_nodes) < set(first.kept_nodes) and not second.record["stopped"]
    unbroken = repair(tmp_path, text, overwrite=True)
    assert second.record["changes"] == unbroken.record["changes"]


@pytest.mark.parametrize(
    ("text", "x", "said"),
    [
        ("g (float16[4,8] x) => (float16[4,8] y) { y = Neg(x) }", X.astype("e"), "float32 model"),
        ("g (int64[1] x) => (int64[1] y) { y = Neg(x) }", np.array([1]), "no node in float32"),
        ("g (float[4,8] x) => (float[4,8] y) { y = Sqrt(x) }", -1 - abs(X), "all NaN"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, text, x, said):
    with pytest.raises(reducer.InputError, match=said):
        repair(tmp_path, text, x)
    assert not (tmp_path / "out").exists()
