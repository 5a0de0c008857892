"""Rounding is no finding, and hides none."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.graphs import make_case, parse
from tests.search.in_process import checking, diagnose, healthy, search, simulated


def last_bit_off(node_name, then=healthy):
    """A simulated backend that is right, but rounds one node's result the other way."""

    def backend(model, feeds):
        for at, node in enumerate(model.graph.node):
            if node.name == node_name:
                result, node.output[0] = node.output[0], "exact"
                model.graph.initializer.append(
                    numpy_helper.from_array(np.float32(1 - 2**-23), "ulp")
                )
                model.graph.node.insert(at + 1, helper.make_node("Mul", ["exact", "ulp"], [result]))
                break
        return then(model, feeds)

    return backend


STEP = """g (float[4] x) => (float[4] y) <float k = {3}> {
    a = Mul(x, k)\n b = Floor(a)\n c = Sin(b)\n y = Neg(c) }"""
ON_AN_EDGE = {"x": np.array([1, 0.4, 0.5, 2], "f")}


def diagnosed(text, backend, feeds, folder, **settings):
    with checking(backend, **settings) as checker:
        return diagnose(checker, make_case(parse(text), folder, feeds))


@pytest.mark.parametrize(
    ("text", "feeds", "amplifier"),
    [
        (STEP, ON_AN_EDGE, "Floor_b"),
        (
            """g (float[2] x, float[2] big) => (float[2] y) {
                a = Add(x, big)\n b = Sub(a, big)\n y = Tanh(b) }""",
            {"x": np.array([0.5, 0.25], "f"), "big": np.array([1e6, 2e6], "f")},
            "Sub_b",
        ),
        (
            """g (float[2] x) => (int64 y) <float[2] k = {2, 1}> {
                a = Mul(x, k)\n y = ArgMax<keepdims=0>(a) }""",
            {"x": np.array([1, 2], "f")},
            "ArgMax_y",
        ),
    ],
)
def test_amplified_rounding_is_named(tmp_path, text, feeds, amplifier):
    def backend(model, given):
        if amplifier == "ArgMax_y" and "a" not in [info.name for info in model.graph.output]:
            return [np.array(1)]  # the tie, broken the other way
        return last_bit_off("Mul_a", last_bit_off("Add_a"))(model, given)

    found = diagnosed(text, backend, feeds, tmp_path)
    assert (found.status, found.amplifier.node) == ("rounding", amplifier)


def test_rounding_is_reduced_on_request(tmp_path):
    found = diagnosed(STEP, last_bit_off("Mul_a"), ON_AN_EDGE, tmp_path, accept_rounding=True)
    assert found.status == "fails"


def test_a_step_that_is_wrong_away_from_its_edge_is_a_bug(tmp_path):
    feeds = {"x": np.array([0.1, 0.4, 0.5, 0.9], "f")}
    assert search(parse(STEP), simulated(when="Floor"), tmp_path, feeds).names == ["Floor_b"]


def test_a_step_that_is_wrong_exactly_on_its_edge_is_a_bug(tmp_path):
    def rounds_down_first(model, feeds):
        for at, node in enumerate(model.graph.node):
            if node.op_type == "Floor":
                model.graph.initializer.append(numpy_helper.from_array(np.float32(1e-3), "slip"))
                operand, node.input[0] = node.input[0], "lowered"
                model.graph.node.insert(at, helper.make_node("Sub", [operand, "slip"], ["lowered"]))
                break
        return healthy(model, feeds)

    assert search(parse(STEP), rounds_down_first, tmp_path, ON_AN_EDGE).names == ["Floor_b"]


@pytest.mark.parametrize("culprit", ["Sin_c", "Neg_y"])
def test_rounding_upstream_neither_hides_a_bug_nor_becomes_the_result(tmp_path, culprit):
    backend = last_bit_off("Mul_a", simulated(when=culprit))
    every_element_flips = {"x": np.array([1, 2, 3, 4], "f")}
    assert search(parse(STEP), backend, tmp_path, every_element_flips).names == [culprit]


def test_rounding_inside_a_branch_is_rounding(tmp_path):
    text = """g (bool c, float[2] x) => (float[2] y) <float k = {3}> {
        y = If(c) <then_branch = t () => (float[2] b) { a = Mul(x, k)\n b = Floor(a) },
                   else_branch = e () => (float[2] n) { n = Neg(x) }> }"""

    def backend(model, feeds):
        return [each - np.float32(1) for each in healthy(model, feeds)]

    feeds = {"c": np.array(True), "x": np.array([1, 2], "f")}
    assert diagnosed(text, backend, feeds, tmp_path).status == "rounding"


def test_a_nudge_that_breaks_some_runs_leaves_the_others_to_tell(tmp_path):
    text = """g (float[2] x, float[1] one) => (float[2] y, float[1] z)
        <float k = {3}, float[2] w = {5, 6}> {
        a = Mul(x, k)\n y = Floor(a)
        edge = Mul(one, one)\n up = Ceil(edge)\n i = Cast<to=7>(up)\n z = Gather(w, i) }"""
    feeds = {"x": np.array([1, 0.4], "f"), "one": np.ones(1, "f")}
    assert diagnosed(text, last_bit_off("Mul_a"), feeds, tmp_path).status == "rounding"


@pytest.mark.parametrize("large", [2**53 + 1, -(2**60) - 3])
def test_an_integer_that_went_through_a_double_is_a_bug(tmp_path, large):
    def backend(model, feeds):
        return [each.astype("d").astype(each.dtype) for each in healthy(model, feeds)]

    text = "g (int64[2] x) => (int64[2] y) { y = Neg(x) }"
    found = diagnosed(text, backend, {"x": np.array([large, 5])}, tmp_path)
    assert found.status == "fails"
    assert found.signature.failure.wrong[0].summary.endswith("by up to 1" if large > 0 else "to 3")


@pytest.mark.parametrize(("error", "status"), [(1e-7, "rounding"), (1e-4, "fails")])
def test_the_tail_of_a_sigmoid_is_only_as_exact_as_numbers_near_one(tmp_path, error, status):
    def backend(model, feeds):
        return [each + np.float32(error) for each in healthy(model, feeds)]

    text = "g (float[3] x) => (float[3] y) { y = Sigmoid(x) }"
    assert diagnosed(text, backend, {"x": np.float32([-13, -14, -30])}, tmp_path).status == status


def test_the_amplifier_is_the_step_and_not_a_mask_of_the_lowest_float(tmp_path):
    text = """g (float[4] x, float[4] off) => (float[4] y)
        <float k = {3}, float low = {-3.4028235e38}> {
        mask = Mul(off, low)\n a = Mul(x, k)\n b = Floor(a)\n c = Add(b, mask)\n y = Softmax(c) }"""
    feeds = ON_AN_EDGE | {"off": np.float32([0, 0, 1, 0])}
    found = diagnosed(text, last_bit_off("Mul_a"), feeds, tmp_path)
    assert (found.status, found.amplifier.node) == ("rounding", "Floor_b")


SPEECH = """g (float[3] x) => (float[n] y) <float k = {3}> {
    a = Mul(x, k) durations = Floor(a) total = ReduceSum(durations) length = Cast<to=7>(total)
    frames = ConstantOfShape(length) noise = RandomNormalLike(frames) z = Add(frames, noise)
    y = Tanh(z) }"""


@pytest.mark.parametrize(
    ("then", "status"), [(healthy, "rounding"), (simulated(when="Tanh"), "fails")]
)
def test_frozen_draws_that_no_longer_fit_are_no_error_of_the_backend(tmp_path, then, status):
    case = make_case(parse(SPEECH), tmp_path, {"x": np.float32([1, 1.5, 2.5])})
    with checking(last_bit_off("Mul_a", then), repeat=1) as checker:
        found = diagnose(checker, case)
    assert found.status == status
    assert found.signature is None or found.signature.failure.outputs == ("y",)
