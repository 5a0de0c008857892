"""`--expected`: the truth comes from the framework that exported the model."""

import numpy as np
import pytest

import reducer
from tests.graphs import parse
from tests.search.in_process import healthy

NEGATION = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
X = np.float32([1, 2])


def check(model, **options):
    return reducer.check(model, backend=healthy, repeat=1, **options)


@pytest.mark.slow
def test_outputs_that_match_neither_side_are_a_failure_of_the_model(reduce):
    given = {"inputs": {"x": X}, "expected": {"y": 7 - X}}
    found = check(NEGATION, **given)
    assert (found.agrees, found.kind) == (False, "unexpected")
    assert [(each.verdict, each.max_error) for each in found.outputs] == [("differs", 7)]
    assert reduce(NEGATION, backend=healthy, repeat=1, **given).status == "unexpected"


@pytest.mark.slow
def test_a_step_that_rounding_explains_is_no_failure():
    model = parse("g (float[2] x) => (float[2] y) { a = Exp(x)\n b = Log(a)\n y = Floor(b) }")
    found = check(model, inputs={"x": X}, expected={"y": np.float32([0, 1])})
    assert found.agrees and "but for rounding" in found.notes[0]


@pytest.mark.slow
def test_one_set_of_outputs_may_belong_to_any_set_of_inputs():
    assert check(NEGATION, inputs=[{"x": 2 * X}, {"x": X}], expected={"y": -X}).agrees


@pytest.mark.slow
def test_expected_outputs_need_their_inputs():
    with pytest.raises(reducer.InputError, match="--inputs"):
        check(NEGATION, expected={"y": -X})
