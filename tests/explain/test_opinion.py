import numpy as np
import pytest

from reducer.explain.opinion import Opinion, in_float64, third_opinion
from tests.explain.simulated import bench, planted
from tests.graphs import assert_valid, evaluate, make_case, parse

MODEL = parse("g (float[2] x) => (float[2] y) <float k = {0.1}> {a = Mul(x, k) y = Sin(a)}")
X = {"x": np.array([1, 2], "f")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "reference", "supports", "precision", "words"),
    [
        (planted(when="Sin"), None, "reference", "float64", "agrees with the reference"),
        (planted(), planted(when="Sin"), "backend", "float64", "reference may be the wrong one"),
        (planted(when="Mul"), planted(when="Sin"), "neither", "native", "differs from both"),
        (planted(when="Sin"), "onnx-reference", "unavailable", None, "is itself the reference"),
        ("onnx-reference", planted(when="Sin"), "unavailable", None, "is itself the backend"),
    ],
)
def test_which_side_it_supports(backend, reference, supports, precision, words):
    with bench(MODEL, X, backend=backend, reference=reference) as (checker, found):
        got = next(checker.runs(found.case)).values
        opinion = third_opinion(checker, found.case, found.signature.failure, got)
    assert (opinion.supports, opinion.precision) == (supports, precision)
    assert words in opinion.summary


@pytest.mark.slow
def test_of_a_fault_it_says_only_that_it_runs_the_model():
    with bench(MODEL, X, backend=planted(when="Sin", fault="unsupported")) as (checker, found):
        opinion = third_opinion(checker, found.case, found.signature.failure, {})
    assert opinion == Opinion("reference", "native", "onnx.reference runs the model.")


@pytest.mark.slow
def test_it_has_no_opinion_on_a_persons_verdict():
    with bench(MODEL, X, ask=lambda *question: True) as (checker, found):
        opinion = third_opinion(checker, found.case, found.signature.failure, {})
    assert opinion.supports == "unavailable" and "no values to compare" in opinion.summary


def test_every_float_is_widened(tmp_path):
    model = parse(
        """g (float[2] x, int64[1] n) => (float[2] y) <float k = {3}> {
            c = Constant <value_float = 0.5> ()  f = Cast <to = 1> (n)
            o = ConstantOfShape <value = float[1] {1}> (n)
            s = Sum(x, k, c, f) y = Div(o, s)}"""
    )
    case = make_case(model, tmp_path, {**X, "n": np.array([2])})
    before, wide = case.model.SerializeToString(), in_float64(case)
    assert_valid(wide)
    assert evaluate(wide)["y"].tolist() == [1 / 6.5, 1 / 7.5]
    assert case.model.SerializeToString() == before


def test_a_cast_that_is_meant_to_round_is_not_widened_away(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) {h = Cast <to = 10> (x) y = Cast <to = 1> (h)}")
    assert in_float64(make_case(model, tmp_path, X)) is None
