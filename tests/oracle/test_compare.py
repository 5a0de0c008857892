import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reducer.oracle.compare import BLOCK, Tolerance, compare, median, side_by_side, typical_size
from reducer.oracle.tolerance import Tolerances
from tests.graphs import make_case, parse

DEFAULT = Tolerance()
NAN, INF = float("nan"), float("inf")


def floats(*values):
    return np.array(values, np.float32)


def test_the_outputs_of_the_public_glow_report_differ():
    report = json.loads(Path(__file__).with_name("glow-report-outputs.json").read_text())
    difference = compare(floats(*report["onnxruntime"]), floats(*report["glow"]), DEFAULT)
    assert difference.category == "values"


@pytest.mark.parametrize(
    ("expected", "got", "category"),
    [
        (floats(NAN, INF, -INF, 1), floats(NAN, INF, -INF, 1), None),
        (floats(1, 1e-7, 1), floats(1, -1e-7, 1), None),
        (floats(0.0), floats(-0.0), None),
        (floats(), floats(), None),
        (floats(1, 2), floats(1, NAN), "nonfinite"),
        (floats(INF), floats(-INF), "nonfinite"),
        (floats(INF), floats(3e38), "nonfinite"),
        (floats(1e36, 1, 1, 1), floats(1e36, 1, 1, 2), "values"),
        (floats(-1e9, -1e9, -1e9, 1), floats(-1e9, -1e9, -1e9, 2), "values"),
        (np.array([2**62]), np.array([2**62 + 1]), "values"),
        (np.array(True), np.array(False), "values"),
        (np.array(["a"], object), np.array(["a"]), None),
        (np.array(["a"], object), np.array(["b"], object), "values"),
        (np.array([1], ml_dtypes.int4), np.array([2], ml_dtypes.int4), "values"),
        (np.array([NAN], ml_dtypes.bfloat16), np.array([NAN], ml_dtypes.bfloat16), None),
        (floats(1), np.array([1.0]), "type"),
        (floats(1), np.array(1, np.float32), "shape"),
        ([floats(1), floats(2, 3)], [floats(1), floats(2, 3)], None),
        ([floats(1), floats(2, 3)], [floats(1), floats(2, 4)], "values"),
        ([floats(1)], [floats(1, 1)], "shape"),
        ([floats(1)], [], "shape"),
        (None, None, None),
        (None, floats(1), "type"),
    ],
)
def test_categories(expected, got, category):
    difference = compare(expected, got, DEFAULT)
    assert (difference and difference.category) == category


@given(pair=st.tuples(*[st.floats(-100, 100)] * 2), rtol=st.floats(0, 2), atol=st.floats(0, 50))
def test_rtol_and_atol_mean_what_they_mean_in_numpy(pair, rtol, atol):
    expected, got = map(np.array, pair)
    agrees = compare(expected, got, Tolerance(rtol, atol)) is None
    assert agrees == np.allclose(got, expected, rtol=rtol, atol=atol)


def test_the_worst_elements_are_shown_in_index_order():
    rows = side_by_side(floats(1, 1, 1, 1), floats(5, 1, 2, NAN), DEFAULT, rows=2)
    assert rows == [["[0]", "1.0", "5.0"], ["[3]", "1.0", "nan"]]


def test_the_tolerance_follows_the_narrowest_ancestor_of_each_output(tmp_path):
    text = """g (float[2] x) => (float[2] through_half, float[2] plain) {
        h = Cast<to=10>(x)\n through_half = Cast<to=1>(h)\n plain = Neg(x) }"""
    case = make_case(parse(text), tmp_path)
    assert Tolerances().for_outputs(case) == {
        "through_half": Tolerance(3e-2),
        "plain": Tolerance(1e-3),
    }
    assert Tolerances(atol=0.5).for_outputs(case)["plain"] == Tolerance(1e-5, 0.5)


@given(st.lists(st.floats(0, 1e30), min_size=1, max_size=9))
def test_the_median_is_numpys(values):
    assert median(np.array(values)) == pytest.approx(np.median(values), abs=1e-300)


def test_the_same_bits_in_another_type_or_shape_still_differ():
    zeros = np.zeros(4, np.float32)
    assert compare(zeros, zeros.view(np.int32), Tolerance()).category == "type"
    assert compare(zeros, zeros.reshape(2, 2), Tolerance()).category == "shape"


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_large_output_is_judged_in_every_element(dtype):
    rng = np.random.default_rng(0)
    expected = rng.normal(size=(700, 300)).astype(dtype).T  # not laid out in order
    got = (expected * (1 + rng.uniform(-0.03, 0.03, expected.shape))).astype(dtype)
    expected[0, :4], got[0, :4] = [NAN, INF, INF, 1], [NAN, INF, 1, INF]
    wide = expected.astype(float), got.astype(float)
    wrong = ~np.isclose(wide[1], wide[0], 0.02, 1e-3, equal_nan=True)
    assert (compare(expected, got, Tolerance(0.02, 1e-3)).wrong == wrong).all()


def test_the_typical_size_of_a_large_output_is_that_of_most_columns():
    table = np.full((2**16, 8), 0.5, "f")
    table[:, 0] = 640
    sparse = np.zeros(2**20, "f")
    sparse[[5, 77, 900_001]] = 3
    assert (typical_size(table, table), typical_size(sparse, sparse)) == (0.5, 3)


@given(st.integers(0, 10**6), st.sampled_from(["f2", "f4", "f8"]))
def test_outputs_of_several_blocks_are_compared_as_numpy_would(seed, dtype):
    rng = np.random.default_rng(seed)
    expected = rng.normal(size=(3, BLOCK - 5)).astype(dtype)
    expected.flat[rng.integers(expected.size, size=3)] = NAN, INF, 0
    got = expected.copy()
    got.flat[rng.integers(got.size, size=50)] *= rng.normal(1, 0.02, 50).astype(dtype)
    a, b = expected.astype(float), got.astype(float)
    wrong = ~np.isclose(b, a, rtol=1e-2, atol=1e-3, equal_nan=True)
    difference = compare(expected, got, Tolerance(1e-2, 1e-3))
    np.testing.assert_array_equal(difference.wrong, wrong)
    worst = np.abs(a[wrong] - b[wrong]).max()
    assert difference.summary == f"{wrong.sum()} of {a.size} elements differ, by up to {worst:.4g}"
