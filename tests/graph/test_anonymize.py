import numpy as np
import onnx
import pytest
from onnx import helper

from reducer.graph.anonymize import anonymize, original_values_left
from tests.graphs import assert_valid, evaluate, make_case, parse, random_graph

PRIVATE = """<ir_version: 9, opset_import: ["": 18, "secret.domain": 1], producer_name: "secret",
              doc_string: "secret", metadata_props: ["secret": "secret"]>
    secret (float[secret_n] secret_x) => (float[secret_n] secret_y)
        <bool secret_c = {1}, float[secret_n] secret_t> {
        [secret_call] secret_t = secret.domain.secret_f<secret_slope=0.5>(secret_x)
        [secret_if] secret_y = If(secret_c) <
            then_branch = secret_a () => (float[secret_n] secret_o) <float secret_w = {3}> {
                [secret_mul] secret_o = Mul(secret_t, secret_w) },
            else_branch = secret_b () => (float[secret_n] secret_o) {
                [secret_k] secret_k = Constant<value = float secret_v {2}>()
                [secret_clip] secret_o = Clip(secret_t, "", secret_k) }> }
    <domain: "secret.domain", opset_import: ["": 18], doc_string: "secret">
    secret_f <secret_slope> (secret_in) => (secret_out) {
        [secret_leak] secret_out = LeakyRelu<alpha: float = @secret_slope>(secret_in) }"""


def test_no_name_or_note_is_left(tmp_path):
    case = make_case(onnx.parser.parse_model(PRIVATE), tmp_path)
    renamed, nodes, tensors = anonymize(case)
    assert_valid(renamed)
    assert b"secret" not in renamed.model.SerializeToString()
    assert list(renamed.inputs) == [tensors["secret_x"]]
    assert (set(nodes), set(nodes.values())) == (case.node_names, renamed.node_names)
    result = evaluate(renamed)[tensors["secret_y"]]
    np.testing.assert_array_equal(result, evaluate(case)["secret_y"])


@pytest.mark.parametrize("seed", range(5))
def test_every_tensor_keeps_its_value(seed, tmp_path):
    case = make_case(random_graph(seed, 25), tmp_path)
    renamed, _, tensors = anonymize(case)
    assert_valid(renamed)
    values = evaluate(renamed)
    for name, value in evaluate(case).items():
        np.testing.assert_array_equal(values[tensors[name]], value)


def test_all_but_plain_values_and_shapes_may_be_original(tmp_path):
    model = parse("""g (float[2] plain, float[2] rounded, float[40] mask, float[40] flat)
        => (float[40] y) <float[2] w = {0.731, 2}, int64[1] shape = {40}> {
        k = Constant<value_floats=[0.5]>()  y = Reshape(mask, shape) }""")
    model.graph.node.append(
        helper.make_node("Scaler", ["plain"], ["z"], domain="ai.onnx.ml", scale=[0.123])
    )
    feeds = {"plain": [1, -3], "rounded": [0.25, 1], "mask": [0, 1] * 20, "flat": [1] * 40}
    case = make_case(model, tmp_path, {name: np.array(v, "f") for name, v in feeds.items()})
    assert original_values_left(case) == ["rounded", "mask", "w", "k", "z"]
