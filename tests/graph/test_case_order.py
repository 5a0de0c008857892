import numpy as np
import pytest

from reducer.graph.case import intricacy_of
from tests.graphs import make_case, parse


def test_a_static_size_is_smaller_than_the_symbol_that_stood_for_it(tmp_path):
    text = "g (float[{0}] x) => (float[{0}] y) {{ y = Neg(x) }}"
    static, symbolic = (make_case(parse(text.format(size)), tmp_path) for size in (3, "batch"))
    assert static.elements == symbolic.elements == 6
    assert static.smaller_than(symbolic)


def test_a_constant_counts_however_it_is_spelled(tmp_path):
    case = make_case(parse("g () => (int64[2] y) { y = Constant<value_ints=[1,5]>() }"), tmp_path)
    assert case.elements == 4
    plainer = parse("g () => (int64[2] y) { y = Constant<value = int64[2] {1, 0}>() }")
    assert make_case(plainer, tmp_path).smaller_than(case)


def test_fewer_trips_are_smaller(tmp_path):
    text = """g (float x) => (float y) <int64 n = {%d}> { y = Loop(n, "", x)
        <body = b (int64 i, bool c, float a) => (bool c, float o) { o = Neg(a) }> }"""
    short, long = (make_case(parse(text % trips), tmp_path) for trips in (4, 8))
    assert short.smaller_than(long)
    assert not long.smaller_than(short)


@pytest.mark.parametrize(
    ("grade", "values"),
    [
        (0, [0]),
        (1, [1]),
        (2, [-1, 9, -9]),
        (3, [10, 0.25, -999.99]),
        (4, [-0.0, 1000, 0.125, np.nan, np.inf, -np.inf]),
    ],
)
def test_each_element_has_its_grade(grade, values):
    assert [intricacy_of(np.array(each, np.float32)) for each in values] == [grade] * len(values)
