"""`onnx-reduce before.onnx after.onnx`, from the files to the result folder."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import reducer
from reducer.cli import arguments, summary
from tests.align.models import unoptimized
from tests.align.test_differences import LAYERS, WEIGHTS, in_float16, model, quantized
from tests.graphs import parse, random_feeds

BEFORE = model(LAYERS, WEIGHTS)
AFTER = model(LAYERS.replace("Softmax", "Softmax<axis = 0>").replace("Tanh", "Sin"), WEIGHTS)
FEEDS = random_feeds(BEFORE)


def check(before, after, **options):
    """In this process: the reference then also stands for the backend."""
    return reducer.check(before, after, reference=unoptimized, **options)


def repro(folder):
    return subprocess.run([sys.executable, folder / "repro.py"], capture_output=True).returncode


@pytest.mark.slow
def test_the_largest_difference_is_written_as_a_pair_that_shows_it(tmp_path, reduce):
    onnx.save(AFTER, "after.onnx")
    result = reduce(BEFORE, after="after.onnx")
    folder, record = result.folder, result.record
    assert (result.status, result.nodes_after, record["verified"]) == ("reduced", 1, True)
    assert sorted(each["node"] for each in record["places"]) == ["Sin_c", "Softmax_y"]
    written = [onnx.load(folder / name) for name in ("model.onnx", "transformed.onnx")]
    assert [each.graph.node[0].name for each in written] == [
        record["places"][0][side][0] for side in ("before", "after")
    ]
    said = "\n".join(map(str, summary.describe(result)))
    for text in (said, *((folder / f"report.{end}").read_text() for end in ("md", "html"))):
        assert "the attribute axis is 0" in text and "2 places" in text
    assert result.zip_path.exists() and repro(folder) == 1

    again = reducer.check(result.zip_path)
    assert not again.agrees and again.first_wrong_node == record["places"][0]["node"]
    shutil.copyfile(folder / "model.onnx", folder / "transformed.onnx")
    assert repro(folder) == 0


@pytest.mark.slow
def test_a_healthy_copy_gets_a_ranking_with_a_plot(reduce):
    result = reduce(BEFORE, after=in_float16(LAYERS, WEIGHTS))
    assert (result.status, result.record["copy"]) == ("agrees", "float16")
    assert result.record["files"] == ["report.html", "report.md", "result.json"]
    page = (result.folder / "report.html").read_text()
    assert page.count('<rect class="kept"') == len(result.record["places"]) == 5
    assert json.loads((result.folder / "result.json").read_text())["output_error"] < 1e-2


@pytest.mark.slow
def test_an_overflow_is_named_in_a_copy_whose_inputs_are_float16_too(reduce):
    text = "g ({0}[4] x) => ({0}[4] y) {{ a = Exp(x)\n b = Mul(a, a)\n y = Log(b) }}"
    before, after = parse(text.format("float")), parse(text.format("float16"))
    result = reduce(before, after=after, inputs={"x": np.float32([1, 2, 3, 7])})
    assert (result.kind, result.record["overflow"]["node"]) == ("overflow", "Mul_b")
    assert "overflows" in (result.folder / "report.html").read_text()


@pytest.mark.slow
def test_a_fault_of_the_backend_is_not_laid_on_the_rewrite():
    def wrong_tanh(model, feeds):
        for node in model.graph.node:
            node.op_type = "Sin" if node.op_type == "Tanh" else node.op_type
        return unoptimized(model, feeds)

    found = check(BEFORE, BEFORE, backend=wrong_tanh, inputs=FEEDS)
    assert found.first_wrong_node == "Tanh_c"
    assert "the fault is that of wrong_tanh()" in found.notes[0]


@pytest.mark.slow
def test_a_copy_that_is_named_first_gets_a_hint():
    original = model("a = MatMul(x, w); y = MatMul(a, v)", WEIGHTS)
    found = check(quantized(0.1), original, inputs=FEEDS)
    assert "looks like a quantized copy" in " ".join(found.notes)


@pytest.mark.slow
def test_both_models_get_the_same_random_numbers():
    body = "{0} = RandomNormalLike(x); a = Add(x, {0}); y = {1}(a)"
    before = model(body.format("r", "Sin"))
    assert check(before, model(body.format("s", "Sin")), inputs=FEEDS).agrees
    assert check(before, model(body.format("s", "Cos")), inputs=FEEDS).first_wrong_node == "Cos_y"


@pytest.mark.slow
def test_an_unused_input_may_be_dropped_and_open_sizes_fixed():
    before = parse("g (float[n,3] x, float[1] unused) => (float[n,3] y) { y = Sin(x) }")
    assert check(before, parse("g (float[7,3] x) => (float[7,3] y) { y = Sin(x) }")).agrees


@pytest.mark.slow
def test_a_second_model_that_does_not_run_fails(reduce):
    broken = model("s = Shape(x); y = Add(x, s)")
    assert check(BEFORE, broken, inputs=FEEDS).kind == "error"
    with pytest.raises(reducer.InputError, match="no values to compare"):
        reduce(BEFORE, after=broken, reference=unoptimized)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signature", "said"),
    [
        ("(float[4,6] u) => (float[4,6] y)", "model takes 'x', and after.onnx takes 'u'"),
        ("(float[4,6] x, float[1] k) => (float[4,6] y)", "after.onnx takes 'x', 'k'"),
        ("(int64[4,6] x) => (int64[4,6] y)", r"'x' is float32\[4,6\] in model, and int64"),
        ("(float[2,6] x) => (float[2,6] y)", r"takes 'x' as float32\[2,6\]"),
        ("(float[4,6] x) => (float[4,6] y, float[4,6] z)", "other outputs.*--only-output"),
    ],
)
def test_models_with_other_inputs_or_outputs_are_refused(signature, said):
    name = "u" if " u)" in signature else "x"
    with pytest.raises(reducer.InputError, match=said):
        check(BEFORE, model(f"y = Neg({name}); z = Abs(y)", None, signature), inputs=FEEDS)


@pytest.mark.parametrize("flags", [["--transform", "onnxsim"], ["--anonymize"], ["--keep", "a"]])
def test_flags_for_one_model_are_refused(flags):
    with pytest.raises(reducer.InputError, match=f"{flags[0]} works on one model"):
        arguments.settings_from(arguments.parse(["a.onnx", "b.onnx", *flags]))
