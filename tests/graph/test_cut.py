import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reducer.graph import walk
from reducer.graph.cut import CutStyle, cut, expose, sever
from tests.graphs import assert_valid, evaluate, make_case, parse, random_graph, record

DYNAMIC = """
g (float[N,4] x) => (float[N,4] y) {
    a = Relu(x)
    shape = Shape(a)
    b = Neg(a)
    y = Reshape(b, shape)
}"""


@given(seed=st.integers(0, 10_000), style=st.builds(CutStyle, *[st.booleans()] * 5), data=st.data())
def test_any_node_set_cuts_to_a_valid_model_with_the_recorded_values(
    tmp_path_factory, seed, style, data
):
    recording = record(make_case(random_graph(seed, 30), tmp_path_factory.mktemp("store")))
    keep = data.draw(st.sets(st.sampled_from(recording.flow.operations), min_size=1))
    piece = cut(recording, keep, style)
    assert_valid(piece)
    assert {node.name for node in piece.model.graph.node if not walk.is_constant(node)} == keep
    for name, value in evaluate(piece).items():
        np.testing.assert_allclose(value, recording.value(name), rtol=1e-5, atol=1e-6)


def dims(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


@pytest.mark.parametrize(("symbolic", "expected"), [(True, ["N", 4]), (False, [3, 4])])
def test_symbolic_sizes_reach_an_inner_cut_on_request(tmp_path, symbolic, expected):
    recording = record(make_case(parse(DYNAMIC), tmp_path))
    piece = cut(recording, ["Neg_b"], CutStyle(symbolic=symbolic))
    assert dims(piece.model.graph.input[0]) == expected


@pytest.mark.parametrize(("constant", "fed"), [(True, ["b"]), (False, ["b", "shape"])])
def test_a_computed_shape_is_cut_either_way(tmp_path, constant, fed):
    recording = record(make_case(parse(DYNAMIC), tmp_path))
    assert list(cut(recording, ["Reshape_y"], CutStyle(constant_shapes=constant)).inputs) == fed


def test_what_was_constant_stays_constant(tmp_path):
    text = "g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { k = Neg(w)\n y = Add(x, k) }"
    piece = cut(record(make_case(parse(text), tmp_path)), ["Add_y"])
    assert list(piece.inputs) == ["x"]
    assert piece.store.get(piece.model.graph.initializer[0]).tolist() == [-1, -2]


def test_sequences_and_optionals_cross_a_cut(tmp_path):
    text = """g (float[2] x) => (float[4] y, float[2] z) {
        s = SequenceConstruct(x, x)
        o = Optional(x)
        y = ConcatFromSequence<axis=0>(s)
        z = OptionalGetElement(o)
    }"""
    recording = record(make_case(parse(text), tmp_path))
    piece = cut(recording, ["ConcatFromSequence_y", "OptionalGetElement_z"])
    assert_valid(piece)
    kinds = [info.type.WhichOneof("value") for info in piece.model.graph.input]
    assert kinds == ["sequence_type", "optional_type"]
    np.testing.assert_array_equal(evaluate(piece)["y"], recording.value("y"))


def test_exposed_tensors_follow_the_original_outputs(tmp_path):
    recording = record(make_case(parse(DYNAMIC), tmp_path))
    assert expose(recording, ["b", "y", "a"]).output_names == ("y", "b", "a")


def test_a_severed_tensor_is_still_judged_but_no_longer_read(tmp_path):
    recording = record(make_case(parse(DYNAMIC), tmp_path))
    severed = sever(recording, ["a"])
    assert_valid(severed)
    assert "a" in severed.output_names
    assert all("a" not in node.input for node in severed.model.graph.node)
    np.testing.assert_array_equal(evaluate(severed)["y"], recording.value("y"))
