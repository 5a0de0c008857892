"""The search keeps to the user's failure, whatever else it meets on the way."""

import numpy as np
import pytest

from reducer.search.events import Tried
from tests.graphs import chain, evaluate, parse
from tests.search.in_process import healthy, search, simulated


@pytest.mark.parametrize("own", ["wrong", "error"])
def test_an_error_that_shrinking_brings_is_listed_and_not_followed(tmp_path, own):
    def backend(model, feeds):
        if all(node.name != "n150" for node in model.graph.node):
            raise RuntimeError("the scheduler is confused")
        return simulated(when="n149>n150", fault=own)(model, feeds)

    found = search(chain(200), backend, tmp_path)
    assert found.names == ["n149", "n150"]
    assert ["confused" in str(each) for each in found.driver.other_failures.values()] == [True]


def test_a_mismatch_that_only_cuts_bring_is_not_followed(tmp_path):
    def backend(model, feeds):
        fed_at_a_cut = any(info.name == "t179" for info in model.graph.input)
        return simulated(when="n50", **({"when2": "n180"} if fed_at_a_cut else {}))(model, feeds)

    assert search(chain(240), backend, tmp_path, only=["grow", "delete"]).names == ["n50"]


def test_of_two_bugs_one_is_kept_whole(tmp_path):
    found = search(chain(200), simulated(when="n30>n31", when2="n160>n161"), tmp_path)
    assert found.names in (["n30", "n31"], ["n160", "n161"])


def test_an_unsupported_operator_reduces_to_that_operator(tmp_path):
    found = search(chain(200, {77: "Erf"}), simulated(when="Erf", fault="unsupported"), tmp_path)
    assert found.names == ["n77"]
    assert found.driver.state.signature.failure.unsupported


def test_an_error_may_end_as_the_wrong_shape_behind_it(tmp_path):
    def backend(model, feeds):
        operators = [node.op_type for node in model.graph.node]
        if "Sin" in operators and "Cos" in operators:
            raise RuntimeError("shapes do not match")
        results = healthy(model, feeds)
        return [each.reshape(1, *each.shape) for each in results] if "Sin" in operators else results

    found = search(chain(50, {20: "Sin", 21: "Cos"}), backend, tmp_path)
    assert found.names == ["n20"]
    assert found.driver.state.signature.failure.wrong[0].category == "shape"


def test_nan_further_down_is_traced_to_the_wrong_value_that_makes_it(tmp_path):
    text = "g (float[2] x) => (float[2] y) { a = Sin(x)\n b = Neg(a)\n y = Sqrt(b) }"
    found = search(parse(text), simulated(when="Sin"), tmp_path, {"x": np.array([-0.3, -0.4], "f")})
    assert found.names == ["Sin_a"]


def test_undefined_behaviour_is_never_brought_in(tmp_path):
    text = """g (float[2] x, float[2] d) => (float[2] y) {
        q = Div(x, d)\n i = Cast<to=6>(q)\n y = Cast<to=1>(i) }"""
    feeds = {"x": np.array([7.9, 9.1], "f"), "d": np.array([1.5, 2.5], "f")}

    def backend(model, given):  # wrong whatever the values, so that only the gate can refuse
        whole = len(model.graph.node) == 3
        return [np.full_like(each, 77) if whole else each for each in healthy(model, given)]

    found = search(parse(text), backend, tmp_path, feeds)
    assert np.isfinite(evaluate(found.case)["q"]).all()
    reasons = [event.verdict.reason for event in found.events if isinstance(event, Tried)]
    assert any("brings in" in reason for reason in reasons)


def test_a_difference_that_allclose_sees_stays_one(tmp_path):
    def backend(model, feeds):  # one percent off: invisible to allclose on small values
        wrong = any(node.op_type == "Sinh" for node in model.graph.node)
        return [each * np.float32(1.01 if wrong else 1) for each in healthy(model, feeds)]

    text = "g (float[2] x) => (float[2] y) <float k = {5000}> { a = Sinh(x)\n y = Mul(a, k) }"
    feeds = {"x": np.array([0.001, 0.002], "f")}
    case = search(parse(text), backend, tmp_path, feeds, only=["delete"]).case
    assert case.nodes == 2
    case = search(parse(text), backend, tmp_path, feeds).case
    got, expected = (side(case.copy_model(), case.feeds())[0] for side in (backend, healthy))
    assert case.nodes == 1
    assert not np.allclose(got, expected, rtol=1e-3, atol=1e-3)
