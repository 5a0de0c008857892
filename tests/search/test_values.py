import ml_dtypes
import numpy as np
import pytest

from reducer.graph import simple_values as forms
from reducer.graph.sources import sources_of
from reducer.search.passes.values import simplify_values
from tests.graphs import evaluate, make_case, parse
from tests.search.greedy import given_values, shrink


def absolute(x, folder):
    model = parse(f"g (float[{x.size}] x) => (float[{x.size}] y) {{ y = Abs(x) }}")
    return make_case(model, folder, {"x": x.astype("f")})


@pytest.mark.parametrize(
    ("form", "wanted"),
    [
        (forms.signs, [1, -1, 1, 0]),
        (forms.small_integers, [1, -3, 9, 0]),
        (forms.ranks, [1, -2, 3, 0]),
        (forms.two_decimals, [0.01, -31.42, 90, 0]),
    ],
)
def test_forms_keep_signs_and_special_numbers(form, wanted):
    result = form(np.array([1e-5, -31.416, 90, 0, -0.0, np.inf, np.nan]))
    np.testing.assert_array_equal(result, [*wanted, 0, np.inf, np.nan])
    assert np.signbit(result[4])


@pytest.mark.parametrize(
    "dtype",
    [bool, "u1", "i8", "u8", "f2", "c8", ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.float8_e5m2],
)
def test_forms_keep_every_type_and_shape(dtype):
    for array in (np.array([[7, 3, 0]]).astype(dtype), np.array(5).astype(dtype)):
        for form in (forms.zeros, forms.ones, forms.signs, forms.small_integers, forms.ranks):
            assert isinstance(result := form(array), np.ndarray)
            assert (result.dtype, result.shape) == (array.dtype, array.shape)


def test_texts_become_letters_that_are_equal_where_the_texts_were():
    assert forms.ranks(np.array(["cat", "dog", "cat"], object)).tolist() == ["a", "b", "a"]


def test_the_one_negative_element_is_all_that_is_left(tmp_path):
    x = np.random.default_rng(0).uniform(1, 2, 726)
    x[400] = -0.37
    outcome = shrink(absolute(x, tmp_path), [simplify_values], lambda c: c.feeds()["x"].min() < 0)
    assert outcome.case.feeds()["x"].tolist() == [0] * 400 + [-1] + [0] * 325
    assert outcome.checks < 40


def test_a_value_that_must_stay_exact_stays_alone(tmp_path):
    x = np.random.default_rng(0).uniform(1, 2, 500).astype("f")
    outcome = shrink(absolute(x, tmp_path), [simplify_values], lambda c: x[77] in c.feeds()["x"])
    assert np.flatnonzero(outcome.case.feeds()["x"]).tolist() == [77]
    assert outcome.checks < 60


def test_shapes_stay_indices_stay_in_range_and_scales_are_not_zero(tmp_path):
    model = parse("""g (int8[1,6] x) => (float[2,3] y)
        <int64[1] a = {2}, int64[1] b = {3}, int64[1] i = {-1}, float scale = {0.37}> {
        d = DequantizeLinear(x, scale)  g = Gather(d, i)
        s = Concat<axis=0>(a, b)  y = Reshape(g, s) }""")
    small = shrink(make_case(model, tmp_path), [simplify_values]).case
    values = {name: value.tolist() for name, value in given_values(small).items()}
    assert values == {"x": [[0] * 6], "a": [2], "b": [3], "i": [0], "scale": 1}


def test_constants_in_bodies_and_items_of_sequences_are_reached(tmp_path):
    model = parse("""g (seq(float[2]) s, bool c) => (float[2] y) {
        x = ConcatFromSequence<axis=0>(s)
        y = If(c) <
            then_branch = t () => (float[2] a) { k = Constant<value_float=0.731>()  a = Add(x, k) },
            else_branch = e () => (float[2] b) <float w = {7.25}> { b = Add(x, w) }> }""")
    case = make_case(model, tmp_path, {"s": [np.array([0.3, 1.7], "f")], "c": np.array(True)})
    small = shrink(case, [simplify_values]).case
    values = [small.store.get(source.tensor).tolist() for source in sources_of(small)]
    assert values == [[0, 0], False, 1, 1]
    assert evaluate(small)["y"].tolist() == [1, 1]


def test_no_value_makes_a_loop_endless(tmp_path):
    model = parse("""g (float x, float step) => (float y) <bool go = {1}, float top = {7.5}> {
        y = Loop("", go, x) <body = b (int64 i, bool c, float a) => (bool d, float o) {
            o = Add(a, step)  d = Less(o, top) }> }""")

    def far_to_go(case):
        values = given_values(case)
        assert values["step"] > 0 or values["x"] >= values["top"]
        return values["top"] - values["x"] > 5

    case = make_case(model, tmp_path, {"x": np.array(0.3, "f"), "step": np.array(1.3, "f")})
    assert given_values(shrink(case, [simplify_values], far_to_go).case)["step"] == 1


def test_a_shape_that_follows_from_values_is_declared_anew_and_is_never_empty(tmp_path):
    model = parse("g (float[4] x) => (int64[1,4] y) { y = NonZero(x) }")
    small = shrink(make_case(model, tmp_path), [simplify_values]).case
    assert small.feeds()["x"].tolist() == [1, 0, 0, 0]
    assert [dim.dim_value for dim in small.model.graph.output[0].type.tensor_type.shape.dim] == [
        1,
        1,
    ]


def test_a_small_whole_exponent_stays(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) <float e = {4}> { y = Pow(x, e) }")
    assert given_values(shrink(make_case(model, tmp_path), [simplify_values]).case)["e"] == 4
