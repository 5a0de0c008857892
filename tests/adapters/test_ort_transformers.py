import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from reducer.graph.walk import all_tensors
from tests.adapters.test_ort import LAYER_NORM

pytestmark = pytest.mark.slow


@pytest.fixture
def transformers(host):
    return host("ort_transformers")


def optimized(transformers, model, options):
    data = transformers.inspect(model, options)["optimized.onnx"]
    return [node.op_type for node in onnx.load_from_string(data).graph.node]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"opt_level": "3"}, "0, 1, 2, 99"),
        ({"model_type": "cnn"}, "gpt2"),
        ({"opt": "max"}, "none, basic"),
        ({"disable": "magic"}, "layer_norm"),
        ({"use_gpu": "perhaps"}, "false, true"),
        ({"num_heads": "-1"}, "whole number"),
    ],
)
def test_bad_options_are_refused_with_the_remedy(transformers, options, remedy):
    with pytest.raises(ValueError, match=remedy):
        transformers.version(options)


@pytest.mark.skipif(onnxruntime.get_device() != "CPU", reason="this is a GPU build")
def test_a_missing_gpu_is_refused(transformers):
    with pytest.raises(ValueError, match="onnxruntime-gpu"):
        transformers.version({"use_gpu": "true"})


@pytest.mark.parametrize("level", ["0", "1", "2", "99"])
def test_every_level_fuses_without_torch(transformers, save, level):
    assert optimized(transformers, save(LAYER_NORM), {"opt_level": level}) == ["LayerNormalization"]
    assert "torch" not in transformers.modules()


@pytest.mark.parametrize("initializer", ["", "<float[1] unused = {1}>"])
@pytest.mark.parametrize(
    "nodes",
    [
        "w = Constant<value = float[1] {0}>() y = Add(x, w)",
        "y = If(c) <else_branch = e () => (float[N] b) { b = Neg(x) }, then_branch = "
        "t () => (float[N] a) { w = Constant<value = float[1] {0}>() a = Add(x, w) }>",
    ],
)
def test_a_large_constant_in_external_data(transformers, save, nodes, initializer):
    weight = np.arange(300_000, dtype=np.float32)
    path = save(f"(float[N] x, bool c) => (float[N] y) {initializer} {{ {nodes} }}")
    model = onnx.load(path)
    for tensor in all_tensors(model):
        tensor.CopyFrom(onnx.numpy_helper.from_array(weight, tensor.name))
    onnx.save(model, path, save_as_external_data=True, convert_attribute=True)
    (y,) = transformers.outputs(path, {"x": weight, "c": np.array(True)})
    assert np.array_equal(y, 2 * weight)


def test_a_fusion_can_be_switched_off(transformers, save):
    model, options = save(LAYER_NORM), {"opt_level": "0"}
    assert "layer_norm" in transformers.switches(model, options)
    options = transformers.switch_off(options, ["layer_norm"])
    assert "LayerNormalization" not in optimized(transformers, model, options)
    assert "layer_norm" not in transformers.switches(model, options)


def test_the_workaround_is_code_that_runs(transformers, save):
    code = transformers.workaround({"opt_level": "0"}, ["layer_norm"])
    script = f"import sys; model = sys.argv[1]\n{code}\nprint(len(optimized.model.graph.node))"
    done = subprocess.run([sys.executable, "-c", script, save(LAYER_NORM)], capture_output=True)
    assert done.stdout.split()[-1:] == [b"9"], done.stderr
