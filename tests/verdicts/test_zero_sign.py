"""Where only the sign of a zero differs, that is what is said."""

import numpy as np
import pytest

from tests.verdicts.sides import check, reduce, said, simulated

pytestmark = pytest.mark.slow

ZEROS = {"x": np.float32([0, 0])}


def test_outputs_that_differ_only_so_agree():
    model = "g (float[2] x) => (float[2] y) { y = Neg(x) }"
    found = check(model, simulated("swap=Neg>Abs"), ZEROS)
    assert found.status == "agrees"
    assert "Only the sign of some zeros differs" in said(found)


def test_the_node_that_loses_the_sign_is_the_cause(tmp_path):
    model = "g (float[2] x) => (float[2] y) { a = Neg(x)\n y = Reciprocal(a) }"
    result = reduce(model, simulated("swap=Neg>Abs"), tmp_path, ZEROS, skip=["values"])
    assert "Neg_a is wrong only in the sign of a zero" in result.record["cause"]["summary"]
