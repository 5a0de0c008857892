"""The written float16 model, and the switched one that the search takes for it."""

import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from benchmarks.precision_judge import runner
from reducer.graph import walk
from reducer.repairs.precision.accuracy import rounding_faithfully
from reducer.repairs.precision.halves import Halves
from reducer.repairs.precision.preparation import float_tensors, prepared
from reducer.repairs.precision.switches import Switches
from tests.graphs import assert_valid, make_case, parse, random_graph


def halves_of(case, code=TensorProto.FLOAT16):
    return Halves(prepared(case.model), code, case.store)


def written(case, kept=(), code=TensorProto.FLOAT16):
    result = case.with_model(halves_of(case, code).write(set(kept)))
    assert_valid(result)
    return result


def outputs(case, model=None, **more):
    return runner(model or case.model)({**case.feeds(), **more})


def faithful_outputs(case):
    return outputs(case, rounding_faithfully(case).model)


def in_float32(case):
    floats = float_tensors(case.model)
    nodes = (n for n in walk.all_nodes(case.model) if n.op_type not in ("Cast", "Constant"))
    return {n.name for n in nodes if floats & {*n.output} and not walk.bodies(n)}


@pytest.mark.parametrize("code", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
@pytest.mark.parametrize("seed", range(4))
def test_the_switches_give_what_the_written_model_gives(tmp_path, seed, code):
    case = make_case(random_graph(seed, 25), tmp_path)
    halves = halves_of(case, code)
    switches, names = Switches(halves, set()), sorted(halves.convertible)
    for kept in (set(), set(random.Random(seed).sample(names, len(names) // 2))):
        switched = outputs(case, switches.model, **switches.feeds(kept, range_only=False))
        np.testing.assert_equal(switched, faithful_outputs(written(case, kept, code)))
    np.testing.assert_equal(outputs(written(case, names, code)), outputs(case))


def test_a_value_passes_between_kept_nodes_unrounded(tmp_path):
    model = parse("g (float[1] x) => (float[1] y) { s = Mul(x, x) r = Sqrt(s) y = Neg(r) }")
    feeds = {"x": np.float32([300])}
    case = make_case(model, tmp_path, feeds)
    with np.errstate(over="ignore"):
        for kept, expected in (((), -np.inf), (["Mul_s"], -np.inf), (["Mul_s", "Sqrt_r"], -300)):
            converted = written(case, kept)
            assert ReferenceEvaluator(converted.model).run(None, feeds) == [expected]
            assert faithful_outputs(converted) == [expected]
    operators = [node.op_type for node in converted.model.graph.node]
    assert operators == ["Mul", "Sqrt", "Cast", "Neg", "Cast"]


def test_a_shared_weight_is_written_in_each_type_that_is_read(tmp_path):
    text = "g (float[1] x) => (float[1] y) <float[1] w = {0.1}> { a = Mul(x, w) y = Add(a, w) }"
    case = make_case(parse(text), tmp_path)
    for kept, types in (((), [10]), (["Mul_a"], [1, 10]), (["Mul_a", "Add_y"], [1])):
        assert [t.data_type for t in written(case, kept).model.graph.initializer] == types


def test_a_mask_stays_finite_and_an_epsilon_above_zero(tmp_path):
    text = """g (float[2] x) => (float[2] masked, float[2] ratio) {
        low = Constant<value_float = -3e38>() masked = Mul(x, low)
        eps = Constant<value = float {1e-12}>() sum = Add(x, eps) ratio = Div(x, sum) }"""
    case = make_case(parse(text), tmp_path, {"x": np.float32([0, 1])})
    np.testing.assert_equal(faithful_outputs(written(case)), [[0, -65504], [0, 1]])


def test_bodies_are_converted_though_they_reuse_names(tmp_path):
    text = """g (float[2] x, bool c) => (float[2] y) <int64 n = {3}> {
        h = Tanh(x)
        y = If(c) <
          then_branch = a () => (float[2] out) {
            out = Loop(n, c, h) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
              on = Identity(go) t = Mul(v, h) w = Add(t, x) }> },
          else_branch = e () => (float[2] other) { t = Shape(h) other = Cast<to = 1>(t) }> }"""
    model = parse(text.replace("(float[2] other)", "(float[N] other)").replace("[2] y", "[N] y"))
    case = make_case(model, tmp_path, {"x": np.float32([0.3, 0.7]), "c": np.array(True)})
    converted = written(case)
    assert in_float32(converted) == set()
    np.testing.assert_allclose(faithful_outputs(converted), outputs(case), rtol=3e-3)
    assert in_float32(written(case, ["Mul_t"])) == {"Mul_t"}


def test_arithmetic_on_sizes_stays_exact(tmp_path):
    text = """g (float[N] x) => (float[M] y) <float half = {0.5}, int64[1] zero = {0}> {
        size = Shape(x) real = Cast<to = 1>(size) middle = Mul(real, half)
        end = Cast<to = 7>(middle) first = Slice(x, zero, end) y = Relu(first) }"""
    case = make_case(parse(text), tmp_path, {"x": np.ones(8198, np.float32)})
    assert faithful_outputs(written(case))[0].shape == (4099,)


def test_what_must_be_float32_stays_so(tmp_path):
    text = """g (float[1,2] x, float[2] scales) => (float[1,N] y) {
        big = Resize(x, , scales) list = SequenceConstruct(big, big)
        size = Shape(big) ones = ConstantOfShape<value = float[1] {1}>(size)
        sum = Add(big, ones) more = SequenceInsert(list, sum)
        y = ConcatFromSequence<axis = 1>(more) }"""
    feeds = {"x": np.float32([[1, 2]]), "scales": np.float32([1, 2])}
    case = make_case(parse(text), tmp_path, feeds)
    converted = written(case)
    assert in_float32(converted) == {"ConcatFromSequence_y"}
    np.testing.assert_equal(faithful_outputs(converted), outputs(case))


def test_the_weights_that_an_old_export_lists_as_inputs_are_converted(tmp_path):
    text = "g (float[1] x, float[1] w) => (float[1] y) <float[1] w = {2}> { y = Mul(x, w) }"
    model = parse(text, opset=8)
    for version, inputs, code in ((3, ["x"], 10), (4, ["x", "w"], 1)):
        model.ir_version = version
        graph = written(make_case(model, tmp_path)).model.graph
        assert ([i.name for i in graph.input], graph.initializer[0].data_type) == (inputs, code)


def test_a_local_function_is_inlined(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18, "my": 1]>
        g (float[2] x) => (float[2] y) { a = my.Twice(x) y = my.Twice(a) }
        <domain: "my", opset_import: ["": 18]> Twice (v) => (w) { w = Add(v, v) }""")
    assert len(halves_of(make_case(model, tmp_path)).convertible) == 2
