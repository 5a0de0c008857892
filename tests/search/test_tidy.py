import numpy as np
from onnx import helper

from reducer.search.passes.tidy import tidy
from tests.graphs import evaluate, make_case, parse, scene_of
from tests.search.greedy import given_values, shrink


def cluttered(folder):
    model = parse("""g (float[2,3] x, float[2] unused, float[3] w) => (float[2,3] y)
        <float[3] w = {1,2,3}, float spare = {5}, float[2,3] a> {
        k = Constant<value = float[3] {4,5,6}>()  s = Constant<value_ints=[2,3]>()
        a = Add(x, k)  b = Mul(a, w)  r = Reshape<allowzero=0>(b, s)
        y = Softmax<axis=0>(r) }""")
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model.producer_name = model.doc_string = model.graph.node[2].doc_string = "secret"
    helper.set_model_props(model, {"author": "secret"})
    return make_case(model, folder)


def test_one_check_clears_all_that_does_not_change_the_result(tmp_path):
    case = cluttered(tmp_path)
    outcome = shrink(case, [tidy], lambda c: np.array_equal(evaluate(c)["y"], evaluate(case)["y"]))
    model = outcome.case.model
    assert outcome.taken == ["tidy everything"]
    assert b"secret" not in model.SerializeToString()
    assert [opset.domain for opset in model.opset_import] == [""]
    assert [info.name for info in model.graph.input] == list(outcome.case.inputs) == ["x"]
    assert set(given_values(outcome.case)) == {"x", "w", "k", "s"}
    assert [each.name for node in model.graph.node for each in node.attribute] == ["axis"]
    assert not model.graph.value_info


def test_an_attribute_goes_to_its_default_where_the_fault_allows(tmp_path):
    small = shrink(cluttered(tmp_path), [tidy]).case
    assert not any(node.attribute for node in small.model.graph.node)


def test_outputs_are_declared_anew_when_an_attribute_goes(tmp_path):
    model = parse("""g (float[2,3] x) => (float[2] y) <int64[1] a = {1}> {
        y = ReduceSum<keepdims=0>(x, a) }""")
    (output,) = shrink(make_case(model, tmp_path), [tidy]).case.model.graph.output
    assert [dim.dim_value for dim in output.type.tensor_type.shape.dim] == [2, 1]


def test_what_the_fault_needs_stays_and_the_rest_goes(tmp_path):
    small = shrink(cluttered(tmp_path), [tidy], lambda case: "Constant_k" in case.node_names).case
    assert "Constant_s" not in small.node_names
    assert b"secret" not in small.model.SerializeToString()


def test_a_pinned_constant_stays(tmp_path):
    pinned = frozenset({"Constant_s"})
    outcome = shrink(cluttered(tmp_path), [tidy], make_scene=lambda c: scene_of(c, pinned=pinned))
    assert outcome.case.node_names & {"Constant_k", "Constant_s"} == pinned
