"""Generated inputs: ONNX Runtime must accept them, and they must mean something."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from reducer.errors import InputError
from tests.files.mutate import VARIED
from tests.graphs import evaluate, parse


def model_of(inputs, body, **weights):
    """Weights are given as arrays, or as the shape of an array of ones."""
    model = parse(f"g ({inputs}) => (y) {{ {body} }}")
    for name, value in weights.items():
        array = np.ones(value, "f") if isinstance(value, tuple) else np.array(value)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def outputs(reader, model):
    cases = [each.case for each in reader.sets(model)]
    return [evaluate(case) for case in cases]


VALID = {
    "index behind moves": model_of(
        "int32[B,S] x",
        "a = Cast<to = 7>(x) b = Transpose(a) c = Add(b, two) y = Gather(t, c)",
        t=(3, 4),
        two=2,
    ),
    "index into a computed table": model_of(
        "int64[40] x, float[5,2] t", "n = Neg(t) y = Gather<axis = 1>(n, x)"
    ),
    "index of two tables": model_of(
        "int64[40] x", "a = Gather(t, x) b = Gather(u, x) y = Add(a, b)", t=(90,), u=(3,)
    ),
    "index in a body": model_of(
        "int64[40] x, bool c",
        "y = If(c) <then_branch = p () => (float[40] a) { a = Gather(t, x) },"
        "else_branch = q () => (float[40] b) { b = Gather(t, x) }>",
        t=(2,),
    ),
    "gather nd": model_of("int64[20,2] x", "y = GatherND(t, x)", t=(5, 2)),
    "reshape": model_of("float[2,3,4] x, int64[2] s", "y = Reshape(x, s)"),
    "expand": model_of("float[3,1] x, int64[3] s", "y = Expand(x, s)"),
    "slice": model_of(
        "float[5,5] x, int64[2] a, int64[2] b, int64[2] c, int64[2] d", "y = Slice(x, a, b, c, d)"
    ),
    "top k": model_of("float[3,2] x, int64[1] k", "y, i = TopK(x, k)"),
    "split": model_of("float[7] x, int64[2] s", "y, z = Split(x, s)"),
    "squeeze": model_of("float[3,1] x, int64[1] a", "y = Squeeze(x, a)"),
    "resize": model_of("float[1,1,2,2] x, float[4] s", "y = Resize(x, , s)"),
    "integer divisor": model_of("int32[99] x, int32[99] d", "y = Div(x, d)"),
    "lstm lengths": model_of(
        "float[3,20,F] x, int32[20] n",
        "y = LSTM<hidden_size = 1>(x, w, r, , n)",
        w=(1, 4, 7),
        r=(1, 4, 1),
    ),
    "size set by a weight": model_of("float[N,K] x", "a = Relu(x) y = MatMul(a, w)", w=(13, 2)),
    "channels set by a weight": model_of("float[?,?,?,?] x", "y = Conv(x, w)", w=(1, 5, 3, 3)),
    "sizes that must agree": model_of("float[A,B] x, float[C,D] z", "y = MatMul(x, z)"),
    "size set by a reshape": model_of(
        "float[A,6] x, float[B,6] z", "a = Add(x, z) y = Reshape(a, s)", s=[66]
    ),
    "window wider than the default": model_of("float[1,1,T] x", "y = Conv(x, w)", w=(1, 1, 400)),
    "strings": model_of("string[3] x", "y = Identity(x)"),
    "varied": parse(VARIED),
}


@pytest.mark.parametrize("name", VALID)
def test_every_draw_runs(reader, name):
    results = outputs(reader, VALID[name])
    assert len(results) > 1 and None not in results


def test_indices_cover_their_table_also_within_a_function(reader):
    model = model_of("int64[2000] x", "y = local.Look(t, x)", t=(50, 2))
    header = '<domain: "local", opset_import: ["": 18]>'
    model.functions.append(
        onnx.parser.parse_function(header + "Look (a, b) => (c) { c = Gather(a, b) }")
    )
    model.opset_import.append(helper.make_opsetid("local", 1))
    for values in reader.values(model):
        assert set(values["x"]) == set(range(50))


def test_scatter_indices_do_not_collide(reader):
    model = model_of(
        "int64[4,6] x, float[4,6] u", "y = ScatterElements<axis = 1>(t, x, u)", t=(4, 6)
    )
    for values in reader.values(model):
        assert (np.sort(values["x"]) == np.arange(6)).all()


def test_masks_are_mostly_ones_with_padding_at_the_end(reader):
    model = model_of("int64[B,S] m", "f = Cast<to = 1>(m) y = Sub(one, f)", one=np.float32(1))
    masks = [values["m"] for values in reader.values(model)]
    for mask in masks:
        assert set(mask.flat) <= {0, 1} and mask.mean() >= 0.75 and (np.diff(mask) <= 0).all()
    assert {bool(mask.all()) for mask in masks} == {False, True}


def test_lengths_fit_the_padded_batch(reader):
    for values in reader.values(VARIED):
        assert values["n"].min() >= 1 and values["n"].max() == values["ids"].shape[1]


def test_roots_get_positive_values_in_all_draws_but_one(reader):
    model = model_of("float[50] x", "t = Transpose(x) y = Sqrt(t)")
    assert [at for at, v in enumerate(reader.values(model)) if (v["x"] <= 0).any()] == [2]


def test_a_flag_takes_both_values_and_repeats_are_dropped(reader):
    assert sorted(bool(v["c"]) for v in reader.values(model_of("bool c", "y = Not(c)"))) == [
        False,
        True,
    ]


def test_sizes_agree_by_name_and_vary(reader):
    model = model_of("float[B,S] x, float[B,P] p, float[B,T] m", "y = Neg(x)")
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = "P + S"
    draws = reader.values(model)
    for v in draws:
        assert v["m"].shape == (len(v["x"]), v["x"].shape[1] + v["p"].shape[1])
        assert len(v["x"]) == len(v["p"]) and v["x"].shape[1] > 1
    assert len({v["x"].shape for v in draws}) == 6 and 1 in {len(v["x"]) for v in draws}


def test_given_shapes_and_values_bind_the_other_inputs(reader):
    model = model_of("float[B,S] x, float[B,S] z", "y = Neg(x)")
    for draws in (
        reader.values(model, shapes={"x": (7, 0)}),
        reader.values(model, {"x": np.ones((7, 0), "f")}),
    ):
        assert {v["z"].shape for v in draws} == {(7, 0)}


def test_the_seed_decides(reader):
    first, again, other = (reader.sets(VARIED, seed=seed) for seed in (3, 3, -3))
    assert [each.case.digest for each in first] == [each.case.digest for each in again]
    assert first[0].case.inputs != other[0].case.inputs
    assert (
        first[1].origin == "generated from seed 3 (positive values up to 1, in shape [1,2,64,64])"
    )


@pytest.mark.parametrize("data_type", sorted(helper.get_all_tensor_dtypes()))
def test_every_element_type(reader, data_type):
    model = model_of("float[64] x", "y = Identity(x)")
    model.graph.input[0].type.tensor_type.elem_type = data_type
    for each in reader.sets(model):
        array = reader.arrays(each.case.inputs)["x"]
        assert each.case.inputs["x"].data_type == data_type and len(set(array.tolist())) > 1
        assert data_type == TensorProto.STRING or np.isfinite(array.astype(complex)).all()


def test_optionals_are_sometimes_empty(reader):
    draws = reader.values(model_of("optional(seq(float[2])) x", "y = OptionalHasElement(x)"))
    assert [v["x"] and len(v["x"]) for v in draws] == [3, 3, None, 3, 3, 3]


@pytest.mark.parametrize(
    ("declared", "low", "high"),
    [
        ("int64", 97, 100),
        ("int64", 2**63 - 2, 2**63 - 1),
        ("float", -3e38, 3e38),
        ("bfloat16", 0.1, 0.11),
        ("bool", 0, 0),
    ],
)
def test_ranges(reader, declared, low, high):
    model = model_of(f"{declared}[500] x", "y = Gather(t, x)", t=(2,))
    for values in reader.values(model, ranges={"x": (low, high)}):
        drawn = values["x"].tolist()
        assert low <= min(drawn) <= max(drawn) <= high
        assert max(drawn) - min(drawn) >= 0.8 * (high - low)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"shapes": {"z": (1,)}}, "no input 'z'"),
        ({"shapes": {"x": (1, 4)}}, r"declares uint8\[N,3\]"),
        ({"shapes": {"x": (10**12, 3)}}, "the limit is 2 GiB"),
        ({"ranges": {"z": (0, 1)}}, "no input 'z'"),
        ({"ranges": {"x": (0, 256)}}, "0 to 255"),
        ({"ranges": {"x": (0.2, 0.8)}}, "no whole number"),
    ],
)
def test_bad_steering(reader, options, told):
    with pytest.raises(InputError, match=told):
        reader.sets(model_of("uint8[N,3] x", "y = Identity(x)"), **options)


@pytest.mark.parametrize(
    ("declared", "told"),
    [
        ("float[1000000,1000000]", "the limit is 2 GiB"),
        ("sparse_tensor(float[2])", "cannot be generated"),
    ],
)
def test_inputs_that_cannot_be_generated(reader, declared, told):
    with pytest.raises(InputError, match=f"^modèle 1.onnx: .*{told}"):
        reader.sets(model_of(f"{declared} x", "y = Identity(x)"))
