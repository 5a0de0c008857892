"""The reference rounds float16 as a GPU does, and a model that overflows it is itself at fault."""

import json

import numpy as np
import pytest

import reducer
from reducer.cli.main import main
from tests.graphs import parse
from tests.verdicts.sides import check, reduce, said, simulated

pytestmark = pytest.mark.slow

ROUNDS = "onnx-reference"
SUM_OF_EXPONENTIALS = """g (float16[4] x) => (float16[1] y) {
    e = Exp(x)\n total = ReduceSum(e)\n y = Log(total) }"""
LARGE = {"x": np.float16([1, 12, 3, 2])}


def test_a_backend_that_rounds_each_result_is_not_blamed():
    model = (
        "g (float16[4] x, float16[4] big) => (float16[4] y) { a = Add(x, big)\n y = Sub(a, big) }"
    )
    inputs = {"x": np.float16([0.3, 0.1, 0.7, 0.2]), "big": np.full(4, 2048, "e")}
    found = check(model, ROUNDS, inputs)
    assert (found.status, found.outputs[0].max_error) == ("agrees", 0)
    assert check(model, "ort", inputs).status == "rounding"


def test_an_overflow_is_reduced_to_its_node_and_drafts_no_report(tmp_path):
    result = reduce(SUM_OF_EXPONENTIALS, ROUNDS, tmp_path, LARGE)
    assert (result.status, result.kind, result.zip_path) == ("reduced", "overflow", None)
    assert [node["name"] for node in result.record["nodes"]] == ["Exp_e"]
    assert result.record["overflow"]["value"] == pytest.approx(np.exp(12))
    assert "162755, and float16 ends at 65504. The model is at" in result.record["cause"]["summary"]
    assert not (result.folder / "report.md").exists()
    assert reducer.check(result.folder, repeat=1).kind == "overflow"


def test_check_exits_with_1_on_an_overflow(tmp_path, capsys):
    (tmp_path / "m.onnx").write_bytes(parse(SUM_OF_EXPONENTIALS).SerializeToString())
    np.savez(tmp_path / "x.npz", **LARGE)
    files = [str(tmp_path / "m.onnx"), "--inputs", str(tmp_path / "x.npz")]
    assert main(["check", *files, "--backend", ROUNDS, "--json"]) == 1
    last = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert (last["kind"], last["outputs"][0]["verdict"]) == ("overflow", "overflows")


def test_a_hidden_overflow_agrees_and_is_named():
    found = check(SUM_OF_EXPONENTIALS, "ort", LARGE)
    assert found.status == "agrees"
    assert "On a GPU the model would overflow: Exp_e (Exp)" in said(found)


def test_a_hidden_overflow_hides_no_bug():
    assert check(SUM_OF_EXPONENTIALS, simulated("gain=1.05"), LARGE).kind == "mismatch"


MASKED = """g (float16[4] x, float[4] mask) => (float16[4] y) {{
    half = Cast<to=10>(mask)\n a = Add(x, half)\n p = Softmax(a)\n {rest} }}"""


@pytest.mark.parametrize(
    ("rest", "node"),
    [("y = Neg(p)", None), ("e = Exp(x)\n l = Log(e)\n y = Add(l, p)", "Exp_e")],
)
def test_an_overflow_that_changes_no_output_is_passed_over(rest, node):
    inputs = LARGE | {"mask": np.float32([0, 0, 0, -1e9])}
    found = check(MASKED.format(rest=rest), ROUNDS, inputs)
    assert (found.kind, found.first_wrong_node) == (node and "overflow", node)


def test_an_overflow_inside_a_body_is_named():
    model = """g (bool c, float16[2] x) => (float16[2] y) {
        y = If(c) <then_branch = t () => (float16[2] r) { s = Mul(x, x)\n r = Div(x, s) },
                   else_branch = e () => (float16[2] n) { n = Neg(x) }> }"""
    found = check(model, ROUNDS, {"c": np.array(True), "x": np.float16([300, 400])})
    assert (found.kind, found.first_wrong_node) == ("overflow", "Mul_s")


def test_values_that_were_generated_to_be_large_overflow_no_model():
    found = check("g (float16[64] x) => (float16[64] y) { y = Mul(x, x) }", ROUNDS)
    assert found.status == "agrees"
    assert "large values" in said(found)


def test_a_model_that_mixes_two_float_types_is_not_made_to_run():
    with pytest.raises(reducer.InputError, match="invalid"):
        check("g (float16[2] a, float[2] b) => (float[2] y) { y = Add(a, b) }", "ort")


def test_an_underflow_that_would_ruin_the_outputs_is_named():
    model = """g (float16[2] x) => (float16[2] y) {
        s = Mul(x, x)\n r = Sqrt(s)\n y = Div(x, r) }"""
    found = check(model, "ort", {"x": np.float16([1e-4, -1e-4])})
    assert found.agrees
    assert "On a GPU the model would underflow, which changes its outputs: Mul_s" in said(found)
