"""Each built-in transform on the real tool, in this process."""

import ast
import importlib.util
import logging
import os
import sys

import numpy as np
import onnx
import pytest

from reducer.workers.spec import TRANSFORMS
from reducer.workers.transform_adapter import TARGET, TransformAdapter
from reducer.workers.transform_spec import parse_transform
from reducer.workers.worker_main import load
from tests.adapters.test_ort import LAYER_NORM
from tests.graphs import parse, random_feeds

MODULES = {
    **{name: name for name in TRANSFORMS},
    "opset": "onnx",
    "onnxconverter-fp16": "onnxconverter_common",
    "ort-quantize": "onnxruntime",
    "ort-transformers": "onnxruntime",
}
PAD_CONV = """g (float[1,1,2,2] x) => (float[1,1,4,4] y)
    <int64[8] p = {0, 0, 1, 1, 0, 0, 1, 1}, float[1,1,1,1] w = {2}>
    {t = Pad(x, p) y = Conv(t, w)}"""
RELUS = "g (float[2] x) => (float[2] y) {t = Relu(x) y = Relu(t)}"
MATMUL = "g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {1, 2, 3, 4}> {y = MatMul(x, w)}"


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """The adapter and the options of a SPEC. CI must have every tool."""
    monkeypatch.chdir(tmp_path)

    def open_one(text):
        spec = parse_transform(text)
        if importlib.util.find_spec(MODULES[spec.name]) is None:
            missing = f'{spec.name} is not installed: pip install ".[all]"'
            (pytest.fail if os.environ.get("CI") else pytest.skip)(missing)
        return TransformAdapter(load("transform_under_test", spec.adapter)), dict(spec.options)

    yield open_one
    logging.disable(logging.NOTSET)


def made_by(adapter, options, model):
    onnx.save(model, "in.onnx")
    adapter.run(adapter.compile("in.onnx", {**options, TARGET: "out.onnx"}), random_feeds(model))
    return onnx.load("out.onnx")


def made_by_code(code, model, monkeypatch):
    if rewriter := sys.modules.get("onnxscript.rewriter"):  # its workaround changes this for good
        monkeypatch.setattr(rewriter, "_DEFAULT_REWRITE_RULES", rewriter._DEFAULT_REWRITE_RULES)
    names = {"model": model, "feeds": random_feeds(model)}
    exec(code, names)
    return names["model"]


def operators(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_is_a_leaf(name):
    allowed = {*sys.stdlib_module_names, "onnx", MODULES[name]}
    for node in ast.walk(ast.parse(parse_transform(name).adapter.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
            assert {each.partition(".")[0] for each in names} <= allowed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "graph", "switch"),
    [
        ("onnxsim", PAD_CONV, "fuse_pad_into_conv"),
        ("onnxslim", PAD_CONV, "FusionPadConv"),
        ("onnxoptimizer", PAD_CONV, "fuse_pad_into_conv"),
        ("onnxscript", RELUS, "FuseSuccessiveRelu"),
        ("ort-transformers:opt_level=0", f"g {LAYER_NORM}", "layer_norm"),
    ],
)
def test_a_switch_stops_its_fusion_and_so_does_the_workaround(
    opened, monkeypatch, spec, graph, switch
):
    (adapter, options), model = opened(spec), parse(graph, 17)
    assert adapter.version(options) and switch in adapter.switches("", options)
    assert len(made_by(adapter, options, model).graph.node) == 1
    assert operators(made_by(adapter, adapter.switch_off(options, [switch]), model)) == operators(
        model
    )
    unfused = made_by_code(adapter.workaround(options, [switch]), parse(graph, 17), monkeypatch)
    assert operators(unfused) == operators(model)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "operator"),
    [
        ("opset:to=21", "MatMul"),
        ("onnxconverter-fp16", "Cast"),
        ("onnxconverter-fp16:keep_io_types=false,disable=MatMul", "Cast"),
        ("ort-quantize:reduce_range=true", "MatMulInteger"),
        ("ort-quantize:disable=MatMul", "MatMul"),
        ("ort-quantize:mode=static,ops=MatMul,per_channel=true", "QuantizeLinear"),
    ],
)
def test_the_call_in_the_report_is_the_one_that_was_made(opened, monkeypatch, spec, operator):
    adapter, options = opened(spec)
    assert adapter.version(options)
    made = made_by(adapter, options, parse(MATMUL))
    assert operator in operators(made) and made != parse(MATMUL)
    assert made == made_by_code(adapter.workaround(options, []), parse(MATMUL), monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "remedy"),
    [
        ("onnxoptimizer:disable=fuse_pad_into_pol", "use fuse_pad_into_pool"),
        ("onnxconverter-fp16:keep_io_types=no", "true or false"),
        ("ort-quantize:mode=qdq", "dynamic, static"),
        ("ort-quantize:ops=Relu", "use any of .*MatMul"),
        ("ort-transformers:opt_level=3", "0, 1, 2, 99"),
        ("ort-transformers:model_type=cnn", "gpt2"),
        ("ort-transformers:disable=magic", "layer_norm"),
        ("ort-transformers:use_gpu=perhaps", "false, true"),
        ("ort-transformers:num_heads=-1", "whole number"),
    ],
)
def test_bad_options_are_refused_with_the_remedy(opened, spec, remedy):
    adapter, options = opened(spec)
    with pytest.raises((RuntimeError, ValueError), match=remedy):
        adapter.version(options)


@pytest.mark.slow
def test_the_transformers_optimizer_refuses_a_missing_gpu(opened):
    import onnxruntime

    if onnxruntime.get_device() != "CPU":
        pytest.skip("this is a GPU build")
    adapter, options = opened("ort-transformers:use_gpu=true")
    with pytest.raises(ValueError, match="onnxruntime-gpu"):
        adapter.version(options)


@pytest.mark.slow
@pytest.mark.parametrize("level", ["1", "2", "99"])
def test_the_transformers_optimizer_fuses_at_every_level_without_torch(opened, level):
    adapter, options = opened(f"ort-transformers:opt_level={level}")
    made = made_by(adapter, options, parse(f"g {LAYER_NORM}", 17))
    assert operators(made) == ["LayerNormalization"] and "torch" not in sys.modules


@pytest.mark.slow
def test_the_transformers_optimizer_keeps_a_constant_in_external_data(opened):
    adapter, options = opened("ort-transformers")
    model = parse(
        "g (float[N] x) => (float[N] y) {w = Constant<value = float[1] {0}>() y = Add(x, w)}"
    )
    weight = np.arange(300_000, dtype=np.float32)
    model.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(weight))
    onnx.save(model, "in.onnx", save_as_external_data=True, convert_attribute=True)
    adapter.run(adapter.compile("in.onnx", {**options, TARGET: "out.onnx"}), {})
    (held,) = onnx.load("out.onnx").graph.initializer
    assert np.array_equal(onnx.numpy_helper.to_array(held), weight)
