import numpy as np
import onnx
import pytest

from reducer.graph import walk
from reducer.graph.recording import Recording
from reducer.search.passes.bodies import reduce_bodies
from reducer.search.passes.unwrapping import fewer_trips, unwrap
from reducer.search.proposal import Scene
from tests.graphs import evaluate, make_case, parse, scene_of
from tests.search.greedy import given_values, operators, shrink
from tests.wrappers import WRAPPERS, steps, wrapped

ALL = [unwrap, fewer_trips, reduce_bodies]
COUNTER = """g (float x) => (float y, float[?] all) <int64 n = {100}, bool go = {1}> {
    y, all = Loop(n, go, x) <body = b (int64 i, bool c, float a) => (bool d, float o, float s) {
        d = Identity(c)  f = Cast<to=1>(i)  o = Add(a, f)  s = Neg(o) }> }"""
RUNNING_SUM = """g (float x, float[6] items) => (float y, float[6] all) {
    y, all = Scan(x, items) <num_scan_inputs=1, scan_input_directions=[%d],
        body = b (float a, float item) => (float o, float s) { o = Add(a, item)  s = Neg(o) }> }"""


def scalar(value):
    return np.array(value, "f")


@pytest.mark.parametrize("kind", WRAPPERS)
def test_unwrapping_keeps_the_body_and_its_names(kind, tmp_path):
    case = make_case(wrapped(kind, steps(50, fault=31)), tmp_path)
    small = shrink(case, [unwrap], lambda case: "Erf" in operators(case)).case
    assert "Erf_t31" in {node.name for node in small.model.graph.node}
    assert not small.model.functions
    assert not any(list(walk.bodies(node)) for node in small.model.graph.node)
    assert small.node_names <= case.node_names


@pytest.mark.parametrize("kind", ["If", "function"])
def test_unwrapping_a_branch_or_a_call_keeps_the_result(kind, tmp_path):
    case = make_case(wrapped(kind, steps(5)), tmp_path, {"x": np.array([0.5, 2], "f")})
    outcome = shrink(case, [unwrap])
    assert outcome.checks == 1
    np.testing.assert_array_equal(evaluate(outcome.case)["y"], evaluate(case)["y"])


@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_fault_that_needs_its_wrapper_keeps_a_minimal_body(kind, tmp_path):
    case = make_case(wrapped(kind, steps(50, fault=31)), tmp_path)
    wrappers = [op for op in operators(case) if op in ("If", "Loop", "Scan", "F")]
    wanted = sorted([*wrappers, "Erf"])
    outcome = shrink(case, ALL, lambda case: set(wanted) <= set(operators(case)))
    assert operators(outcome.case) == wanted
    assert outcome.checks < 50


@pytest.mark.parametrize("kind", WRAPPERS[:4])
def test_nodes_that_change_the_shape_after_the_fault_go_too(kind, tmp_path):
    body = "e = Concat<axis=0>(a, a)  f = Erf(e)  g = ReduceSum(f)  o = Add(a, g)"
    case = make_case(wrapped(kind, body), tmp_path)
    wanted = sorted([case.model.graph.node[-1].op_type, "Erf"])
    small = shrink(case, ALL, lambda case: set(wanted) <= set(operators(case))).case
    assert operators(small) == wanted


@pytest.mark.parametrize("kind", WRAPPERS)
def test_bodies_shrink_where_nothing_can_be_evaluated(kind, tmp_path):
    case = make_case(wrapped(kind, steps(12, fault=7)), tmp_path)
    outcome = shrink(
        case,
        [reduce_bodies],
        lambda case: "Erf" in operators(case),
        lambda case: Scene(Recording(case, {}), lambda case: None),
    )
    assert not {"Neg", "Sin", "Tanh"} & set(operators(outcome.case))


def test_a_loop_stops_at_the_first_bad_trip_which_is_then_lifted_out(tmp_path):
    def reaches_700(case):
        return "Add" in operators(case) and evaluate(case).get("y", 0) > 700

    case = make_case(parse(COUNTER), tmp_path, {"x": scalar(0)})
    shorter = shrink(case, [fewer_trips], reaches_700).case
    assert given_values(shorter)["n"] == 38  # 0 + 1 + ... + 37 = 703
    lifted = shrink(shorter, [unwrap], reaches_700).case
    assert "Loop" not in operators(lifted)
    assert (lifted.feeds()["i"], lifted.feeds()["a"]) == (37, 666)


@pytest.mark.parametrize(("backwards", "total", "before"), [(0, 10, 6), (1, 15, 11)])
def test_a_scan_does_likewise(backwards, total, before, tmp_path):
    def reaches_total(case):
        return evaluate(case).get("y") >= total

    feeds = {"x": scalar(0), "items": np.arange(1, 7, dtype="f")}
    case = make_case(parse(RUNNING_SUM % backwards), tmp_path, feeds)
    lifted = shrink(shrink(case, [fewer_trips], reaches_total).case, [unwrap], reaches_total).case
    assert lifted.feeds() == {"a": before, "item": 4}


def test_a_while_loop_loses_its_passenger_and_never_becomes_endless(tmp_path):
    model = parse("""g (float x) => (float y, float z) <bool go = {1}, float one = {1}> {
        y, z = Loop("", go, x, x) <body = b (int64 i, bool c, float a, float p)
                                           => (bool d, float o, float q) {
            o = Sub(a, one)  d = Greater(o, one)  q = Sin(p) }> }""")
    case = make_case(model, tmp_path, {"x": scalar(5)})
    small = shrink(case, ALL, lambda case: {"Loop", "Greater"} <= set(operators(case))).case
    assert "Sin" not in operators(small)
    assert len(small.model.graph.node[0].input) == 3


@pytest.mark.parametrize(
    "inner",
    [
        """Loop(trips, yes, a) <body = b (int64 i, bool c, float[2] s) => (bool c, float[2] r) {
            f = Cast<to=1>(i)  u = Add(s, f)  r = Erf(u) }>""",
        """Scan(a, items) <num_scan_inputs=1, body = b (float[2] s, float[2] f) => (float[2] r) {
            u = Add(s, f)  r = Erf(u) }>""",
    ],
)
def test_an_inner_wrapper_goes_where_only_the_outer_one_is_needed(inner, tmp_path):
    case = make_case(wrapped("If", f"o = {inner}"), tmp_path)
    small = shrink(case, ALL, lambda case: {"If", "Erf"} <= set(operators(case))).case
    assert operators(small) == ["Erf", "If"]


def test_a_function_is_inlined_with_its_attributes_and_without_clashes(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18, "local": 1]>
        g (float[2] x) => (float[2] y) { [neg] t = Neg(x)  [call] y = local.F<slope=0.5>(t) }
        <domain: "local", opset_import: ["": 18]>
        F <slope, floor: float = -1.0, absent> (x, top) => (y) {
            [leak] t = LeakyRelu<alpha: float = @slope>(x)
            [low] f = Constant<value_float: float = @floor>()
            [elu] e = Elu<alpha: float = @absent>(t)
            [clip] y = Clip(e, f, top) }""")
    case = make_case(model, tmp_path, {"x": np.array([1, -3], "f")})
    small = shrink(case, [unwrap]).case
    assert small.node_names == {"neg", "leak", "low", "elu", "clip"}
    np.testing.assert_allclose(evaluate(small)["y"], [np.exp(-0.5) - 1, 3], rtol=1e-6)


def test_branches_that_share_tensor_names_unwrap_one_at_a_time(tmp_path):
    branches = """<then_branch = t () => (float[2] o) {
                       [sin{0}] m = Sin({1})  [neg{0}] o = Neg(m) },
                   else_branch = e () => (float[2] o) { [cos{0}] o = Cos({1}) }>"""
    first, second = (branches.replace("{0}", n).replace("{1}", x) for n, x in ("1x", "2h"))
    model = parse(f"""g (float[2] x) => (float[2] y) <bool c = {{1}}> {{
        h = If(c) {first}  y = If(c) {second} }}""")
    case = make_case(model, tmp_path)
    small = shrink(case, [unwrap]).case
    assert small.node_names == {"sin1", "neg1", "sin2", "neg2"}
    np.testing.assert_array_equal(evaluate(small)["y"], evaluate(case)["y"])


@pytest.mark.parametrize("pinned", ["Loop_y", "Sin_t4"])
def test_pinned_nodes_stay(pinned, tmp_path):
    case = make_case(wrapped("Loop", steps(9)), tmp_path)
    small = shrink(case, ALL, make_scene=lambda c: scene_of(c, pinned=frozenset({pinned}))).case
    assert pinned in small.node_names
    assert small.nodes < case.nodes
