"""Generated values go where bugs are: to ties, and to tiny and large magnitudes."""

import numpy as np
import pytest

from tests.files.test_generation import model_of


def drawn(reader, model, name="x", **options):
    return [values[name] for values in reader.values(model, **options)]


@pytest.mark.parametrize("declared", ["float", "float16", "double"])
def test_tiny_and_large_values_come_last_and_are_marked(reader, declared):
    sets = reader.sets(model_of(f"{declared}[500] x", "y = Neg(x)"))
    assert [each.extreme for each in sets] == [False] * 4 + [True] * 2
    *ordinary, tiny, large = (np.abs(reader.arrays(each.case.inputs)["x"]) for each in sets)
    assert 0 < tiny.max() < 0.005 and np.median(large) > 50
    assert all(0.9 < each.max() < 15 for each in ordinary)
    assert "tiny" in sets[-2].origin and "large" in sets[-1].description
    assert len({each.description for each in sets}) == 6


def test_one_set_has_halves_zeros_and_repeats(reader):
    wanted = {-1.5, -0.5, 0, 0.5, 1.5, 2.5}
    assert any(wanted <= set(x) for x in drawn(reader, model_of("float[200] x", "y = Round(x)")))


@pytest.mark.parametrize(
    ("body", "constant", "tie"),
    [
        ("y = Less(x, k)", 0.3, 0.3),
        ("y = QuantizeLinear(x, k)", 1 / 64, 2.5 / 64),
        ("y = ThresholdedRelu<alpha = 0.7>(x)", 0, 0.7),
    ],
)
def test_values_meet_the_ties_of_their_reader(reader, body, constant, tie):
    model = model_of("float[400] x", body, k=np.float32(constant))
    assert any(np.float32(tie) in x for x in drawn(reader, model))


def test_token_models_get_no_further_sets(reader):
    sets = reader.sets(model_of("int64[B,S] x", "y = Gather(t, x)", t=(50, 2)))
    assert len(sets) == 4 and not any(each.extreme for each in sets)
    assert sets[0].description == "random values, in shape [2,8]"


def test_settings_and_ranges_are_never_extreme(reader):
    model = model_of("float[99] x, float[1] s, float[99] r", "a = Add(x, s) y = Add(a, r)")
    for values in reader.values(model, ranges={"r": (2, 3)})[-2:]:
        assert 0.1 <= values["s"][0] <= 1 and 2 <= values["r"].min() <= values["r"].max() <= 3
    ranged = reader.sets(model_of("float[99] x", "y = Neg(x)"), ranges={"x": (2, 3)})
    assert not any(each.extreme for each in ranged)


def test_a_logarithm_gets_tiny_and_large_positive_values(reader):
    *_, tiny, large = drawn(reader, model_of("float[99] x", "y = Log(x)"))
    assert 0 < tiny.min() < tiny.max() < 0.005 and large.min() > 0 and large.max() > 100
