"""A small model for each way in which a verdict has gone wrong. Its case.json tells the story."""

import json
from pathlib import Path

import pytest

import reducer
from tests.verdicts.sides import SIMULATED, installed

CASES = Path(__file__).with_name("cases")
KINDS = {"healthy": None, "wrong": "mismatch", "overflow": "overflow"}


@pytest.mark.slow
@pytest.mark.parametrize("folder", sorted(CASES.iterdir()), ids=lambda folder: folder.name)
def test_the_verdict_is_right(folder, tmp_path):
    case = json.loads((folder / "case.json").read_text())
    if folder.name == "tiny-lstm":
        pytest.importorskip("onnx", "1.23", "older evaluators lack a bidirectional LSTM")
    options = {
        "backend": installed(case["backend"].replace("simulated.py", str(SIMULATED))),
        "reference": case.get("reference"),
        "inputs": sorted(folder.glob("inputs*.npz")),
        "repeat": 1,
    }
    if case["right"] == "reduces":
        result = reducer.reduce(folder / "model.onnx", output=tmp_path / "result", **options)
        assert [node["op_type"] for node in result.record["nodes"]] == case["operators"]
    else:
        assert reducer.check(folder / "model.onnx", **options).kind == KINDS[case["right"]]
