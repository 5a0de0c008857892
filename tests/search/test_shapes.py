import numpy as np
import pytest
from onnx import helper, numpy_helper

from reducer.graph.recording import Recording
from reducer.graph.sizes import Sizes
from reducer.graph.store import Store
from reducer.search.passes.shapes import drop_axes, shrink_shapes
from reducer.search.proposal import Scene
from tests.graphs import evaluate, make_case, make_model, parse, random_feeds, scene_of
from tests.search.greedy import given_shapes, given_values, shrink

ATTENTION = """g (float[2,16,48] x, float[48,48] wq, float[48,48] wk, float[48,48] wv,
                  float[48] bias) => (float[2,16,48] y)
    <int64[4] heads = {2,16,4,12}, int64[3] merged = {2,16,48}> {
    q0 = MatMul(x, wq)  q1 = Add(q0, bias)  q2 = Reshape(q1, heads)
    q = Transpose<perm=[0,2,1,3]>(q2)
    k0 = MatMul(x, wk)  k1 = Reshape(k0, heads)  k = Transpose<perm=[0,2,3,1]>(k1)
    v0 = MatMul(x, wv)  v1 = Reshape(v0, heads)  v = Transpose<perm=[0,2,1,3]>(v1)
    s = MatMul(q, k)  p = Softmax<axis=3>(s)  c = MatMul(p, v)
    t = Transpose<perm=[0,2,1,3]>(c)  y = Reshape(t, merged) }"""

PIECES = {
    "attention": ATTENTION,
    "grouped convolution": """g (float[2,12,9,9] x, float[8,3,3,3] w, float[8] b)
        => (float[2,8,7,7] y) { y = Conv<group=4, kernel_shape=[3,3]>(x, w, b) }""",
    "classifier": """g (float[1,3,8,8] x, float[6,3,3,3] w, float[54,10] m, float[10] b)
        => (float[1,10] y) { c = Conv(x, w)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)
        f = Flatten(p)  y = Gemm(f, m, b) }""",
    "lstm": """g (float[5,3,7] x, float[1,24,7] w, float[1,24,6] r, float[1,48] b)
        => (float[5,1,3,6] y) { y = LSTM<hidden_size=6>(x, w, r, b) }""",
    "split": """g (float[5,21] x) => (float[5,7] y) <int64[3] parts = {7,7,7}> {
        a, b, c = Split<axis=1>(x, parts)  d = Mul(a, b)  y = Add(d, c) }""",
    "concat": """g (float[5,3] a, float[5,7] b, float[10,6] w) => (float[5,6] y) {
        c = Concat<axis=1>(a, b)  y = MatMul(c, w) }""",
    "slice": """g (float[6,20] x) => (float[6,7] y)
        <int64[1] from = {11}, int64[1] to = {18}, int64[1] axis = {1}> {
        y = Slice(x, from, to, axis) }""",
    "computed shape": """g (float[N,6,20] x) => (float[N,6,4,5] y) {
        s = Shape<end=2>(x)  tail = Constant<value_ints=[4,5]>()
        t = Concat<axis=0>(s, tail)  y = Reshape(x, t) }""",
    "expand": """g (float[5,1] x, float[7] z) => (float[3,5,7] y) <int64[3] to = {3,5,7}> {
        e = Expand(x, to)  y = Add(e, z) }""",
    "quantized": """g (uint8[4,10] x, int8[10,6] w) => (float[4,6] y)
        <float s = {0.5}, float[6] t = {1,2,3,4,5,6}> {
        a = DequantizeLinear(x, s)  b = DequantizeLinear<axis=1>(w, t)  y = MatMul(a, b) }""",
    "normalization": """g (float[2,6,5] x, float[6] s, float[6] b, float[5] g)
        => (float[2,6,5] y) { n = InstanceNormalization(x, s, b)  y = LayerNormalization(n, g) }""",
    "loop": """g (float[6,5] x, float[5] z) => (float[6,5] y) <int64 n = {3}, bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[6,5] a) => (bool d, float[6,5] o) {
            d = Identity(c)  o = Add(a, z) }> }""",
}


def blind_scene(case):
    return Scene(Recording(case, {}), lambda case: None)


@pytest.mark.parametrize("make_scene", [scene_of, blind_scene])
@pytest.mark.parametrize("piece", PIECES)
def test_realistic_pieces_shrink_to_a_few_elements_and_always_run(piece, make_scene, tmp_path):
    def runs(case):
        values = evaluate(case)
        assert values is not None
        assert all(value.size for value in values.values())
        return True

    case = make_case(parse(PIECES[piece]), tmp_path)
    small = shrink(case, [shrink_shapes], runs, make_scene).case
    assert max(value.size for value in small.feeds().values()) <= 8


def test_heads_stay_while_their_width_shrinks(tmp_path):
    def has_heads(case):
        return evaluate(case)["q"].shape[1] >= 3

    small = shrink(make_case(parse(ATTENTION), tmp_path), [shrink_shapes], has_heads).case
    assert given_values(small)["heads"].tolist() == [1, 1, 3, 1]
    assert given_values(small)["merged"].tolist() == [1, 1, 3]


def test_groups_stay_while_channels_shrink(tmp_path):
    def is_grouped(case):
        return helper.get_node_attr_value(case.model.graph.node[0], "group") > 1

    case = make_case(parse(PIECES["grouped convolution"]), tmp_path)
    small = shrink(case, [shrink_shapes], is_grouped).case
    assert given_shapes(small) == {"x": (1, 2, 1, 1), "w": (2, 1, 1, 1), "b": (2,)}


def test_equal_sizes_that_are_not_tied_part_ways(tmp_path):
    model = parse("g (float[8,8] a, float[8,8] b) => (float[8,8] y) { y = MatMul(a, b) }")
    outcome = shrink(
        make_case(model, tmp_path), [shrink_shapes], lambda case: given_shapes(case)["a"][1] >= 5
    )
    assert given_shapes(outcome.case) == {"a": (1, 5), "b": (5, 1)}


@pytest.mark.parametrize(("special", "most_checks"), [(-3.0, 1), (1.5, 60)])
def test_one_element_of_many_survives(special, most_checks, tmp_path):
    x = np.random.default_rng(0).uniform(1, 2, (33, 22)).astype("f")
    x[19, 7] = special
    case = make_case(
        parse("g (float[33,22] x) => (float[33,22] y) {y = Abs(x)}"), tmp_path, {"x": x}
    )
    outcome = shrink(case, [shrink_shapes], lambda case: special in case.feeds()["x"])
    assert outcome.case.feeds()["x"].tolist() == [[special]]
    assert outcome.checks <= most_checks


def test_indices_stay_in_range_and_keep_their_sign(tmp_path):
    model = parse("g (float[50,6] t, int64[4] i) => (float[4,6] y) { y = Gather(t, i) }")
    feeds = random_feeds(model) | {"i": np.array([41, -37, 12, 30])}
    case = make_case(model, tmp_path, feeds)
    small = shrink(case, [shrink_shapes], lambda case: case.feeds()["i"].min() < 0).case
    assert given_shapes(small)["t"] == (1, 1)
    assert small.feeds()["i"].tolist() == [-1]


def test_a_scatter_never_writes_one_place_twice(tmp_path):
    model = parse("""g (float[9] t, int64[3] i, float[3] u) => (float[9] y) {
        y = ScatterElements(t, i, u) }""")

    def two_updates(case):
        indices = case.feeds()["i"].tolist()
        assert len(set(indices)) == len(indices)
        return len(indices) > 1

    case = make_case(model, tmp_path, random_feeds(model) | {"i": np.array([8, 2, 5])})
    assert given_shapes(shrink(case, [shrink_shapes], two_updates).case)["i"] == (2,)


def test_an_empty_axis_stays_empty(tmp_path):
    model = parse("g (float[4,0] a, float[0,5] b) => (float[4,5] y) { y = MatMul(a, b) }")
    case = make_case(model, tmp_path, {"a": np.ones((4, 0), "f"), "b": np.ones((0, 5), "f")})
    assert given_shapes(shrink(case, [shrink_shapes]).case) == {"a": (1, 0), "b": (0, 1)}


def test_symbols_stay_until_a_separate_edit_makes_them_static(tmp_path):
    model = parse("g (float[batch,5] a, float[batch,5] b) => (float[batch,5] y) {y = Add(a, b)}")

    def first_dims(case):
        graph = case.model.graph
        dims = [info.type.tensor_type.shape.dim[0] for info in (*graph.input, *graph.output)]
        return [dim.dim_param or dim.dim_value for dim in dims]

    def two_rows(case):
        rows = {len(value) for value in case.feeds().values()}
        assert len(rows) == 1 or "batch" not in first_dims(case)
        return min(rows) > 1

    case = make_case(model, tmp_path)
    kept = shrink(case, [shrink_shapes], lambda c: two_rows(c) and "batch" in first_dims(c)).case
    assert (first_dims(kept), given_shapes(kept)["a"]) == (["batch"] * 3, (2, 1))
    assert first_dims(shrink(case, [shrink_shapes], two_rows).case) == [2, 2, 2]


def test_a_large_weight_is_never_copied_when_a_corner_will_do(tmp_path, monkeypatch):
    model = parse("g (float[2,2048] x) => (float[2,2048] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((2048, 2048), "f"), "w"))
    case = make_case(model, tmp_path)
    monkeypatch.setattr(Store, "fill", lambda *_: pytest.fail("a large tensor was written"))
    assert given_shapes(shrink(case, [shrink_shapes]).case)["w"] == (1, 1)


def test_a_sweep_over_a_large_graph_infers_shapes_only_a_few_times(tmp_path, monkeypatch):
    size = 400
    nodes = [
        helper.make_node("Add", [f"t{i}", f"w{i}"], [f"t{i + 1}"], f"n{i}") for i in range(size)
    ]
    weights = [numpy_helper.from_array(np.ones((2, 4), "f"), f"w{i}") for i in range(size)]
    case = make_case(make_model(nodes, ["t0"], [f"t{size}"], weights), tmp_path)
    plans, outcome = [], Sizes.outcome
    monkeypatch.setattr(Sizes, "outcome", lambda self, plan: plans.append(0) or outcome(self, plan))
    assert shrink(case, [shrink_shapes], lambda case: False).checks < 20
    assert len(plans) < 40


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("(float[1,3,1,2] x) => (float[1,3,1,2] y) { y = Softmax<axis=1>(x) }", (3, 2)),
        ("(float[1,3,2] x) => (float[2,1,3] y) { y = Transpose<perm=[2,0,1]>(x) }", (3, 2)),
        ("(float[1,3,2] x) => (float[1,2] y) <int64[1] a = {1}> "
         "{ y = ReduceSum<keepdims=0>(x, a) }", (3, 2)),
        ("(float[1,6] x) => (float[1,2,3] y) <int64[3] s = {1,2,3}> { y = Reshape(x, s) }", (6,)),
        ("(float[1,3] x) => (float[1,6] y) <int64[4] p = {0,1,0,2}> { y = Pad(x, p) }", (3,)),
        ("(float[1,3,2] x) => (float[1,6,2] y) { y = Concat<axis=-2>(x, x) }", (3, 2)),
    ],
)  # fmt: skip
def test_dropping_an_axis_keeps_the_results(text, shape, tmp_path):
    case = make_case(parse("g " + text), tmp_path)
    small = shrink(case, [drop_axes]).case
    assert given_shapes(small)["x"] == shape
    np.testing.assert_allclose(evaluate(small)["y"], evaluate(case)["y"].squeeze(), rtol=1e-6)


def test_all_axes_of_size_1_go_in_one_check(tmp_path):
    case = make_case(parse("g (float[1,1,3,1] x) => (float[1,1,3,1] y) { y = Neg(x) }"), tmp_path)
    outcome = shrink(case, [drop_axes])
    assert (given_shapes(outcome.case), outcome.checks) == ({"x": (3,)}, 1)


def test_a_pool_loses_a_spatial_axis_but_not_batch_or_channels(tmp_path):
    model = parse("""g (float[1,1,1,4] x) => (float[1,1,1,3] y) {
        y = MaxPool<kernel_shape=[1,2]>(x) }""")
    assert given_shapes(shrink(make_case(model, tmp_path), [drop_axes]).case) == {"x": (1, 1, 4)}
