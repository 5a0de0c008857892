"""Which switches cure a failure, on a simulated backend whose switches may clash."""

import pytest

import reducer
from tests.graphs import chain

SIMULATED = """
import numpy as np, onnx, onnx.reference
def switches(model, options):
    return ["a", "b", "c"]
def switch_off(options, names):
    return {**options, "off": "".join(names)}
def compile(model, options):
    off = options.get("off", "")
    with open(options["log"], "a") as log:
        print(off, file=log)
    if "clash" in options and len(off) == 3:
        raise RuntimeError("these do not go together")
    return onnx.reference.ReferenceEvaluator(model), "clash" in options and off == "b"
def run(compiled, feeds):
    evaluator, cured = compiled
    return [each + np.float32(not cured) for each in evaluator.run(None, feeds)]
"""


@pytest.mark.slow
@pytest.mark.parametrize(("option", "cure"), [(",clash=1", ["b"]), ("", [])])
def test_switches_are_tried_singly_only_if_together_they_change_the_failure(tmp_path, option, cure):
    (adapter := tmp_path / "simulated.py").write_text(SIMULATED)
    backend = f"{adapter}:log={tmp_path / 'log'}{option}"
    result = reducer.reduce(chain(1), backend=backend, output=tmp_path / "out", passes=["delete"])
    assert result.record["cause"]["passes"] == cure
    assert ("a" in (tmp_path / "log").read_text().split()) == bool(cure)
