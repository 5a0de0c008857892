"""A rewrite changes the wiring that it is asked to, and nothing else."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from reducer.graph.clutter import messages_in
from reducer.graph.scopes import MAIN, Scope
from reducer.graph.store import is_stored
from reducer.graph.surgery import Graph, rewrite
from tests.graphs import assert_valid, make_case, parse

UNKNOWN_FIELD = b"\xf8\x7f\x07"
BRANCHING = """g (float[2] x, bool c) => (float[2] y, float[2] b) {
    a = Neg(x)  b = Sin(a)
    y = If(c) <then_branch = t () => (float[2] p) { p = Abs(b) },
               else_branch = e () => (float[2] q) { q = Cos(x) }> }"""


def test_nothing_that_a_model_holds_is_lost(tmp_path):
    model = parse(
        """g (float[2] x, seq(float[2]) s, float[2] w) => (float[2] y, seq(float[2]) t,
              float[8192] big, float8e5m2[1] small) <float[2] w = {1, 2}> {
            a = Clip(x, , )  y = Add(a, w)  t = Identity(s)  big = Neg(stored)
            small = Identity(narrow) }""",
        opset=19,
    )
    model.graph.node[3].domain = model.graph.node[3].overload = ""  # present, though empty
    model.graph.node.add(op_type="Transpose", name="T", input=["scalar"], output=["z"])
    model.graph.node[-1].attribute.add(name="perm", type=onnx.AttributeProto.INTS)
    model.graph.output.append(helper.make_tensor_value_info("z", TensorProto.FLOAT, []))
    model.graph.initializer.extend(
        [
            numpy_helper.from_array(np.ones(8192, "f"), "stored"),
            numpy_helper.from_array(np.array(1, "f"), "scalar"),
            helper.make_tensor("narrow", TensorProto.FLOAT8E5M2, [1], [2.0]),
        ]
    )
    for message in list(messages_in(model)):
        if hasattr(message, "metadata_props"):
            message.metadata_props.add(key="key", value="value")
            message.doc_string = "words"
            message.MergeFromString(UNKNOWN_FIELD)
    case = make_case(model, tmp_path, {"x": np.ones(2, "f"), "s": [np.ones(2, "f")]})
    assert is_stored(model.graph.initializer[1])
    assert rewrite(case).digest == case.digest


def test_bodies_and_outputs_follow_a_redirection(tmp_path):
    case = make_case(parse(BRANCHING), tmp_path)
    result = rewrite(case, lambda graph: graph.redirect({"b": "a"}))
    assert_valid(result)
    assert result.output_names == ("y", "a")
    assert result.node_names == case.node_names - {"Sin_b"}


def test_a_node_that_only_a_body_reads_stays(tmp_path):
    case = make_case(parse(BRANCHING), tmp_path)
    result = rewrite(case, lambda graph: graph.outputs.pop())
    assert (result.output_names, result.node_names) == (("y",), case.node_names)


def test_a_case_that_computes_nothing_is_none(tmp_path):
    case = make_case(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), tmp_path)
    assert rewrite(case, lambda graph: graph.redirect({"y": "x"})) is None


def test_a_kept_node_keeps_what_it_reads_even_if_it_has_no_result():
    model = parse("g (float[2] x) => (float[2] y) { a = Sin(x)  b = Cos(x)  y = Neg(x) }")
    model.graph.node.add(op_type="Print", name="print", input=["a"])
    Graph(Scope(model.graph, MAIN)).prune({"print"}).export()
    assert [node.name for node in model.graph.node] == ["Sin_a", "Neg_y", "print"]
