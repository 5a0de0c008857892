"""Real bugs of tools that rewrite a model, each from its two files alone."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks.scramble import scrambled
from tests.align.models import differences

ROOT = Path(__file__).parents[2]
CASES = {
    "samples/onnxoptimizer-pad-averagepool": ("Pad", "AveragePool"),
    "benchmarks/rewrites/onnxsim-pad-maxpool": ("Pad", "MaxPool"),
    "benchmarks/rewrites/onnxslim-conv-mul-last-axis": ("Conv", "Mul"),
    "benchmarks/rewrites/version-converter-resize-10": ("Resize",),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_only_the_nodes_of_the_bug_are_left_whatever_the_names(tmp_path, name):
    before, after = (onnx.load(ROOT / name / file) for file in ("model.onnx", "after.onnx"))
    feeds = dict(np.load(ROOT / name / "inputs.npz"))
    found = differences(before, scrambled(after), tmp_path, feeds)
    assert [each.operators_before for each in found.places if each.differs] == [CASES[name]]
    assert found.shown[0].pair.after.nodes == 1
