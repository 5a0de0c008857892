import pytest

from reducer.graph.dataflow import Dataflow
from tests.graphs import parse


@pytest.fixture
def flow():
    model = parse("""g (float[2] x) => (float[2] y) {
        early = Sin(x)  k = Constant<value_float = 2.0>()  a = Mul(x, k)
        left, right = Split<num_outputs = 2>(a)  b = Add(left, right)  y = Add(early, b) }""")
    for node in model.graph.node:
        node.name = node.output[0]
    return Dataflow(model.graph)


def test_a_cone_ends_only_where_every_tensor_from_a_node_is_a_stop(flow):
    assert flow.cone(["b", "x"]) == flow.cone(["b"], {"left"}.__contains__) == {*"abk", "left"}
    assert flow.cone(["b"], {"b", "left", "right"}.__contains__) == {"b"}


def test_generations_are_in_graph_order_and_without_constants(flow):
    assert list(flow.generations(["y"])) == [["y"], ["early", "b"], ["left"], ["a"]]


def test_the_latest_order_puts_a_node_next_to_its_use(flow):
    assert flow.latest_order(flow.operations) == ["a", "left", "early", "b", "y"]
