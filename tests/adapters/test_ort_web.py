import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from reducer.adapters import ort_web
from tests.adapters.hosted import require
from tests.adapters.test_ort import RELU_CLIP, X

pytestmark = pytest.mark.slow

SAMPLE = Path(__file__).parents[2] / "samples" / "ort-relu-clip"


@pytest.fixture
def web(host):
    return host("ort_web")


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"opt": "3"}, "none, basic, extended, all"),
        ({"threads": "0"}, "1 or more"),
        ({"bin": "no-such-node"}, "install Node.js"),
        ({"package": "/no/such/folder"}, "npm install onnxruntime-web"),
        ({"disable": "FuseReluClp"}, "Did you mean FuseReluClip"),
    ],
)
def test_bad_options_are_refused_with_the_remedy(web, options, remedy):
    with pytest.raises(ValueError, match=remedy):
        web.version(options)


def test_a_switch_has_the_effect_of_no_optimization_on_the_fusion_that_it_names(web):
    model, feeds = str(SAMPLE / "model.onnx"), dict(np.load(SAMPLE / "inputs.npz"))
    assert "FuseReluClip" in web.switches(model, {})
    plain = web.outputs(model, feeds, opt="none")[0]
    if np.allclose(web.outputs(model, feeds)[0], plain, atol=1e-3):
        pytest.skip("this release no longer has the sample's bug")
    cured = web.outputs(model, feeds, **web.switch_off({}, ["FuseReluClip"]))[0]
    np.testing.assert_allclose(cured, plain, atol=1e-3)


def test_a_sequence_is_a_limit_and_a_kernels_error_is_not(web, save):
    with pytest.raises(NotImplementedError):
        web.outputs(
            save("(float[2,3] x) => (seq(float[2,3]) y) {y = SequenceConstruct(x)}"), {"x": X}
        )
    model = save("(float[N] a, float[M] b) => (float[?] y) {y = Add(a, b)}")
    with pytest.raises(RuntimeError, match="Attempting to broadcast") as error:
        web.outputs(model, {"a": X[0], "b": X[0, :2]})
    assert not isinstance(error.value, NotImplementedError)
    assert "onnxruntime" not in str(error.value)


def test_the_death_of_node_is_a_crash_and_the_next_run_gets_a_new_one(save):
    require("ort_web")
    compiled = ort_web.compile(save(RELU_CLIP), {})
    node = ort_web.node({})
    os.kill(node.process.pid, signal.SIGKILL)
    with pytest.raises(subprocess.CalledProcessError) as crash:
        ort_web.run(compiled, {"x": X})
    assert crash.value.returncode == -signal.SIGKILL
    assert_array_equal(ort_web.run(compiled, {"x": X})[0], X.clip(0, 4))
    assert node.stop() == 0
