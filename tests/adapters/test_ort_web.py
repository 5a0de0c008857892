import os
import signal
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from reducer.adapters import ort_web
from tests.adapters.hosted import require
from tests.adapters.test_ort import RELU_CLIP, X

pytestmark = pytest.mark.slow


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


def test_the_switch_of_a_wrong_fusion_is_found_and_cures_it(web, save):
    model = save('(float x, float a) => (float y) {high = Relu(a) y = Clip(x, "", high)}')
    feeds = {"x": np.float32(-1), "a": np.float32(1)}
    assert "FuseReluClip" in web.switches(model, {})
    if web.outputs(model, feeds) == [-1]:
        pytest.skip("this release no longer has the bug")
    assert web.outputs(model, feeds, **web.switch_off({}, ["FuseReluClip"])) == [-1]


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
