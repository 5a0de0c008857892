"""What ONNX leaves undefined is found, at any depth, and nothing else is."""

import numpy as np
import onnx
import pytest

from reducer.oracle.hazards import find_hazards
from tests.graphs import evaluate, make_case, parse, record

F, I8, NAN = np.float32, np.int8, np.nan
NMS = {"b": F([[[0, 0, 1, 1], [0, 0, 1, 1.1]]]), "k": np.array([2])}
POOL = "y, i = MaxPool<kernel_shape = [2]>(x)"
TYPES = {"float32": "float", "object": "string"}


def model_with(body, feeds, functions=()):
    inputs = ", ".join(
        f"{TYPES.get(v.dtype.name, v.dtype.name)}{list(v.shape) or ''} {name}"
        for name, v in feeds.items()
    )
    model = parse(f"g ({inputs}) => (y) {{ {body} }}")
    model.opset_import.add(domain="local", version=1)
    for text in functions:
        header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
        model.functions.append(onnx.parser.parse_function(header + text))
        for node in model.functions[-1].node:
            node.name = f"{node.op_type}_{node.output[0]}"
    return model


def hazards(folder, body, feeds, functions=()):
    recording = record(make_case(model_with(body, feeds, functions), folder, feeds))
    return find_hazards(recording, evaluate, 100)


@pytest.mark.parametrize(
    ("body", "undefined", "defined", "told"),
    [
        ("y = ArgMin(x)", {"x": F([1, NAN])}, {"x": F([1, np.inf])}, "NaN"),
        ("y = Max(x, z)", {"x": F([1]), "z": F([NAN])}, {"z": F([1])}, "NaN"),
        ("y, i = TopK(x, k)", {"x": F([NAN, 1]), "k": np.array([1])}, {"x": F([1, 1])}, "NaN"),
        ("y = QuantizeLinear(x, s)", {"x": F([NAN]), "s": np.array(1, F)}, {"x": F([1e9])}, "NaN"),
        ("y, s, z = DynamicQuantizeLinear(x)", {"x": F([np.inf])}, {"x": F([0])}, "NaN"),
        ("y = Add(x, x)", {"x": np.int32([2**30])}, {"x": np.int32([-(2**30)])}, "overflow"),
        ("y = Neg(x)", {"x": I8([-128])}, {"x": I8([-127])}, "overflow"),
        ("y = ReduceProd(x)", {"x": np.int32([99] * 5)}, {"x": np.int32([9] * 5)}, "overflow"),
        ("y = ReduceMean(x)", {"x": np.int32([1, 2])}, {"x": np.int32([1, 3])}, "not whole"),
        ("y = ReduceMean(x)", {"x": np.ones((0, 2), F)}, {"x": F([1])}, "no values"),
        ("y = Pow(x, e)", {"x": np.int32([2]), "e": np.int32([-1])}, {"x": np.int32([1])}, "whole"),
        (
            "y, i = TopK<sorted = 0>(x, k)",
            {"x": F([2, 1, 2]), "k": np.array([1])},
            {"x": F([1, 2, 1])},
            "equal",
        ),
        (POOL, {"x": F([[[2, 2, 1]]])}, {"x": F([[[1, 2, 1]]])}, "equal"),
        (
            "y = NonMaxSuppression(b, s, k)",
            {**NMS, "s": F([[[0.5, 0.5]]])},
            {"s": F([[[0.5, 0.6]]])},
            "equal",
        ),
        (
            "y = MaxUnpool<kernel_shape = [2], strides = [2]>(x, i)",
            {"x": F([[[1, 2]]]), "i": np.array([[[1, 1]]])},
            {"i": np.array([[[1, 2]]])},
            "two writes",
        ),
        (
            "y = Cast<to = 6>(x)",
            {"x": np.array(["2.7"], object)},
            {"x": np.array(["27"], object)},
            "text",
        ),
        (
            "y = Pad(x, p, , a)",
            {"x": F([[1]]), "p": np.ones(4, np.int64), "a": np.array([1, -1])},
            {"a": np.array([0, -1])},
            "twice",
        ),
    ],
)
def test_a_rule_tells_undefined_from_defined(tmp_path, body, undefined, defined, told):
    assert [told in each.what for each in hazards(tmp_path, body, undefined)] == [True]
    assert hazards(tmp_path, body, undefined | defined) == []


BRANCH = """y = If(c) <then_branch = t () => (uint8[1] p) { p = Cast<to = 2>(x) },
    else_branch = e () => (uint8[1] q) { q = Cast<to = 2>(c1) }>"""
DOUBLING = """z, y = Loop(n, , x) <body = b (int64 i, bool go, float[1] s) =>
    (bool on, float[1] d, uint8[1] p) { on = Identity(go) d = Add(s, s) p = Cast<to = 2>(s) }>"""
SUMMING = """z, y = Scan(x, items) <num_scan_inputs = 1, scan_input_directions = [1], body = b
    (float[1] s, float[1] e) => (float[1] d, uint8[1] p) { d = Add(s, e) p = Cast<to = 2>(d) }>"""
NESTED = """c = Equal(n, n) y = Loop(n, c) <body = b (int64 i, bool go) => (bool on, uint8[1] r) {
    on = Identity(go) f = Cast<to = 1>(i) m = Mul(f, x)
    r = If(go) <then_branch = t () => (uint8[1] u) { u = local.Outer(m) },
                else_branch = e () => (uint8[1] v) { v = Cast<to = 2>(m) }> }>"""
FUNCTIONS = ("Inner (a) => (p) { p = Cast<to = 2>(a) }", "Outer (a) => (b) { b = local.Inner(a) }")


@pytest.mark.parametrize(
    ("body", "undefined", "defined"),
    [
        (BRANCH, {"x": F([-9]), "c1": F([1]), "c": np.array(True)}, {"c": np.array(False)}),
        (DOUBLING, {"x": F([1]), "n": np.array(9)}, {"n": np.array(8)}),
        (SUMMING, {"x": F([0]), "items": F([[9], [-5]])}, {"items": F([[-5], [9]])}),
        (NESTED, {"x": F([100]), "n": np.array(4)}, {"n": np.array(3)}),
        ("a = local.Inner(z) y = local.Outer(x)", {"x": F([-9]), "z": F([1])}, {"x": F([9])}),
    ],
    ids=["if", "loop", "scan", "nested", "second call"],
)
def test_bodies_and_functions_are_examined_as_they_ran(tmp_path, body, undefined, defined):
    (found,) = hazards(tmp_path, body, undefined, FUNCTIONS)
    assert found.node == "Cast_p" and found.owner != found.node
    assert hazards(tmp_path, body, undefined | defined, FUNCTIONS) == []
