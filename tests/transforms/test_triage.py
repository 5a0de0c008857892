"""A transform holds for every model of a triage."""

import json
from pathlib import Path

import onnx
import pytest

from reducer.cli.main import main
from reducer.triage.cluster import _portable
from tests.graphs import chain
from tests.transforms import simulated
from tests.transforms.pipelines import PLANTED

SPEC = f"{simulated.__file__}:fault=invalid"


@pytest.mark.slow
def test_its_bug_is_told_from_the_models_that_it_gets_right(tmp_path):
    (models := tmp_path / "models").mkdir()
    onnx.save(chain(4, PLANTED), models / "hit.onnx")
    onnx.save(chain(2), models / "fine.onnx")
    flags = ["--transform", SPEC, "--passes", "delete", "--repeat", "1", "-j", "1"]
    assert main(["triage", str(models), *flags, "-o", str(tmp_path / "out")]) == 0
    table = json.loads((tmp_path / "out" / "triage.json").read_text())
    (bug,) = table["bugs"]
    assert "simulated.py writes an invalid model" in bug["cause"]
    assert [each["model"] for each in table["agrees"]] == ["fine.onnx"]
    assert table["transforms"] == ["simulated.py:fault=invalid"]
    assert table["versions"]["transform 1"] == "1.2.3"


def test_a_users_file_travels_to_the_cluster():
    options = {"backend": "ort", "reference": "ort", "transforms": ["onnxslim", SPEC]}
    sent, files = _portable(options)
    assert sent["transforms"] == ["onnxslim", ":fault=invalid"]
    assert files == {1: ("simulated.py", Path(simulated.__file__).read_bytes())}
    assert options["transforms"][1] == SPEC
