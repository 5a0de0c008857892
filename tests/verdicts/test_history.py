"""A failure that needs an earlier run is found, reduced and reproduced with it."""

import numpy as np
import onnx
import pytest

import reducer
from tests.verdicts.sides import check, reduce, repro, said, simulated

pytestmark = pytest.mark.slow

MODEL = "g (float[n,3] x) => (float[n,3] y) { a = Sin(x)\n b = Neg(a)\n c = Tanh(b)\n y = Abs(c) }"
KEEPS_ITS_BUFFER = '''
"""A SIMULATED backend whose Tanh computes no more rows than it did in its first run."""
import onnx
from reducer.adapters import ort

def compile(model, options):
    has_tanh = any(node.op_type == "Tanh" for node in onnx.load(model).graph.node)
    return {"model": ort.compile(model, {}), "faulty": has_tanh and "fixed" not in options}

def run(compiled, feeds):
    outputs = ort.run(compiled["model"], feeds)
    rows = compiled.setdefault("rows", len(outputs[0]))
    if compiled["faulty"]:
        outputs[0][rows:] = 7
    return outputs
'''


def rows(count):
    return {"x": np.linspace(0.2, 1, count * 3, dtype="f").reshape(count, 3)}


@pytest.mark.parametrize("order", [(2, 6), (6, 2)])
def test_a_buffer_that_does_not_grow_is_reduced_with_the_run_that_sized_it(tmp_path, order):
    adapter = tmp_path / "simulated_buffer.py"
    adapter.write_text(KEEPS_ITS_BUFFER)
    for at, count in enumerate(order):
        np.savez(tmp_path / f"set{at}.npz", **rows(count))
    result = reduce(MODEL, str(adapter), tmp_path, sorted(tmp_path.glob("set*.npz")))
    assert [node["op_type"] for node in result.record["nodes"]] == ["Tanh"]
    assert (repro(result), repro(result, "fixed=1")) == (1, 0)
    assert "test_data_set_1" in (result.folder / "report.md").read_text()
    assert reducer.check(result.folder, backend=str(adapter), repeat=1).kind == "mismatch"


def test_one_set_of_inputs_gets_a_generated_one_before_it():
    found = check(MODEL, simulated("stale=1"), rows(5))
    assert found.kind == "mismatch"
    assert "needs an earlier run" in said(found)


def test_generated_inputs_that_the_reference_rejects_are_no_report():
    model = """g (float[4] x, int64[1] at) => (float[1] y) <int64[1] far = {1000000}> {
        size = Abs(at)\n i = Add(size, far)\n y = Gather(x, i) }"""
    with pytest.raises(reducer.InputError, match="No inputs were found"):
        check(model, simulated("pair=Abs>Add,how=crash"))


def test_the_earlier_inputs_are_anonymized_too(tmp_path):
    result = reduce(MODEL, simulated("stale=1"), tmp_path, rows(5), anonymize=True)
    assert result.record["anonymized"]["applied"]
    assert result.record["cause"]["summary"].startswith("In a second run")
    earlier = onnx.load_tensor(result.folder / "test_data_set_1" / "input_0.pb")
    assert set(onnx.numpy_helper.to_array(earlier).flat) == {2}


def test_a_model_that_draws_random_numbers_gets_its_earlier_run_too():
    model = "g (float[n,3] x) => (float[n,3] y) { r = RandomNormalLike(x)\n y = Add(x, r) }"
    assert "had run on other inputs first" in said(check(model, "ort", rows(5)))
