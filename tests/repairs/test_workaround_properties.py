"""Every change in the table gives a valid model that computes the same function."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from reducer.graph import walk
from reducer.graph.open_sizes import open_sizes
from reducer.graph.save import whole_model
from reducer.graph.types import retype
from reducer.repairs.workarounds import restating, table
from reducer.repairs.workarounds.sites import sites_of
from tests.graphs import assert_valid, evaluate, make_case, parse

LINES = Path(__file__).with_name("operators.txt").read_text().splitlines()
FAMILIES = [line for line in LINES if not line.startswith("#")]
SEEDS = range(2)
# What these make of NaN and infinity is open, or depends on the order of their arithmetic.
FINITE_ONLY = re.compile(
    "Reduce|max|Arg|TopK|Norm|LRN|MatMul|Gemm|Einsum|Conv|Pool|Resize|Quantize|LSTM|GRU|RNN|"
    "Gelu|Clip"
)
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e30, -1e-30]

pytestmark = pytest.mark.slow


def drawn_model(family, rng):
    linked = {}

    def choose(match):
        options = match[2].split("|")
        at = rng.integers(len(options))
        return options[linked.setdefault(match[1], at) if match[1] else at]

    text = re.sub(r"`(\d:)?([^`]*)`", choose, family).replace("<>", "")
    opset, inputs, constants, nodes = map(str.strip, text.split(";"))
    outputs = ", ".join(dict.fromkeys(re.findall(r"\b[yzw]\b", nodes)))
    held = f"<{constants}>" if constants else ""
    model = parse(f"g ({inputs}) => ({outputs}) {held} {{ {nodes} }}", opset)
    model.ir_version = 11
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def drawn_values(info, sizes, style, rng):
    tensor = info.type.tensor_type
    shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if info.name == "i" or dtype.kind != "f":
        low, high = (-3, 3) if info.name == "i" else (0, 2) if dtype.kind == "b" else (-9, 9)
        return np.asarray(rng.integers(0 if dtype.kind == "u" else low, high, shape), dtype)
    values = {
        "plain": rng.standard_normal(shape),
        "ties": rng.integers(-4, 5, shape) / 2,
        "large": 100 * rng.standard_normal(shape),
        "tiny": 1e-6 * rng.standard_normal(shape),
        "special": rng.choice(SPECIAL, shape),
    }[style]
    with np.errstate(over="ignore"):
        return np.asarray(np.abs(values) + 0.1 if info.name == "p" else values, dtype)


def drawn_feeds(model, rng):
    operators = " ".join(node.op_type for node in walk.all_nodes(model))
    styles = ["plain", "ties", "large", "tiny", *["special"] * (not FINITE_ONLY.search(operators))]
    if re.search("LSTM|GRU|RNN", operators):
        styles.remove("large")  # each step amplifies the last one's rounding
    for at, style in enumerate(styles):
        sizes = {"N": (3, 3, 1, 3, 3)[at], "M": (3, 1, 3, 3, 3)[at]}
        yield {info.name: drawn_values(info, sizes, style, rng) for info in model.graph.input}


def runner(case):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(whole_model(case).SerializeToString(), options)
    return lambda feeds: session.run(None, feeds)


def assert_same(expected, got, message):
    if isinstance(expected, list):
        for pair in zip(expected, got, strict=True):
            assert_same(*pair, message)
    elif expected.dtype.kind == "f":
        finite = np.abs(expected[np.isfinite(expected)].astype(float))
        rtol = 5e-3 if expected.dtype == np.float16 else 2e-4
        atol = rtol * max(np.median(finite) if finite.size else 0, 1e-3)
        np.testing.assert_allclose(got, expected, rtol, atol, err_msg=message, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, err_msg=message, strict=True)


def changes_to(case):
    sites = list(sites_of(case, evaluate).values())
    scene = table.Scene(case, sites, open_sizes(case))
    for row in table.WORKAROUNDS:
        for change in row.propose(scene):
            if changed := change.apply(case, evaluate):
                yield row.name, change.summary, changed.case


@cache
def checked(family, folder):
    """The rows and the changes that were seen to hold on the family."""
    held = set()
    for seed in SEEDS:
        rng = np.random.default_rng([seed, *family.encode()])
        model = drawn_model(family, rng)
        feeds = list(drawn_feeds(model, rng))
        assert retype(model, evaluate(make_case(model, folder, feeds[0])))
        for info in model.graph.output if "N" in family else ():
            for dim in info.type.tensor_type.shape.dim:
                dim.Clear()
        case = make_case(model, folder, feeds[0])
        expected = list(map(runner(case), feeds))
        for row, summary, changed in changes_to(case):
            message = f"{summary}, in\n{onnx.printer.to_text(model)}"
            assert_valid(changed)
            try:
                got = list(map(runner(changed), feeds[:1] if row == "fix-sizes" else feeds))
            except Exception as error:  # its exceptions share no base class
                if re.search("NOT_IMPLEMENTED|not support double", str(error)):
                    continue  # it has no kernel for this type, and the search would pass it over
                raise
            assert_same(expected[: len(got)], got, message)
            held |= {row, summary, summary.partition(" ")[2]}
    return held


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


def test_every_workaround_computes_the_same_function(folder):
    held = set().union(*(checked(family, folder) for family in FAMILIES))
    assert held.issuperset(row.name for row in table.WORKAROUNDS)
    for each in (*restating.FREE, *table.SPELLINGS, *table.FROM_SCRATCH):
        summaries = {f"{name.rpartition('.')[2]} {each.how}" for name in each.operators}
        assert held & (summaries or {each.how}), f"operators.txt has no model for {summaries}"
