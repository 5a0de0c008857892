"""`repair --backend`, on simulated backends with planted faults and on a real bug."""

import json
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
import pytest

import reducer
from reducer.graph import walk
from reducer.inputs.sets import Example
from reducer.repairs.form import NoRepair
from reducer.repairs.workarounds.form import Workarounds
from tests.graphs import assert_valid, make_case, parse
from tests.search.in_process import checking, healthy

SAMPLE = Path(__file__).parents[2] / "samples" / "ort-relu-clip"


def fusing(first, second, instead):
    """A simulated optimizer, which computes `instead` for a `second` that reads a `first`."""

    def spoil(model):
        made = {n.output[0] for n in walk.all_nodes(model) if n.op_type == first}
        for node in walk.all_nodes(model):
            if node.op_type == second and made.intersection(node.input):
                node.op_type = instead

    return spoil


def miscomputing(operator, instead):
    def spoil(model):
        for node in walk.all_nodes(model):
            node.op_type = instead if node.op_type == operator else node.op_type

    return spoil


def refusing(holds):
    def spoil(model):
        if holds(model):
            raise NotImplementedError("the simulated backend cannot import this")

    return spoil


def has(operator):
    return lambda model: any(node.op_type == operator for node in walk.all_nodes(model))


def backend_with(*faults):
    def backend(model, feeds):
        spoiled = deepcopy(model)
        for fault in faults:
            fault(spoiled)
        return healthy(spoiled, feeds)

    return backend


def search(model, folder, *faults, feeds=None, may_fix_sizes=False):
    """What the search finds, which must pass its own grading."""
    example = Example(make_case(model, folder, feeds), "test")
    with checking(backend_with(*faults), repeat=1) as checker:
        form = Workarounds(checker, lambda event: None, print, may_fix_sizes)
        found = form.search([example])
        if not isinstance(found, NoRepair):
            assert_valid(found.case)
            assert form.grade(checker, example, found.case).passed
        return found


def test_a_fusion_is_blocked_wherever_its_pattern_occurs_and_nowhere_else(tmp_path):
    model = parse("""g (float[8] x) => (float[8] y) {
        a = Sin(x)  b = Neg(a)  c = Tanh(b)  d = Neg(c)  e = Sin(d)  y = Neg(e) }""")
    (change,) = search(model, tmp_path, fusing("Sin", "Neg", "Abs")).changes
    assert change.nodes == ("Neg_b", "Neg_y")
    assert change.summary == "Neg reads the result of Sin through a Max with itself, in 2 places."


def test_an_edge_is_found_whichever_operand_it_ends_in(tmp_path):
    model = parse("""g (float[8] x) => (float[8] y, float[8] z) {
        a = Sin(x)  y = Add(a, x)  b = Sin(y)  z = Add(x, b) }""")
    (change,) = search(model, tmp_path, fusing("Sin", "Add", "Sub")).changes
    assert change.nodes == ("Add_y", "Add_z")


def test_a_place_that_todays_inputs_do_not_show_is_changed_too(tmp_path):
    model = parse("""g (float[8] x) => (float[8] y, float[8] z) {
        y = Relu(x)  p = Exp(x)  z = Relu(p) }""")
    (change,) = search(model, tmp_path, miscomputing("Relu", "Abs")).changes
    assert change.nodes == ("Relu_y", "Relu_z")


def test_it_goes_on_until_every_bug_is_cured(tmp_path):
    model = parse("""g (float[8] x) => (float[8] y) {
        a = Sin(x)  b = Neg(a)  c = Softplus(b)  y = HardSwish(c) }""")
    faults = (
        fusing("Sin", "Neg", "Abs"),
        miscomputing("Softplus", "Relu"),
        refusing(has("HardSwish")),
    )
    changes = search(model, tmp_path, *faults).changes
    assert sorted(each.nodes for each in changes) == [("HardSwish_y",), ("Neg_b",), ("Softplus_c",)]
    assert all(each.without for each in changes)


def test_a_change_that_only_uncovers_the_next_failure_is_followed_up(tmp_path):
    model = parse("g (float[8] x) => (float[8] y) { y = HardSwish(x) }")
    found = search(model, tmp_path, refusing(has("HardSwish")), miscomputing("Mul", "Add"))
    assert isinstance(found, NoRepair)
    found = search(model, tmp_path, refusing(has("HardSwish")), fusing("HardSigmoid", "Mul", "Add"))
    assert [each.summary.split()[0] for each in found.changes] == ["HardSwish", "Mul"]


def test_a_spelling_that_meets_a_second_bug_is_followed_up(tmp_path):
    model = parse("g (float[8] x) => (float[8] y) { y = Tan(x) }")
    found = search(model, tmp_path, miscomputing("Tan", "Abs"), fusing("Cos", "Div", "Mul"))
    assert [each.summary.split()[0] for each in found.changes] == ["Tan", "Div"]


@pytest.mark.parametrize("where", ["body", "function"])
def test_it_reaches_into_bodies_and_functions(where, tmp_path):
    texts = {
        "body": """g (float[8] x) => (float[8] y) <bool c = {1}> { y = If<
            then_branch = t () => (float[8] b) { a = Sin(x)  b = Neg(a) },
            else_branch = e () => (float[8] d) { d = Cos(x) }>(c) }""",
        "function": """g (float[8] x) => (float[8] y) { y = local.f(x) }
            <domain: "local", opset_import: ["": 18]> f (v) => (b) { a = Sin(v)  b = Neg(a) }""",
    }
    model = parse(texts[where])
    model.opset_import.add(domain="local", version=1)
    found = search(model, tmp_path, fusing("Sin", "Neg", "Abs"))
    assert has("Max")(found.case.model)
    assert any("runs a body of If_y" in note for note in found.notes) == (where == "body")


def test_an_importer_that_lacks_an_old_opset_gets_a_later_one(tmp_path):
    model = parse("g (float[8] x) => (float[1,8] y) { y = Unsqueeze<axes = [0]>(x) }", opset=11)
    model.graph.node[0].metadata_props.add(key="layer", value="first")
    found = search(model, tmp_path, refusing(lambda model: model.opset_import[0].version < 13))
    assert [each.summary for each in found.changes] == ["The model is converted to opset 17."]
    assert found.case.model.graph.node[-1].metadata_props[0].value == "first"


def test_a_size_is_fixed_only_with_leave_and_only_the_one_that_must_be(tmp_path):
    model = parse("g (float[batch,length] x) => (float[batch,length] y) { y = Sin(x) }")
    fault = refusing(lambda model: "length" in str(model.graph.input))
    refused = search(model, tmp_path, fault)
    assert isinstance(refused, NoRepair) and "--fix-sizes" in refused.notes[-1]
    found = search(model, tmp_path, fault, may_fix_sizes=True)
    dims = found.case.model.graph.input[0].type.tensor_type.shape.dim
    assert found.fixes_sizes and [dim.dim_param or dim.dim_value for dim in dims] == ["batch", 3]


def test_an_input_with_a_default_is_not_taken_for_a_constant(tmp_path):
    model = parse(
        "g (float[2] x, float[2] k = {1, 2}) => (float[2] y) { c = Cos(k) y = Add(x, c) }"
    )
    assert isinstance(search(model, tmp_path, miscomputing("Cos", "Sin")), NoRepair)
    del model.graph.input[1]
    assert not has("Cos")(search(model, tmp_path, miscomputing("Cos", "Sin")).case.model)


def test_where_nothing_cures_it_says_what_was_tried(tmp_path):
    model = parse("g (float[8] x) => (float[8] y) { a = Neg(x)  y = Erf(a) }")
    found = search(model, tmp_path, miscomputing("Erf", "Sin"))
    assert isinstance(found, NoRepair) and "Erf (at Erf_y)" in found.reason
    assert any("opset 17" in line for line in found.tried)


@pytest.mark.parametrize(
    "other",
    [
        "y = Abs(x)",
        "h = Constant<value = float {0.5}>()  s = Add(x, h)  y = Floor(s)",  # only ties differ
    ],
)
def test_a_model_with_another_meaning_does_not_pass(other, tmp_path):
    feeds = {"x": np.arange(-4, 4, dtype=np.float32) + 0.5}
    head = "g (float[8] x) => (float[8] y) "
    example = Example(make_case(parse(head + "{ y = Round(x) }"), tmp_path, feeds), "test")
    with checking(backend_with(), repeat=1) as checker:
        form = Workarounds(checker, print, print)
        grade = form.grade(checker, example, example.case.with_model(parse(f"{head}{{ {other} }}")))
    assert not grade.passed and "not the original's" in grade.summary


def test_outputs_that_rounding_has_ruined_are_not_called_repaired(tmp_path):
    """An exponent one bit short of 2 rightly gives NaN for a negative base, on any backend."""
    model = parse("g (float[8] x, float[8] e) => (float[8] y) { p = Sqrt(e)  y = Pow(x, p) }")
    feeds = {"x": -np.arange(1, 9, dtype=np.float32), "e": np.full(8, 4, np.float32)}

    def one_bit_short(model, feeds):
        return healthy(
            model, {**feeds, "e": feeds["e"] * np.float32(1 - 2e-7)} if "e" in feeds else feeds
        )

    example = Example(make_case(model, tmp_path, feeds), "test")
    with checking(one_bit_short, repeat=1) as checker:
        form = Workarounds(checker, lambda event: None, print)
        found = form.search([example])
        assert isinstance(found, NoRepair) and "amplifies rounding" in found.reason
        assert not form.grade(checker, example, example.case).passed


@pytest.mark.slow
def test_a_real_bug_is_repaired_with_the_switch_and_the_costs_beside_it(tmp_path):
    given = {"inputs": SAMPLE / "inputs.npz", "repeat": 1, "jobs": 1}
    result = reducer.repair(SAMPLE / "model.onnx", backend="ort", output=tmp_path, **given)
    record = json.loads((tmp_path / "repair.json").read_text())
    assert record["switch"]["names"] == ["FuseReluClip"]
    assert all(seconds > 0 for seconds in record["run_times"].values())
    assert "disabled_optimizers=['FuseReluClip']" in (tmp_path / "report.md").read_text()
    before, after = onnx.load(SAMPLE / "model.onnx").graph, onnx.load(result.model_path).graph
    assert len(after.node) == len(before.node) + 1
    assert (after.input, after.output) == (before.input, before.output)
    assert reducer.check(result.model_path, **{**given, "jobs": None}).agrees
