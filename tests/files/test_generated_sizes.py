"""Open sizes are chosen to fit together."""

from itertools import pairwise

import pytest

from reducer.inputs.expressions import parse_expression
from tests.files.test_generation import model_of
from tests.graphs import evaluate

# As in a Llama export, the mask is indexed by computed positions, which inference cannot follow.
DECODER = """
    e = Gather(table, ids) u = Unsqueeze(e, one) new = Concat<axis = 1>(u, u)
    keys = Concat<axis = -2>(cache, new)
    s = Shape(keys) n = Gather(s, two) at = Range(zero, n, step)
    y = Gather<axis = 1>(attention_mask, at)
"""
WEIGHTS = {"table": (9, 16), "one": [1], "two": 2, "zero": 0, "step": 1}


def named(model, **dims):
    for info in model.graph.input:
        for dim, name in zip(info.type.tensor_type.shape.dim, dims.get(info.name, ())):  # noqa: B905
            dim.dim_param = name
    return model


def decoder(total):
    inputs = "int64[B,S] ids, int64[B,T] attention_mask, float[B,2,P,16] cache"
    return named(model_of(inputs, DECODER, **WEIGHTS), attention_mask=("B", total))


def tried(reader, model, **options):
    """The shapes of each set, and how many sets ONNX Runtime refused on the way."""
    refused = []

    def runs(inputs):
        refused.append(evaluate(inputs.case) is None)
        return not refused[-1]

    sets = reader.sets(model, runs=runs, **options)
    refusals = sum(refused)
    assert all(map(runs, sets))
    return [
        {name: tuple(h.dims) for name, h in each.case.inputs.items()} for each in sets
    ], refusals


@pytest.mark.parametrize("total", ["total", "", "P + 1", "P + S"])
def test_a_decoders_mask_covers_its_cache_and_its_tokens(reader, total):
    sets, refusals = tried(reader, decoder(total))
    assert refusals == 0
    for each in sets:
        assert each["attention_mask"][1] == each["cache"][2] + each["ids"][1]
    assert {each["ids"][1] == 1 for each in sets} == {False, True}


@pytest.mark.parametrize("given", [{"attention_mask": (1, 12)}, {"ids": (1, 3)}])
def test_a_given_shape_takes_part_in_the_sum(reader, given):
    for each in tried(reader, decoder("total"), shapes=given)[0]:
        assert each["attention_mask"][1] == each["cache"][2] + each["ids"][1]
        assert given.items() <= each.items()


# `hidden` has the shape of `x`, but shape inference cannot tell.
HIDDEN = "s = Shape(x) a = Abs(s) hidden = Reshape(x, a) "
FITTING = {
    "a sum without a cache": model_of(
        "float[A] x, float[B] z, float[C] w",
        HIDDEN + "j = Concat<axis = 0>(hidden, z) y = Add(j, w)",
    ),
    "equal sizes": model_of("float[N,A] x, float[N,B] z", HIDDEN + "y = Add(hidden, z)"),
    "a multiple": model_of("float[N,T] x", "y = Reshape(x, t)", t=[0, -1, 7]),
    "a hidden multiple": model_of("float[T] x", HIDDEN + "y = Reshape(hidden, t)", t=[-1, 3, 5]),
    "an even batch": model_of("float[N,3] x", HIDDEN + "y = Reshape(hidden, t)", t=[2, -1, 3]),
    "patches": model_of("float[1,3,H,W] x", "y = SpaceToDepth<blocksize = 14>(x)"),
    "a wide window": model_of("float[1,1,T] x", "y = Conv(x, w)", w=(1, 1, 400)),
}


@pytest.mark.parametrize("name", FITTING)
def test_sizes_that_fit_are_found_and_vary(reader, name):
    sets, _ = tried(reader, FITTING[name])
    assert sum(before != after for before, after in pairwise(sets)) >= 3


@pytest.mark.parametrize("declared", ["N,4", "1,T", "1,3,H,W", "N,3,8,8"])
def test_consecutive_sets_differ_in_shape(reader, declared):
    sets, _ = tried(reader, model_of(f"float[{declared}] x", "y = Neg(x)"))
    assert len(sets) == 6 and all(before != after for before, after in pairwise(sets))


def test_a_model_that_takes_nothing_is_not_tried_for_long(reader):
    asked = []
    model = model_of("float[N,A] x, float[N,B] z, float[N,C] w", "y = Neg(x)")
    assert len(reader.sets(model, runs=asked.append)) == 6
    assert len(asked) <= 16 + 5 * 3


@pytest.mark.parametrize(
    ("formula", "size"),
    [
        ("2*T", lambda t: 2 * t),
        ("((T - 1)//2) + 1", lambda t: (t - 1) // 2 + 1),
        ("floor(T/2)", lambda t: t // 2),
        ("Max(6, T)", lambda t: max(6, t)),
        ("T**2", lambda t: t * t),
    ],
)
def test_a_size_named_by_a_formula_is_computed_or_solved(reader, formula, size):
    model = named(model_of("float[T] x, float[U] z", "y = Neg(x)"), z=[formula])
    for each in tried(reader, model)[0] + tried(reader, model, shapes={"z": (36,)})[0]:
        assert each["z"][0] == size(each["x"][0])


def test_a_formula_may_name_a_size_that_no_input_has(reader):
    model = named(model_of("float[A] x, float[B] z", "y = Neg(x)"), x=["7*k"], z=["batch-size"])
    for each in tried(reader, model)[0]:
        assert each["x"][0] % 7 == 0 and each["z"][0] > 0


@pytest.mark.parametrize("name", ["batch", "batch size", "f(x)", "'a'*2", "(" * 500, "a\0+1", "3"])
def test_other_names_are_no_formulas(name):
    assert parse_expression(name) is None


@pytest.mark.parametrize("name", ["n//0", "n**n**n**n", "1 - n", "min()"])
def test_a_formula_may_give_no_size(name):
    assert parse_expression(name).value({"n": 9}) is None
