"""What docs/reference/adapters.md promises, checked on every adapter."""

import ast
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from tests.adapters.hosted import ADAPTERS, Hosted, require

NAMES = sorted(path.stem for path in ADAPTERS.glob("[!_]*.py"))
QUICK = ("ort", "onnx_reference")
INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
TYPES = {
    **{name: np.array([[0, 1, 2], [3, 100, 5]], name) for name in INTEGERS},
    **{
        name: np.array([[0.5, -1, 2], [3, 96, -0.125]], name)
        for name in ("float16", "float32", "float64")
    },
    "bfloat16": np.array([[0.5, -1, 2], [3, 96, -0.125]], ml_dtypes.bfloat16),
    "bool": np.array([[True, False, True], [False, False, True]]),
    "string": np.array([["a", "", "é"], ["b c", "d", "long enough to leave the stack"]], object),
    "high uint8": np.array([[0, 127, 128], [129, 254, 255]], np.uint8),
    "wide int64": np.array([[0, 1, 2**40], [-(2**62), 2**53 + 1, -1]]),
    "fine float64": np.array([[1, 2, 4], [5, 7, 8]]) / 3,
}
# What each backend lacks, and so must refuse with NotImplementedError.
LIMITS = {
    "glow": {*TYPES} - {"float16", "float32", "bfloat16", "bool", "int32", "int64", "wide int64"},
    "iree": {"string"},
    "onnx_mlir": {"bfloat16", "string"},
    "openvino": {"wide int64"},
    "ort_web": {"bfloat16"},
    "tract": {"bfloat16", "string"},
    "tvm": {"string"},
}
# What a backend computes less precisely, and so must warn of.
IN_FLOAT32 = {"openvino": {"fine float64"}}
X = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)


@pytest.fixture(
    params=[pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in NAMES]
)
def adapter(request, host):
    return host(request.param)


def assert_same(actual, expected):
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected, strict=True):
        assert isinstance(got, np.ndarray)
        assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("name", NAMES)
def test_is_a_leaf(name):
    backend = {"ort": "onnxruntime"}.get(name, name)
    allowed = {*sys.stdlib_module_names, "numpy", "onnx", "ml_dtypes", backend}
    for node in ast.walk(ast.parse((ADAPTERS / f"{name}.py").read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            assert {alias.name.partition(".")[0] for alias in node.names} <= allowed
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            assert node.module.partition(".")[0] in allowed


@pytest.mark.slow
def test_declarations_are_read_without_any_backend(tmp_path):
    for name in NAMES:
        with Hosted(name, tmp_path) as fresh:
            assert all(map(fresh.has, ("OPTIONS", "INSTALL", "version", "compile", "run")))
            assert not fresh.modules() & {"onnxruntime", "iree", "openvino", "tvm", "tract"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ort", "openvino", "tract"])
def test_workers_start_without_onnx_or_telemetry(name, save, tmp_path):
    require(name)
    with Hosted(name, tmp_path) as fresh:
        fresh.version({})
        fresh.outputs(save("(float[2,3] x) => (float[2,3] y) {y = Relu(x)}"), {"x": X})
        assert not fresh.modules() & {"onnx", "openvino_telemetry", "openvino.tools.ovc.convert"}


def test_version(adapter):
    assert adapter.version({}).strip()


def test_awkward_names(adapter, save):
    names = {"a": "a.b", "b": "a_b", "c": "0/a b:0", "w": "w.1", "v": "w/1", "y": 'é"%s'}
    names |= {"z": "../z", "t": "3"}

    def rename(model):
        graph = model.graph
        graph.name = "my graph/1"
        for value in (*graph.input, *graph.output, *graph.initializer):
            value.name = names[value.name]
        for tensor in graph.initializer:  # As raw data, which some backends file by name.
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
            )
        for node in graph.node:
            node.name = f"/block.0/{node.op_type} {node.output[0]}"
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]

    model = save(
        """(float[2,3] a, float[2,3] b, float[2,3] c) => (float[2,3] y, float[2,3] z)
        <float[3] w = {1, 2, 3}, float[3] v = {10, 20, 30}>
        {t = Sub(a, b) y = Mul(t, w) z = Sub(c, v)}""",
        edit=rename,
    )
    outputs = adapter.outputs(model, {"a.b": X, "a_b": 3 * X, "0/a b:0": 5 * X})
    assert_same(outputs, [-2 * X * np.float32([1, 2, 3]), 5 * X - np.float32([10, 20, 30])])


def test_several_outputs_keep_their_order_over_many_runs(adapter, save):
    model = save(
        """(float[2,3] x) => (float[3,2] z, float[2,3] a, float[2,3] m, float[2,3] same)
        {m = Relu(x) a = Add(m, x) z = Transpose<perm = [1, 0]>(a) same = Identity(m)}"""
    )
    results = adapter.runs(model, [{"x": X}, {"x": -X}, {"x": X}])
    for outputs, x in zip(results, (X, -X, X), strict=True):
        m = np.maximum(x, 0)
        assert_same(outputs, [(m + x).T, m + x, m, m])


def test_unused_inputs_and_inputs_with_an_initializer(adapter, save):
    model = save(
        """(float[4] unused, float[3] w, float[2,3] x, int64[1] spare) => (float[2,3] y)
        <float[3] w = {1, 2, 3}> {y = Sub(x, w)}"""
    )
    feeds = {"unused": np.ones(4, np.float32), "x": X, "spare": np.array([7])}
    assert_same(adapter.outputs(model, feeds), [X - np.float32([1, 2, 3])])


def test_no_inputs(adapter, save):
    model = save("() => (float[2] y) <float[2] w = {-1, 2}> {y = Relu(w)}")
    assert_same(adapter.outputs(model, {}), [np.float32([0, 2])])


def test_rank_0(adapter, save):
    model = save("(float a, float b) => (float y) {y = Sub(a, b)}")
    feeds = {"a": np.array(5, np.float32), "b": np.array(2, np.float32)}
    assert_same(adapter.outputs(model, feeds), [np.array(3, np.float32)])


def test_symbolic_dimensions_and_a_shape_as_output(adapter, save):
    model = save("(float[N,?] x) => (float[N,?] y, int64[2] s) {y = Relu(x) s = Shape(x)}")
    for outputs, x in zip(adapter.runs(model, [{"x": X}, {"x": X.T}]), (X, X.T), strict=True):
        assert_same(outputs, [np.maximum(x, 0), np.array(x.shape)])


def test_external_data(adapter, save, tmp_path):
    model = onnx.load(save("(float[2,3] x) => (float[2,3] y) {y = Add(x, w)}"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(2 * X, "w"))
    folder = tmp_path / "a folder"
    folder.mkdir()
    onnx.save(
        model, folder / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0
    )
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert_same(adapter.outputs(folder / "m.onnx", {"x": X}), [3 * X])
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("kind", TYPES)
def test_type(adapter, save, kind):
    x = TYPES[kind]
    name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    model = save(f"({name}[2,3] x) => ({name}[3,2] y) {{y = Transpose<perm = [1, 0]>(x)}}")
    if kind in LIMITS.get(adapter.name, ()):
        with pytest.raises(NotImplementedError):
            adapter.outputs(model, {"x": x})
    elif kind in IN_FLOAT32.get(adapter.name, ()):
        np.testing.assert_allclose(adapter.outputs(model, {"x": x})[0], x.T, rtol=1e-6)
    else:
        assert_same(adapter.outputs(model, {"x": x}), [x.T])


def test_an_unsupported_operator_is_named_the_same_in_any_model(adapter, save):
    lines = []
    for body in ("y = my.Frobnicate(x)", "t = Relu(x) u = Relu(t) y = my.Frobnicate(u)"):
        model = save(f"(float[2,3] x) => (float[2,3] y) {{{body}}}")
        with pytest.raises(NotImplementedError) as refusal:
            adapter.outputs(model, {"x": X})
        lines.append(str(refusal.value).splitlines()[0])
    assert "Frobnicate" in lines[0]
    assert lines[0] == lines[1]


def test_a_plain_model_has_no_caveats_and_survives_every_switch(adapter, save):
    model = save("(float[2,3] x) => (float[2,3] y) {t = Identity(x) y = Relu(t)}")
    if adapter.has("caveats"):
        assert adapter.caveats(model, {}) == []
    options = {}
    if adapter.has("switches"):
        names = adapter.switches(model, {})
        words = (word for name in names for word in name.removeprefix("config.").split("="))
        assert all(word in adapter.workaround({}, names) for word in words)
        options = adapter.switch_off({}, names)
    assert_same(adapter.outputs(model, {"x": X}, **options), [np.maximum(X, 0)])
    if adapter.has("inspect"):
        texts = adapter.inspect(model, {})
        assert any(word in str(text).lower() for text in texts.values() for word in ("relu", "max"))
